"""Words a cause in one line, at the moment when a run meets it."""

from collections.abc import Sequence
from pathlib import Path

from triton_matrix.analysis.causes import Causes
from triton_matrix.reports import cause_text
from triton_matrix.reports.document import one_line
from triton_matrix.reports.english import clipped
from triton_matrix.results import merging
from triton_matrix.results.loading import Run
from triton_matrix_probe.contract.records import Cell, Kernel, Result


def lines(cell: Cell, result: Result, kernels: Sequence[Kernel]) -> dict[str, str]:
    """By the id that the table will give each cause of this failure."""
    run = Run(Path(), cell, [result.test], {kernel.id: kernel for kernel in kernels}, [result])
    matrix = merging.merge([run], all_shards=False)
    found = {}
    for cause in Causes(matrix.cells).ranked:
        where = [*(kernel.name for kernel in cause.failures[0].kernels[:1]), result.test]
        place = f"{', '.join(where)}; Triton {cause_text.places(matrix.cells, matrix)}"
        found[cause.id] = one_line(f"{cause.id} {cause.kind}: {clipped(cause.headline, 200)} ({place})")
    return found
