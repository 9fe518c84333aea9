"""Words an entry of the table."""

from triton_matrix.analysis.samples import SampleSize
from triton_matrix.analysis.table_entries import TableEntry
from triton_matrix.reports import tier_text


def state(entry: TableEntry) -> str:
    """A pass is called by its tier's own word, so that it claims no more than was checked."""
    return tier_text.pass_word(entry.tier, entry.cells) if entry.state == "passes" else entry.state


def text(entry: TableEntry, all_known: bool) -> str:
    """`all_known` says that each of its failures is listed in the expectations."""
    total = len(entry.verdicts)
    if not total:
        return ", ".join([state(entry), *(sampled(entry) if entry.state != "not run" else ())])
    if entry.failed:
        remark = " (known)" if all_known else ""
        parts = [f"{len(entry.failed):,} of {total:,} fail{remark}"]
    else:
        parts = [f"{state(entry)} ({total:,})"]
    parts += where_executed(entry, word_says_tier=entry.state == "passes")
    if entry.inconclusive:
        parts.append(f"{entry.inconclusive:,} inconclusive")
    if entry.failed and entry.unfinished:
        parts.append("incomplete")
    return ", ".join([*parts, *sampled(entry)])


def sampled(entry: TableEntry) -> list[str]:
    """Such as "sampled: 65 of 326 configs". It names the tier where there are several."""
    return [
        how_much(sample, "sampled" if len(entry.cells) == 1 else f"sampled on {tier.place}")
        for tier, sample in entry.samples.items()
    ]


def how_much(sample: SampleSize, opening: str = "sampled") -> str:
    """
    >>> how_much(SampleSize(tests=3, all_tests=12, configs=65, all_configs=326))
    'sampled: 3 of 12 tests, 65 of 326 configs'
    """
    parts = []
    if sample.tests < sample.all_tests:
        parts.append(f"{sample.tests:,} of {sample.all_tests:,} tests")
    if sample.configs < sample.all_configs:
        parts.append(f"{sample.configs:,} of {sample.all_configs:,} configs")
    return f"{opening}: {', '.join(parts)}" if parts else opening


def where_executed(entry: TableEntry, *, word_says_tier: bool) -> list[str]:
    """Such as "2 of 5 on hardware", for each tier that checked values for its GPU.

    The entry's own tier is left out where its word for a pass has named it already.
    """
    total = len(entry.verdicts)
    parts = []
    for tier, count in entry.tests_by_tier.items():
        already_named = word_says_tier and tier == entry.tier
        if tier.computes_values and tier.speaks_for_gpu and not already_named:
            place = tier_text.place(tier, entry.cells)
            parts.append(f"on {place}" if count == total else f"{count:,} of {total:,} on {place}")
    return parts
