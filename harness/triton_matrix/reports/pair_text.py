"""Words one pair of Triton and torch, and what was shown of it."""

from triton_matrix.analysis import install_commands
from triton_matrix.analysis.ratings import MissingProof, Option
from triton_matrix.config.versions import public
from triton_matrix.reports import entry_text, tier_text
from triton_matrix.reports.english import counted
from triton_matrix_probe.contract.records import Cell


def name(cell: Cell) -> str:
    """A torch that only stood in is no part of the advice."""
    triton = f"Triton {cell.triton}"
    return triton if install_commands.needs_vendor_torch(cell) else f"{triton} with torch {public(cell.torch)}"


def what_passed(option: Option) -> str:
    """Such as "works", or "compiles, 2 of 5 on hardware"."""
    entry = option.entry
    if entry.tier.runs_on_target and not option.works:
        parts = [f"passes on {entry.tier.place}"]
    else:
        parts = [tier_text.pass_word(entry.tier, entry.cells), *entry_text.where_executed(entry, word_says_tier=True)]
    return ", ".join([*parts, *entry_text.sampled(entry)])


def doubt(found: MissingProof | None) -> str:
    if found is None:
        return ""
    return {
        "not run": "not run",
        "partly run": "not run in full",
        "flaky": f"{counted(found.tests, 'test')} passed only at the second try",
        "no pass": "no test passed",
        "inconclusive": "most tests were inconclusive",
        "misses failing tests": f"no verdict on {counted(found.tests, 'test')} that another version fails",
        "few verdicts": f"a verdict on only {found.tests:,} of {found.out_of:,} tests",
    }[found.reason]
