"""The entries of the table: what all tiers together say of one toolchain on one GPU, and where they disagree."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from triton_matrix.analysis import samples
from triton_matrix.analysis.causes import RUN_KINDS, python_of
from triton_matrix.analysis.samples import SampleSize
from triton_matrix.results.merging import Matrix, MergedCell
from triton_matrix.results.toolchains import Toolchain
from triton_matrix_probe.contract.records import Result
from triton_matrix_probe.contract.tiers import Tier

State = Literal["fails", "passes", "incomplete", "not run", "unsupported", "no verdict"]


@dataclass(frozen=True, eq=False)
class TableEntry:
    toolchain: Toolchain
    gpu: str
    cells: Sequence[MergedCell]  # one for each tier, the strongest last

    @cached_property
    def verdicts(self) -> set[str]:
        return set().union(*(cell.verdicts for cell in self.cells))

    @cached_property
    def failed(self) -> set[str]:
        """A failure in any tier stands."""
        return {result.test for cell in self.cells for result in cell.failures}

    @cached_property
    def flaky(self) -> set[str]:
        """A test of a kernel that needed a second try in any tier, and failed in none."""
        return set().union(*(cell.flaky & cell.verdicts for cell in self.cells)) - self.failed

    @cached_property
    def pythons(self) -> set[str]:
        return {python_of(run) for cell in self.cells for run in cell.runs}

    @cached_property
    def tests_by_tier(self) -> dict[Tier, int]:
        """How many tests have their strongest verdict in each tier, the strongest first."""
        counts = {}
        decided: set[str] = set()
        for cell in reversed(self.cells):
            if tests := cell.verdicts - decided:
                counts[cell.tier] = len(tests)
                decided |= tests
        return counts

    @cached_property
    def tier(self) -> Tier:
        """The most that can be said of all its tests: each has a verdict in this tier or a stronger one."""
        return min(self.tests_by_tier, key=lambda tier: tier.strength, default=self.cells[0].tier)

    @property
    def tiers(self) -> list[Tier]:
        """Those that reached a verdict."""
        return [cell.tier for cell in self.cells if cell.verdicts]

    @property
    def tests_on_target(self) -> int:
        return sum(count for tier, count in self.tests_by_tier.items() if tier.runs_on_target)

    @property
    def unfinished(self) -> bool:
        return any(cell.unfinished for cell in self.cells)

    @cached_property
    def samples(self) -> dict[Tier, SampleSize]:
        """For each tier in which something was left out."""
        return {cell.tier: sample for cell in self.cells if (sample := samples.of(cell))}

    @cached_property
    def inconclusive(self) -> int:
        undecided = [cell for cell in self.cells if cell.statuses["inconclusive"]]
        tests = {test for cell in undecided for test, result in cell.results.items() if result.status == "inconclusive"}
        return len(tests - self.verdicts)

    @cached_property
    def state(self) -> State:
        if self.failed:
            return "fails"
        if self.unfinished:
            return "incomplete" if self.verdicts else "not run"
        if self.verdicts:
            return "passes"
        statuses = {status for cell in self.cells for status in cell.statuses}
        if statuses == {"not-run"}:  # the time was up before its turn
            return "not run"
        return "unsupported" if statuses - {"skip"} == {"unsupported"} else "no verdict"


@dataclass(frozen=True)
class TierDisagreement:
    """A test that passes in one tier and fails in another, with one Triton version."""

    passing: MergedCell
    failing: MergedCell
    result: Result  # the failure


def entries(matrix: Matrix) -> dict[tuple[Toolchain, str], TableEntry]:
    grouped = defaultdict(list)
    for cell in matrix.cells:
        grouped[cell.toolchain, cell.about.gpu].append(cell)
    return {key: TableEntry(*key, cells) for key, cells in grouped.items()}


def disagreements(matrix: Matrix) -> Iterator[TierDisagreement]:
    """Each tier that both compiles and executes, against the weaker ones.

    A tier that only compiles and one that only executes ask different questions, so they cannot contradict each other.
    """
    for cell in matrix.cells:
        if not (cell.tier.compiles and cell.tier.computes_values):
            continue
        for weaker in matrix.cells:
            if weaker.tier.strength >= cell.tier.strength or weaker.about.triton != cell.about.triton:
                continue
            if weaker.about.gpu == cell.about.gpu:
                yield from _both_ways(cell, weaker)
            elif not weaker.tier.speaks_for_gpu:
                yield from (found for found in _both_ways(cell, weaker) if found.result.kind in RUN_KINDS)


def _both_ways(one: MergedCell, other: MergedCell) -> Iterator[TierDisagreement]:
    for failing, passing in ((one, other), (other, one)):
        for result in failing.failures:
            passed = result.test in passing.verdicts and passing.results[result.test].status == "pass"
            if passed and result.test not in passing.sampled:
                yield TierDisagreement(passing, failing, result)
