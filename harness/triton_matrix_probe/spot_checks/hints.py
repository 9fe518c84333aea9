"""Whether what a kernel tells the compiler is true. If it is not, the compiler owes it nothing."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from triton_matrix_probe.compiler.ttir import Operation
from triton_matrix_probe.interpreter.values import Array, expand, storage

_HINT = re.compile(r"tt\.(divisibility|contiguity|constancy) = dense<\[?([\d, ]+)\]?>")


def hold(operation: Operation, operands: Sequence[Array], results: Sequence[Array]) -> bool:
    if operation.name == "llvm.intr.assume":
        return bool(operands[0].all())
    hints = {name: [int(word) for word in words.split(",")] for name, words in _HINT.findall(operation.attributes)}
    return not hints or all(
        _hold_for(expand(value, type.shape), storage(type.pointee.element).itemsize if type.pointee else 1, hints)
        for value, type in zip(results, operation.result_types)
        if not type.is_block_pointer
    )


def _hold_for(value: Array, step: int, hints: dict[str, list[int]]) -> bool:
    """`step` is how far apart contiguous values are."""
    value = value[:, None] if value.ndim == 1 else value
    for axis in range(1, value.ndim):
        along = {name: sizes[min(axis, len(sizes)) - 1] for name, sizes in hints.items()}
        rows = np.moveaxis(value, axis, -1)
        rises = np.diff(rows, prepend=rows[..., :1])
        places = np.arange(rows.shape[-1])
        continues = (rises == step) & (places % along.get("contiguity", len(places)) > 0)
        if (~continues & (places % along.get("contiguity", 1) > 0)).any():
            return False
        if ((rises != 0) & (places % along.get("constancy", 1) > 0)).any():
            return False
        if (~continues & (rows % along.get("divisibility", 1) != 0)).any():
            return False
    return True
