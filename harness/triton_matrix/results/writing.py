"""Writes result files, and sets aside those that a new run makes out of date. It never deletes a result of hardware."""

import fcntl
import itertools
import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from triton_matrix.config import credentials
from triton_matrix.config.errors import UsageError
from triton_matrix.results.loading import LONGEST_LINE, SUPERSEDED_FOLDER
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.records import Cell, Collected, End, Kernel, Record, Result, to_line
from triton_matrix_probe.contract.tiers import BY_EVIDENCE

LOCK_FILE = ".triton-matrix.lock"

_IDENTITY = ("triton", "triton_build", "torch", "gpu", "evidence")
_OUR_NAMES = "triton-*-????????.jsonl"


class Claims:
    """The names in a results directory that a running command has written or will read, which others leave alone.

    A claim is a lock on one byte of a file. It lasts until the process ends, and so covers the reading of the results.
    """

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(folder / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise UsageError(f"cannot write results to {folder}: {error.strerror}") from None

    def take(self, file: Path) -> bool:
        """False if another command has it."""
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(digest(file.name, length=7), 16))
        except (BlockingIOError, PermissionError):
            return False
        except OSError as error:
            raise UsageError(f"cannot lock files in {file.parent} ({error.strerror}); choose another --out") from None
        return True


class ResultsFolder:
    """The directory given with `--out`."""

    def __init__(self, path: Path, changed_since: str | None, may_be_sampled: bool = False) -> None:
        self.files: list[Path] = []
        self.set_aside = 0
        self._path = path
        self._changed_since = changed_since
        self._may_be_sampled = may_be_sampled
        self._claims = Claims(path)

    def open(self, cell: Cell) -> "ResultFile":
        selection = (cell.triton_build, cell.paths, cell.pytest_args, cell.shard, self._changed_since)
        stem = re.sub(r"[^\w.+-]", "_", f"triton-{cell.triton}-torch-{cell.torch}-{cell.gpu}-{cell.tier.name}")
        twins = sum(file.name.startswith(stem) for file in self.files)
        stem += f"-{digest(*selection, twins, length=8)}"
        if self._may_be_sampled:  # so it replaces no full run's file, and a full run replaces it
            stem += "-a-sample"
        # Any but the first is for a command that finds another still at the same work.
        names = itertools.chain([stem], (f"{stem}-{number:08}" for number in itertools.count(2)))
        path = next(filter(self._claims.take, (self._path / f"{name}.jsonl" for name in names)))
        for other in sorted(set(self._path.glob(_OUR_NAMES)).difference(self.files)):
            was, is_repeated = _first_record(other), other.name.startswith(stem)
            if was and (is_repeated or _is_outdated(was, cell)) and self._claims.take(other):
                self.set_aside += not is_repeated
                _move_away(other, was)
        self.files.append(path)
        return ResultFile(path, cell)

    def withdraw(self, file: "ResultFile") -> None:
        """Removes one that `open` gave, since another cell is to take its place."""
        self.files.remove(file.path)
        file.path.unlink(missing_ok=True)


class ResultFile:
    def __init__(self, path: Path, cell: Cell) -> None:
        self.path = path
        self.lists_tests = False
        path.write_text(to_line(cell), encoding="utf-8")

    def append(self, records: Sequence[Record]) -> None:
        self.lists_tests = self.lists_tests or any(isinstance(record, Collected) for record in records)
        with self.path.open("a", encoding="utf-8") as file:
            file.write("".join(to_line(_without_credentials(record)) for record in records))


def _without_credentials(record: Record) -> Record:
    """Every report is made from what is stored, so none can hold what this removes."""
    in_text, in_name = credentials.scrub, credentials.scrub_name
    match record:
        case Collected():
            return Collected(list(map(in_name, record.tests)))
        case Result():
            message, log = in_text(record.message), in_text(record.log)
            warnings = list(map(in_text, record.warnings))
            return replace(record, test=in_name(record.test), message=message, log=log, warnings=warnings)
        case Kernel():
            config = {key: in_name(value) if isinstance(value, str) else value for key, value in record.config.items()}
            script = in_name(record.reproducer)
            return replace(record, message=in_text(record.message), reproducer=script, config=config)
        case End():
            traces = {in_name(test): in_text(text) for test, text in record.traces.items()}
            return replace(record, traces=traces, cards_failures=list(map(in_name, record.cards_failures)))
    return record


def _is_outdated(was: dict[str, Any], cell: Cell) -> bool:
    same_cell = all(was.get(name) == getattr(cell, name) for name in _IDENTITY)
    libraries = was["libraries"] if isinstance(was.get("libraries"), dict) else {}
    library_changed = any(libraries.get(name, state) != state for name, state in cell.libraries.items())
    return was.get("suite") != cell.suite or library_changed or (same_cell and was.get("lock") != cell.lock)


def _move_away(path: Path, was: dict[str, Any]) -> None:
    tier = BY_EVIDENCE.get(str(was.get("evidence")))
    # A GPU's time is dear, so each of its results gets a name of its own. Of the others, only the last is kept.
    when = re.sub(r"\D", "", str(was.get("started"))) if tier is None or tier.needs_device else "last"
    (path.parent / SUPERSEDED_FOLDER).mkdir(exist_ok=True)
    if path.exists():
        path.replace(path.parent / SUPERSEDED_FOLDER / f"{path.stem}-{when}.jsonl")


def _first_record(path: Path) -> dict[str, Any] | None:
    try:
        with path.open("rb") as file:
            first = json.loads(file.readline(LONGEST_LINE))
    except (OSError, ValueError, RecursionError):
        return None
    return first if isinstance(first, dict) and first.get("record") == "cell" else None
