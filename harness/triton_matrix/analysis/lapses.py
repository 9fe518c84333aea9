"""Finds what a later cell lost without failing a test: a GPU, a test's kernels, or a steady pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from triton_matrix.analysis.message_shapes import shape
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract.records import Result

Way = Literal["unsupported", "skipped", "not-collected", "no-launch", "flaky"]


@dataclass(frozen=True, slots=True)
class Lapse:
    """A test that passed with kernels before, and now neither does so nor fails. It is a regression."""

    test: str
    cell: MergedCell  # the later one
    way: Way
    detail: str = ""


@dataclass(frozen=True, slots=True)
class NewWarning:
    text: str
    test: str
    cell: MergedCell  # the later one


def between(old: MergedCell, new: MergedCell) -> Iterator[Lapse]:
    partial = new.unfinished or any(run.notes.get("changed_only") for run in new.runs)
    same_tests = _selections(old) == _selections(new) and not partial
    # A parameter may be spelt with a version in it, so where a function has new cases, the old may only be renamed.
    renamed = {_function(test) for test in new.results.keys() - old.results.keys()}
    for test in sorted(old.passes - (new.passes - new.flaky)):
        if now := new.speaking_for(test):
            if way := _way(old.results[test], now):
                yield Lapse(test, new, way, now.message)
        elif same_tests and _function(test) not in renamed:
            yield Lapse(test, new, "not-collected")


def new_warnings(old: MergedCell, new: MergedCell) -> Iterator[NewWarning]:
    """Most are issued once in a process, to whichever test comes first, so whole cells are compared."""
    known = {shape(text) for result in old.warned for text in result.warnings}
    for result in new.warned:
        if result.test not in old.sampled or result.test in new.sampled:
            yield from (NewWarning(text, result.test, new) for text in result.warnings if shape(text) not in known)


def kernels_left_out(old: MergedCell, new: MergedCell) -> set[str]:
    """The kernels that tests which pass on both sides no longer reach, as when a library falls back for one step."""
    passing = old.passes & new.passes
    before, after = old.launches.functions_of(passing - new.sampled), new.launches.functions_of(passing)
    return {name for _, name in before} - {name for _, name in after}


def _way(was: Result, now: Result) -> Way | None:
    if now.sampled:  # it may only have lacked the earlier tests of its file
        return None
    if now.status == "unsupported":
        return "unsupported"
    if now.status == "skip":
        return "skipped"
    if now.status == "pass" and not now.counts:
        return "no-launch"
    return "flaky" if now.status == "pass" and now.flaky and not was.flaky else None


def _selections(cell: MergedCell) -> set[tuple[object, ...]]:
    """Where these differ between two cells, a test may rightly be in only one."""
    return {(run.cell.suite, tuple(run.cell.paths), tuple(run.cell.pytest_args)) for run in cell.runs}


def _function(test: str) -> str:
    return test.partition("[")[0]
