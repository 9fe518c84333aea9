"""What the page's script reads: a small index, and for each cell a packed record that is opened only on demand."""

import base64
import json
import zlib
from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from typing import Any, get_args

import msgspec

from triton_matrix.analysis.findings import Findings
from triton_matrix.reports.english import clipped
from triton_matrix.reports.page import addresses, marks
from triton_matrix.results.kernel_configs import config_text
from triton_matrix.results.loading import Run
from triton_matrix.results.merging import Matrix, MergedCell
from triton_matrix_probe.contract.records import Status

LONGEST_HEADLINE = 300

_STATUSES = get_args(Status)
_STATUS_DIGITS = {status: str(number) for number, status in enumerate(_STATUSES)}
_KERNEL_NUMBERS = ("line", "shared_bytes", "registers", "spills", "seconds")
_KERNEL_TEXTS = ("name", "file", "signature", "outcome", "message")


def test_numbers(matrix: Matrix) -> dict[str, int]:
    """The place of each test in the index."""
    tests = sorted(set().union(*(cell.results for cell in matrix.cells)))
    return {test: number for number, test in enumerate(tests)}


def index(findings: Findings, numbers: Mapping[str, int], marked: marks.Marks) -> dict[str, Any]:
    """Enough to list and filter all results."""
    matrix = findings.matrix
    names = addresses.cell_names(matrix)
    # One cause is worded differently from cell to cell, as each GPU has its own limits.
    wordings: dict[tuple[str, str, str], int] = {}

    def wordings_of(cell: MergedCell, test: str) -> list[int]:
        failures = findings.causes.failures(cell, test)
        said = [(each.cause, each.kind, clipped(each.headline, LONGEST_HEADLINE)) for each in failures]
        return [wordings.setdefault(wording, len(wordings)) for wording in said]

    cells = [
        {
            "name": names[cell],
            "row": matrix.name(cell.toolchain),
            "about": {name: value for name, value in vars(cell.about).items() if value},
            "word_for_ok": "compiled" if cell.tier.compiles else "launched",
            "speaks_for_gpu": cell.tier.speaks_for_gpu,
            "tests": [numbers[test] for test in cell.results],
            "statuses": "".join([_STATUS_DIGITS[result.status] for result in cell.results.values()]),
            "failures": {numbers[result.test]: wordings_of(cell, result.test) for result in cell.failures},
            "marks": {mark: sorted(numbers[test] for test in marked[cell][mark]) for mark in marks.TITLES},
        }
        for cell in matrix.cells
    ]
    return {
        "statuses": _STATUSES,
        "marks": marks.TITLES,
        "tests": list(numbers),
        "cells": cells,
        "wordings": [{"cause": cause, "kind": kind, "headline": headline} for cause, kind, headline in wordings],
        "gpus": matrix.gpus,
    }


def details(cell: MergedCell) -> str:
    """Its results and kernels by column, as JSON that is deflated and then in base 64."""
    results = list(cell.results.values())
    columns = {
        **{name: _column(results, name) for name in ("launches", "seconds")},
        **{name: _coded_texts(_column(results, name)) for name in ("message", "location", "log")},
        "warnings": _coded_texts([tuple(result.warnings) for result in results]),
        "launched": _launched(cell),
    }
    packed = msgspec.json.encode({"results": columns, "runs": list(map(_kernel_columns, cell.runs))})
    return base64.b64encode(zlib.compress(packed, level=1)).decode()


def _launched(cell: MergedCell) -> dict[str, Any]:
    """For each result, its run and its kernels' rows there. Their ids would take far more room."""
    runs = {run: number for number, run in enumerate(cell.runs)}
    rows = {run: {kernel: row for row, kernel in enumerate(run.kernels)} for run in cell.runs}
    distinct = [
        {"run": runs[alike.run], "rows": [row for row in map(rows[alike.run].get, alike.kernel_ids) if row is not None]}
        for alike in cell.launches.groups
    ]
    numbers = {test: number for number, alike in enumerate(cell.launches.groups) for test in alike.tests}
    return {"distinct": distinct, "rows": list(map(numbers.__getitem__, cell.results))}


def _kernel_columns(run: Run) -> dict[str, Any]:
    kernels = list(run.kernels.values())
    return {
        **{name: _column(kernels, name) for name in _KERNEL_NUMBERS},
        **{name: _coded_texts(_column(kernels, name)) for name in _KERNEL_TEXTS},
        "config": _coded_texts([config_text(kernel.config) for kernel in kernels]),
    }


def _column(records: Sequence[object], name: str) -> list[Any]:
    return list(map(attrgetter(name), records))


def _coded_texts(values: Sequence[Hashable]) -> dict[str, Any]:
    """Each distinct value once, and its number for each row."""
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    # msgspec writes numbers many times as fast as `json` does, but refuses the lone surrogates that logs hold.
    return {"distinct": msgspec.Raw(json.dumps(list(numbers))), "rows": list(map(numbers.__getitem__, values))}
