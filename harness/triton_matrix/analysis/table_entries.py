"""The table's squares: what all tiers together say of one toolchain on one GPU, and where they disagree."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from triton_matrix.analysis.causes import RUN_KINDS
from triton_matrix.results.merging import Matrix, MergedCell
from triton_matrix.results.toolchains import Toolchain
from triton_matrix_probe.contract.records import Evidence, Result

State = Literal["fails", "works", "compiles", "interprets", "incomplete", "not run", "unsupported", "no verdict"]


@dataclass(frozen=True, eq=False)
class Square:
    toolchain: Toolchain
    gpu: str
    cells: Sequence[MergedCell]  # one for each tier, the strongest last

    @cached_property
    def verdicts(self) -> set[str]:
        return set().union(*(cell.verdicts for cell in self.cells))

    @cached_property
    def failed(self) -> set[str]:
        """A failure in either tier stands."""
        return {result.test for cell in self.cells for result in cell.failures}

    @cached_property
    def hardware(self) -> MergedCell | None:
        return next((cell for cell in self.cells if cell.about.evidence == "hardware"), None)

    @property
    def tiers(self) -> list[Evidence]:
        """Those that reached a verdict."""
        return [cell.about.evidence for cell in self.cells if cell.verdicts]

    @property
    def on_hardware(self) -> int:
        return len(self.hardware.verdicts) if self.hardware else 0

    @cached_property
    def inconclusive(self) -> int:
        undecided = [cell for cell in self.cells if cell.statuses["inconclusive"]]
        tests = {test for cell in undecided for test, result in cell.results.items() if result.status == "inconclusive"}
        return len(tests - self.verdicts)

    @cached_property
    def state(self) -> State:
        unfinished = any(cell.statuses["not-run"] for cell in self.cells)
        if self.failed:
            return "fails"
        if unfinished:
            return "incomplete" if self.verdicts else "not run"
        if not self.verdicts:
            statuses = {status for cell in self.cells for status in +cell.statuses}
            return "unsupported" if statuses - {"skip"} == {"unsupported"} else "no verdict"
        return self.if_passing

    @property
    def if_passing(self) -> Literal["works", "compiles", "interprets"]:
        """The most that its passes show."""
        if self.cells[0].about.evidence == "interpreted":
            return "interprets"
        return "works" if self.on_hardware == len(self.verdicts) else "compiles"

    def text(self, all_known: bool = False) -> str:
        """`all_known` says that each of its failures is listed in the expectations."""
        total = len(self.verdicts)
        if not total:
            return self.state
        if self.failed:
            parts = [f"{len(self.failed):,} of {total:,} fail" + (" (known)" if all_known else "")]
        else:
            parts = [f"{self.state} ({total:,})"]
        if self.on_hardware and self.state != "works":
            parts.append(
                "on hardware" if self.on_hardware == total else f"{self.on_hardware:,} of {total:,} on hardware"
            )
        if self.inconclusive:
            parts.append(f"{self.inconclusive:,} inconclusive")
        if self.failed and any(cell.statuses["not-run"] for cell in self.cells):
            parts.append("incomplete")
        return ", ".join(parts)


@dataclass(frozen=True)
class Disagreement:
    """A test that passes in one tier and fails in another, with one Triton version."""

    passing: MergedCell
    failing: MergedCell
    result: Result  # the failure


def squares(matrix: Matrix) -> dict[tuple[Toolchain, str], Square]:
    grouped = defaultdict(list)
    for cell in matrix.cells:
        grouped[cell.toolchain, cell.about.gpu].append(cell)
    return {key: Square(*key, cells) for key, cells in grouped.items()}


def disagreements(matrix: Matrix) -> Iterator[Disagreement]:
    """Hardware against the CPU tiers. Those two ask different questions, so they cannot contradict each other."""
    for real in (cell for cell in matrix.cells if cell.about.evidence == "hardware"):
        for other in matrix.cells:
            if other.about.evidence == "hardware" or other.about.triton != real.about.triton:
                continue
            if other.about.gpu == real.about.gpu:
                yield from _failing_only(real, other)
                yield from _failing_only(other, real)
            elif other.about.evidence == "interpreted":
                both_ways = (*_failing_only(real, other), *_failing_only(other, real))
                yield from (found for found in both_ways if found.result.kind in RUN_KINDS)


def _failing_only(failing: MergedCell, passing: MergedCell) -> Iterator[Disagreement]:
    for result in failing.failures:
        if result.test in passing.verdicts and passing.results[result.test].status == "pass":
            yield Disagreement(passing, failing, result)
