"""Rates each pair of Triton and torch on one GPU, against the other pairs that were tried there."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal

from triton_matrix.analysis.causes import Causes, TestFailure, python_of
from triton_matrix.analysis.samples import could_have_met
from triton_matrix.analysis.table_entries import TableEntry
from triton_matrix.config.versions import public
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract.records import Cell
from triton_matrix_probe.contract.tiers import Tier

# A pair that decides a smaller share of the tests than this, beside the best on its GPU, has not been shown to work.
LEAST_SHARE_OF_VERDICTS = 0.9

Blame = Literal["triton", "torch", "either"]


class Standing(IntEnum):
    CLEAN = 0
    SHARED_FAILURES = 1  # only those that every version has
    FAILS = 2
    UNPROVEN = 3
    CANNOT_RUN = 4

    @property
    def usable(self) -> bool:
        return self < Standing.FAILS


@dataclass(frozen=True)
class MissingProof:
    """Why a pair's passes prove too little."""

    reason: Literal["not run", "partly run", "flaky", "no pass", "inconclusive", "misses failing tests", "few verdicts"]
    tests: int = 0  # those that are flaky, that it misses, or on which it has a verdict
    out_of: int = 0  # the passes of the best pair


@dataclass(frozen=True, eq=False)
class Option:
    """One pair on one GPU."""

    entry: TableEntry
    failures: Sequence[TestFailure]  # those that tell it from other pairs
    shared: Sequence[TestFailure]  # those of its own that every version has
    shared_failures: bool  # whether there are such on its GPU, even if it did not run their tests
    doubt: MissingProof | None
    unchecked_in: Sequence[Tier]  # the tiers in which another pair fails a test that this one did not execute there

    @property
    def about(self) -> Cell:
        return self.entry.cells[-1].about

    @property
    def standing(self) -> Standing:
        if self.failures:
            return Standing.FAILS
        if self.entry.state == "unsupported":
            return Standing.CANNOT_RUN
        if self.doubt:
            return Standing.UNPROVEN
        return Standing.SHARED_FAILURES if self.shared_failures else Standing.CLEAN

    @property
    def works(self) -> bool:
        """Whether it is clean on the real GPU, with no test left open."""
        entry = self.entry
        settled = not (entry.failed or entry.inconclusive or entry.unfinished or entry.tier in entry.samples)
        return entry.tier.runs_on_target and self.standing == Standing.CLEAN and settled

    @property
    def run_in_full(self) -> bool:
        return _run_in_full(self.entry)

    @property
    def obstacle(self) -> str:
        """Why it cannot run."""
        results = (result for cell in self.entry.cells for result in cell.results.values())
        reasons = Counter(result.message for result in results if result.status == "unsupported")
        return reasons.most_common(1)[0][0]

    @cached_property
    def broken(self) -> set[str]:
        """The tests that fail with it, or that count against it from the same Triton with another torch."""
        return self.entry.failed | {failure.result.test for failure in self.failures}

    @cached_property
    def passes(self) -> dict[str, int]:
        """The tests that it passes every time, each with the strength of the strongest tier that shows so."""
        spoilt = self.broken | self.entry.flaky
        return {test: cell.tier.strength for cell in self.entry.cells for test in cell.verdicts - spoilt}

    def covers(self, other: "Option") -> bool:
        """Whether it passes all that `other` does, on evidence that is as strong."""
        return (
            self.passes.keys() >= other.passes.keys()
            and all(self.passes[test] >= strength for test, strength in other.passes.items())
            and not any(other.gets_past(failure) for failure in self.failures)
        )

    def gets_past(self, failure: TestFailure) -> bool:
        return failure.result.test not in self.broken and _passes(self.entry, failure)

    def cures(self, failure: TestFailure) -> bool:
        """Whether it passes that test at the first try, in a tier that would have shown the failure."""
        test, needed = failure.result.test, failure.cell.tier if _needs_execution(failure) else None
        steady = test not in self.broken and test not in self.entry.flaky
        return steady and _passes(self.entry, failure, at_least=needed)


def rate(entries: Sequence[TableEntry], causes: Causes) -> list[Option]:
    """`entries` are all those of one GPU."""
    failures = [
        failure
        for entry in entries
        for cell in entry.cells
        for result in cell.failures
        for failure in causes.failures(cell, result.test)
    ]
    shared_tests = set(_failing_everywhere(failures, entries))
    shared = [failure for failure in failures if failure.result.test in shared_tests]
    telling = [failure for failure in failures if failure.result.test not in shared_tests]
    examples = {failure.result.test: failure for failure in failures}
    flaky = set().union(*(entry.flaky for entry in entries))
    in_execution = {(each.result.test, each.cell.tier): each for each in telling if _needs_execution(each)}
    most_passes = max(len(entry.verdicts - entry.failed) for entry in entries)
    options = [
        Option(
            entry,
            [failure for failure in telling if _counts_against(failure, entry)],
            [failure for failure in shared if failure.cell in entry.cells],
            bool(shared_tests),
            _doubt(entry, examples.values(), flaky, most_passes),
            _unchecked_in(entry, in_execution.values()),
        )
        for entry in entries
    ]
    usable = [option for option in options if option.standing.usable]
    return [replace(option, doubt=None) if _shown_more(option, usable) else option for option in options]


def blame(failures: Iterable[TestFailure], options: Sequence[Option]) -> Blame:
    """Whose fault the failures of one cause are, going by the other pairs on their GPU with the same Python."""
    found: Blame = "either"
    for failure in failures:
        if failure.before_running:
            return "triton"
        failing = failure.cell.toolchain
        for option in options:
            other = option.entry.toolchain
            comparable = other != failing and failure.python in option.entry.pythons
            if comparable and _passes(option.entry, failure, at_least=failure.cell.tier):
                if other.torch == failing.torch:
                    return "triton"
                if (other.triton, other.build) == (failing.triton, failing.build):
                    found = "torch"
    return found


