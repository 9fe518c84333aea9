"""How the page draws an entry of the table. A mark and an outline say what its colour does, for those who see none."""

from triton_matrix.analysis.table_entries import TableEntry
from triton_matrix_probe.contract.tiers import Tier

_MARKS_BY_STATE = {"fails": "\N{MULTIPLICATION X}", "unsupported": "\N{CIRCLED DIVISION SLASH}"}
_MARKS_BY_OUTLINE = {
    "solid": "\N{CHECK MARK}",
    "double": "\N{BULLSEYE}",
    "dashed": "\N{WHITE CIRCLE}",
    "dotted": "\N{WHITE DIAMOND}",
}


def outline(tier: Tier) -> str:
    """The class in page.css that shows how much was checked."""
    if tier.runs_on_target:
        return "solid"
    if not tier.speaks_for_gpu:
        return "dotted"
    return "double" if tier.computes_values else "dashed"


def mark(entry: TableEntry) -> str:
    if entry.state == "passes" and entry.tier in entry.samples:
        return "\N{CIRCLE WITH UPPER RIGHT QUADRANT BLACK}"
    if entry.state == "passes":
        return _MARKS_BY_OUTLINE[outline(entry.tier)]
    return _MARKS_BY_STATE.get(entry.state, "?")


def classes(entry: TableEntry, all_known: bool) -> str:
    tone = "known" if all_known else entry.state.replace(" ", "-")
    return f"{tone} {outline(entry.tier)}" if entry.verdicts else tone
