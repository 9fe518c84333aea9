"""Words how many configs were spot-checked and why the others were not, and gives that as JSON."""

from collections.abc import Iterator
from typing import Any

from triton_matrix.analysis.spot_counts import SpotCounts
from triton_matrix.reports.document import Line
from triton_matrix.reports.english import counted


def share(counts: SpotCounts) -> str:
    """It rounds down, so that 100% means all."""
    percent = 100 * counts.checked // counts.configs
    return f"{counts.checked:,} of {counted(counts.configs, 'config')} spot-checked ({percent}%)."


def reasons(counts: SpotCounts | None) -> Iterator[Line]:
    for reason, count in counts.unchecked.most_common() if counts else ():
        yield [f"{counted(count, 'config')}: {reason}"]


def fields(counts: SpotCounts | None) -> dict[str, Any] | None:
    if counts is None:
        return None
    return {"configs": counts.configs, "checked": counts.checked, "unchecked": dict(counts.unchecked)}