def spared_pythons(failures: Sequence[TestFailure]) -> set[str]:
    """The Pythons on which the same cells pass every one of the tests that fail so."""
    spared = {python_of(run) for failure in failures for run in failure.cell.runs}
    spared -= {"", *(failure.python for failure in failures)}
    for cell in {failure.cell for failure in failures} if spared else ():
        tests = {failure.result.test for failure in failures if failure.cell is cell}
        spared = {python for python in spared if tests <= _passed_on(python, cell)}
    return spared


def _passed_on(python: str, cell: MergedCell) -> set[str]:
    results = [result for run in cell.runs if python_of(run) == python for result in run.results]
    passed = {result.test for result in results if result.status == "pass"}
    # A file that does not import is one failure, and here its tests speak for it.
    passed |= {test.partition("::")[0] for test in passed}
    return passed - {result.test for result in results if result.status == "fail" or result.flaky}


def _shown_more(option: Option, usable: Sequence[Option]) -> bool:
    """A pair that passes all that a usable one does, and more, is no less proven than that one."""
    if option.standing != Standing.UNPROVEN or option.entry.flaky:
        return False
    return any(len(option.passes) > len(other.passes) and option.covers(other) for other in usable)


def _needs_execution(failure: TestFailure) -> bool:
    """Whether it came after compiling, so that a weaker tier may pass without having met it."""
    return failure.cell.tier.computes_values and not failure.before_running


def _unchecked_in(entry: TableEntry, failures: Iterable[TestFailure]) -> list[Tier]:
    tiers = {failure.cell.tier for failure in failures if not _passes(entry, failure, at_least=failure.cell.tier)}
    return sorted(tiers, key=lambda tier: tier.strength)


def _failing_everywhere(failures: Sequence[TestFailure], entries: Sequence[TableEntry]) -> Iterator[str]:
    """The tests that one cause fails on two or more versions, and on every pair that could have shown it."""
    sightings = defaultdict(list)
    for failure in failures:
        sightings[failure.result.test, failure.cause].append(failure)
    for (test, _), seen in sightings.items():
        toolchains = {failure.cell.toolchain for failure in seen}
        if len({toolchain.triton for toolchain in toolchains}) < 2:
            continue
        needed = None
        if all(map(_needs_execution, seen)):
            needed = min((failure.cell.tier for failure in seen), key=lambda tier: tier.strength)
        others = [entry for entry in entries if entry.toolchain not in toolchains]
        if seen[0].kind == "miscompile" and any(test in entry.verdicts for entry in others):
            continue  # It is these Tritons' own fault, even if the others were not spot-checked.
        if not any(test in entry.failed or _passes(entry, seen[0], at_least=needed) for entry in others):
            yield test


def _counts_against(failure: TestFailure, entry: TableEntry) -> bool:
    """A failure counts against its own pair, and against that Triton with another torch until that pair is cleared."""
    if failure.cell.toolchain == entry.toolchain:
        return True
    same_triton = public(failure.cell.toolchain.triton) == public(entry.toolchain.triton)
    fails_by_itself = failure.result.test in entry.failed
    if not same_triton or not entry.verdicts or fails_by_itself:
        return False
    cleared = _could_differ(failure, entry) and _passes(entry, failure, at_least=failure.cell.tier)
    return not cleared


def _could_differ(failure: TestFailure, entry: TableEntry) -> bool:
    """Another build of Triton can cure any failure, and another torch only one that came after compiling."""
    one, other = failure.cell.about, entry.cells[-1].about
    another_build = (one.triton_distribution, one.triton_source) != (other.triton_distribution, other.triton_source)
    return another_build or (one.torch != other.torch and not failure.before_running)


def _passes(entry: TableEntry, failure: TestFailure, *, at_least: Tier | None = None) -> bool:
    """Whether `entry` gets past the point at which `failure` happened, in a tier as strong as `at_least`."""
    cells = [cell for cell in entry.cells if at_least is None or cell.tier.strength >= at_least.strength]
    return failure.result.test not in entry.failed and any(_gets_past(cell, failure) for cell in cells)


def _gets_past(cell: MergedCell, failure: TestFailure) -> bool:
    test = failure.result.test
    if result := cell.results.get(test):
        failed_in_a_kernel = failure.result.launches or failure.kernels
        passed = result.status == "pass" and (result.counts or not failed_in_a_kernel)
        return passed and could_have_met(failure, cell, result)
    return bool(cell.verdicts) and test in cell.nodes  # a file that was imported here


def _run_in_full(entry: TableEntry) -> bool:
    """Going by its weakest tier, since a real GPU often runs only some of the tests."""
    return not entry.cells[0].unfinished


def _doubt(
    entry: TableEntry, failing_elsewhere: Iterable[TestFailure], flaky_elsewhere: set[str], most_passes: int
) -> MissingProof | None:
    if not _run_in_full(entry):
        return MissingProof("partly run" if entry.verdicts else "not run")
    if entry.flaky:
        return MissingProof("flaky", len(entry.flaky))
    if not entry.verdicts - entry.failed:
        return MissingProof("no pass")
    if entry.inconclusive > len(entry.verdicts):
        return MissingProof("inconclusive")
    missed = {each.result.test for each in failing_elsewhere if not _passes(entry, each)} - entry.failed
    missed |= flaky_elsewhere - entry.verdicts
    if missed:
        return MissingProof("misses failing tests", len(missed))
    if len(entry.verdicts) < LEAST_SHARE_OF_VERDICTS * most_passes:
        return MissingProof("few verdicts", len(entry.verdicts), most_passes)
    return None
