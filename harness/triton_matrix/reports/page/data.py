"""What the page's script reads: a small index, and for each cell a packed record that is opened only on demand."""

import base64
import json
import zlib
from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any, get_args

from triton_matrix.analysis.findings import Findings
from triton_matrix.results.kernel_configs import config_text
from triton_matrix.results.loading import Run
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract.records import Status

_STATUSES = get_args(Status)
_STATUS_DIGITS = {status: str(number) for number, status in enumerate(_STATUSES)}
_KERNEL_NUMBERS = ("id", "line", "shared_bytes", "registers", "spills", "seconds")
_KERNEL_TEXTS = ("name", "file", "signature", "outcome", "message")


def index(findings: Findings) -> dict[str, Any]:
    """Enough to filter and search all results."""
    matrix = findings.matrix
    tests = sorted(set().union(*(cell.results for cell in matrix.cells)))
    numbers = {test: number for number, test in enumerate(tests)}
    unexpected: dict[MergedCell, list[int]] = {cell: [] for cell in matrix.cells}
    for cell, test in findings.unexpected:
        unexpected[cell].append(numbers[test])
    cells = [
        {
            "row": matrix.name(cell.toolchain),
            "about": {name: value for name, value in vars(cell.about).items() if value},
            "speaks_for_gpu": cell.tier.speaks_for_gpu,
            "tests": [numbers[test] for test in cell.results],
            "statuses": "".join([_STATUS_DIGITS[result.status] for result in cell.results.values()]),
            "causes": {
                numbers[result.test]: [failure.cause for failure in findings.causes.failures(cell, result.test)]
                for result in cell.failures
            },
            "unexpected": sorted(unexpected[cell]),
        }
        for cell in matrix.cells
    ]
    causes = {cause.id: f"{cause.kind}: {cause.headline}" for cause in findings.causes.ranked}
    return {"statuses": _STATUSES, "tests": tests, "cells": cells, "causes": causes, "gpus": matrix.gpus}


def details(cell: MergedCell) -> str:
    """Its results and kernels by column, as JSON that is deflated and then in base 64."""
    results = list(cell.results.values())
    runs = {run: number for number, run in enumerate(cell.runs)}
    columns = {
        **{name: _column(results, name) for name in ("launches", "seconds", "flaky")},
        **{name: _coded(_column(results, name)) for name in ("message", "location", "log", "kernels")},
        "run": [runs[cell.origins[test]] for test in cell.results],
    }
    text = json.dumps({"results": columns, "runs": list(map(_kernel_columns, cell.runs))}, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode(), level=1)).decode()


def _kernel_columns(run: Run) -> dict[str, Any]:
    kernels = list(run.kernels.values())
    return {
        **{name: _column(kernels, name) for name in _KERNEL_NUMBERS},
        **{name: _coded(_column(kernels, name)) for name in _KERNEL_TEXTS},
        "config": _coded([config_text(kernel.config) for kernel in kernels]),
    }


def _column(records: Sequence[object], name: str) -> list[Any]:
    return list(map(attrgetter(name), records))


def _coded(values: Sequence[Hashable]) -> dict[str, Any]:
    """Each distinct value once, and its number for each row."""
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return {"distinct": list(numbers), "rows": list(map(numbers.__getitem__, values))}
