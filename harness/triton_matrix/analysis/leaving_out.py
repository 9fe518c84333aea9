"""`--leave-out`: results as they would be if some tests had not been run."""

from collections.abc import Sequence
from dataclasses import replace

from triton_matrix.analysis.node_patterns import ByTest
from triton_matrix.config import suggest
from triton_matrix.results.loading import Run
from triton_matrix.results.merging import Matrix, MergedCell


def without(matrix: Matrix, patterns: Sequence[str]) -> Matrix:
    if not patterns:
        return matrix
    naming = ByTest((pattern, pattern) for pattern in patterns)
    tests = {test for cell in matrix.cells for test in cell.results}
    used = {pattern for test in tests for pattern in naming[test]}
    if unused := [pattern for pattern in patterns if pattern not in used]:
        raise suggest.unknown("test", unused[0], sorted({test.partition("::")[0] for test in tests}))
    note = f"These tests are left out: {', '.join(patterns)}."
    return replace(matrix, cells=[_cell(cell, naming) for cell in matrix.cells], notes=[*matrix.notes, note])


def _cell(cell: MergedCell, naming: ByTest[str]) -> MergedCell:
    runs = {run: _run(run, naming) for run in cell.runs}
    results = {test: result for test, result in cell.results.items() if not naming[test]}
    return MergedCell(cell.about, list(runs.values()), results, {test: runs[cell.origins[test]] for test in results})


def _run(run: Run, naming: ByTest[str]) -> Run:
    results = [result for result in run.results if not naming[result.test]]
    launched = {kernel for result in results for kernel in result.kernels}
    kernels = {name: kernel for name, kernel in run.kernels.items() if name in launched}
    end = run.end
    if end:  # the kernels of a test file go with it
        end = replace(end, test_kernels={file: names for file, names in end.test_kernels.items() if not naming[file]})
    return replace(run, results=results, kernels=kernels, end=end)
