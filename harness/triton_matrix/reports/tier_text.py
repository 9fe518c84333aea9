"""Words a tier. Where it borrows a real GPU, that card is named, as `cells` show it."""

from collections.abc import Iterable

from triton_matrix.reports.english import listed, with_article
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract.tiers import Tier


def cards(tier: Tier, cells: Iterable[MergedCell]) -> str:
    """Such as "an h100", or "" if none has stood in."""
    runs = (run for cell in cells if cell.tier == tier for run in cell.runs)
    return listed([with_article(card) for card in sorted({run.cell.card for run in runs} - {""})], "or")


def place(tier: Tier, cells: Iterable[MergedCell]) -> str:
    """Such as "the emulator", or "an h100"."""
    return cards(tier, cells) or tier.place


def pass_word(tier: Tier, cells: Iterable[MergedCell]) -> str:
    """Such as "compiles", or "right on an h100"."""
    where = cards(tier, cells)
    return f"{tier.pass_word} on {where}" if where else tier.pass_word


def claim(tier: Tier, cells: Iterable[MergedCell]) -> str:
    """It ends the sentence "It ..."."""
    where = cards(tier, cells)
    return f"is {tier.pass_word} on {where}" if where else tier.pass_word
