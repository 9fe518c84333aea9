"""What earlier results say of each test: whether it failed, and what it cost."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_matrix.config.errors import UsageError
from triton_matrix.results import loading
from triton_matrix.results.loading import Run

# Every run looks for these, so it reads them from the text of `records.to_line` instead of parsing whole files.
_FAILED = re.compile(rb'"record":"result","test":("(?:[^"\\]++|\\.)*+"),"status":"fail"')
_SUITE = re.compile(rb'"suite":"(\w*)')


@dataclass(frozen=True, kw_only=True)
class LastRun:
    failed: frozenset[str]
    commit: str = ""
    time: float = 0  # at which its last result was written


def last_run(out: Path) -> LastRun:
    failed: set[str] = set()
    time, commit = 0.0, ""
    for path in out.glob("*.jsonl"):
        with suppress(OSError, ValueError):
            text = path.read_bytes()
            failed |= set(map(json.loads, _FAILED.findall(text)))
            if suite := _SUITE.search(text):
                time, commit = max((time, commit), (path.stat().st_mtime, suite[1].decode()))
    return LastRun(failed=frozenset(failed), commit=commit, time=time)


def _readable_runs(places: Iterable[Path]) -> Iterator[Run]:
    """A place may be empty, as it is in a project's first CI run."""
    for place in places:
        files: list[Path] = []
        with suppress(UsageError):
            files = loading.find_files([place])
        for file in files:
            with suppress(UsageError):
                if run := loading.read_run(file):
                    yield run


def costs(places: Iterable[Path]) -> dict[str, int]:
    """Each test's mean milliseconds in a cell, with its share of compiling. Integers add up alike in any order.

    One table serves all cells, so that a shard compiles on one machine the very tests that it executes on another.
    """
    samples = defaultdict(list)
    for run in _readable_runs(places):
        users = Counter(kernel for result in run.results for kernel in result.kernels)
        seconds = {name: (kernel.seconds or 0) / users[name] for name, kernel in run.kernels.items() if users[name]}
        for result in run.results:
            if result.status != "not-run" and not result.sampled:
                total = result.seconds + sum(seconds.get(kernel, 0) for kernel in result.kernels)
                samples[result.test].append(round(1000 * total))
    return {test: sum(each) // len(each) for test, each in samples.items()}
