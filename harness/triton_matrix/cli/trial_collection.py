"""For `doctor`: collects a project's tests in one environment, just as a run would, and runs none."""

import io
import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path

from triton_matrix.config.errors import NotRunError
from triton_matrix.plan.cells import Environment, Plan, PlannedCell
from triton_matrix.results import loading
from triton_matrix.running import matrix
from triton_matrix_probe.contract.records import Result

_PLUGIN = ("-p", "triton_matrix_probe.runner.collect_only")
_MISSING_MODULE = re.compile(r"No module named '(\w+)'")


@dataclass(frozen=True, kw_only=True)
class Collection:
    tests: int
    failed: Mapping[str, list[str]]  # the files that did not load, by their reason
    skipped: Mapping[str, list[str]]  # and those that skipped themselves


def collect(plan: Plan, cell: PlannedCell, environment: Environment) -> Collection:
    """It leaves the project's results alone, and no interrupted run can resume from it."""
    # A run's progress would speak of tests that have run.
    with tempfile.TemporaryDirectory() as out, redirect_stderr(io.StringIO()):
        trial = replace(
            plan,
            cells=(cell,),
            pytest_args=(*plan.pytest_args, *_PLUGIN),
            out=Path(out),
            jobs=1,
            use_cache=False,
            changed_since=None,
            quick=False,
            budget=None,
        )
        runs = [run for run in map(loading.read_run, matrix.run(trial, lambda _: environment)) if run]
    if not runs:
        raise NotRunError("collecting the tests left no results")
    results = runs[0].results
    skips = [result for result in results if result.status == "skip"]
    skipped_files = [result for result in skips if "::" not in result.test]
    return Collection(
        tests=len(skips) - len(skipped_files),
        failed=_by_reason([result for result in results if result.status != "skip"]),
        skipped=_by_reason(skipped_files),
    )


def missing_module(reason: str) -> str:
    found = _MISSING_MODULE.search(reason)
    return found[1] if found else ""


def _by_reason(results: list[Result]) -> dict[str, list[str]]:
    files = defaultdict(list)
    for result in results:
        files[result.message].append(result.test)
    return dict(sorted(files.items(), key=lambda entry: -len(entry[1])))
