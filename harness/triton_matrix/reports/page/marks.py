"""What sets a result apart from others of its status. The page shows each mark, and can filter by it."""

from collections import defaultdict

from triton_matrix.analysis import table_entries
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.table_entries import TableEntry
from triton_matrix.results.merging import Matrix, MergedCell

Marks = dict[MergedCell, defaultdict[str, set[str]]]  # the tests that have each mark

TITLES = {
    "unexpected": "unexpected",
    "hardware-only": "on hardware alone",
    "disagree": "tiers disagree",
    "flaky": "flaky",
    "sampled": "sampled",
    "warned": "with warnings",
    "no-launch": "no kernel launched",
}
_SHOWN_IN_TABLE = ("hardware-only", "flaky")


def of(findings: Findings) -> Marks:
    matrix = findings.matrix
    marks: Marks = {cell: defaultdict(set) for cell in matrix.cells}
    for cell, test in findings.unexpected:
        marks[cell]["unexpected"].add(test)
    for found in table_entries.disagreements(matrix):
        mark = "hardware-only" if _on_hardware_alone(found.failing, found.result.test, matrix) else "disagree"
        marks[found.failing][mark].add(found.result.test)
    for cell in matrix.cells:
        marks[cell]["sampled"] = cell.sampled
        marks[cell]["flaky"] = cell.flaky
        marks[cell]["warned"] = {result.test for result in cell.warned}
        marks[cell]["no-launch"] = cell.idle
    return marks


def in_entry(entry: TableEntry, marks: Marks) -> list[str]:
    """Such as "2 flaky"."""
    tests = {mark: set().union(*(marks[cell][mark] for cell in entry.cells)) for mark in _SHOWN_IN_TABLE}
    return [f"{len(marked):,} {TITLES[mark]}" for mark, marked in tests.items() if marked]


def _on_hardware_alone(failing: MergedCell, test: str, matrix: Matrix) -> bool:
    """Whether no tier without the real GPU shows this failure with that Triton."""
    others = [
        cell
        for cell in matrix.cells
        if not cell.tier.runs_on_target
        and cell.about.triton == failing.about.triton
        and (cell.about.gpu == failing.about.gpu or not cell.tier.speaks_for_gpu)
    ]
    statuses = {cell.results[test].status for cell in others if test in cell.results}
    return failing.tier.runs_on_target and "fail" not in statuses
