"""Checks what a kernel promises the compiler: `multiple_of`, `max_contiguous`, `max_constancy` and `assume`.

A false promise often does no harm, so it fails nothing. It only explains why compiled code went wrong.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar

import numpy as np

from triton_matrix_probe.compiler.ttir import Operation
from triton_matrix_probe.interpreter.values import Array, expand, storage

_HINT = re.compile(r"tt\.(divisibility|contiguity|constancy) = dense<\[?([\d, ]+)")
_PARAMETERS = re.compile(r"arg_attrs = \[(.*?\})\]")
_DIVISOR = re.compile(r"tt\.divisibility = (\d+)")
_ASSUME = "llvm.intr.assume"
_NAMES = {"divisibility": "tl.multiple_of", "contiguity": "tl.max_contiguous", "constancy": "tl.max_constancy"}

_found: ContextVar[set[str] | None] = ContextVar("false hints", default=None)


@contextlib.contextmanager
def collecting_false() -> Iterator[set[str]]:
    """The names of the kinds of hint that prove false meanwhile."""
    found: set[str] = set()
    token = _found.set(found)
    try:
        yield found
    finally:
        _found.reset(token)


def hold_for(entry: Operation, arguments: Sequence[Array]) -> bool:
    """Whether each is the multiple that the kernel was compiled for. A launch of a compiled kernel does not check."""
    listed = _PARAMETERS.search(entry.attributes)
    divisors = (_DIVISOR.search(each) for each in re.findall(r"\{.*?\}", listed[1] if listed else ""))
    return not any(divisor and (value % int(divisor[1])).any() for divisor, value in zip(divisors, arguments))


def are_on(operation: Operation) -> bool:
    return operation.name == _ASSUME or bool(operation.results and _HINT.search(operation.attributes))


def check(operation: Operation, values: Mapping[str, Array], active: Array) -> None:
    found = _found.get()
    if found is None:
        return
    if operation.name == _ASSUME:
        if (active & ~values[operation.operands[0]]).any():
            found.add("tl.assume")
        return
    type, value = operation.result_types[0], values[operation.results[0]]
    if type.is_block_pointer:
        return
    programs = max(len(value), len(active))
    value = expand(value, type.shape, programs)[np.broadcast_to(active, programs)].astype(np.int64)
    value = value if type.shape else value[:, None]
    stride = storage(type.pointee.element).itemsize if type.pointee else 1
    for kind, listed in _HINT.findall(operation.attributes):
        for axis, size in enumerate(np.broadcast_to([int(each) for each in listed.split(",")], value.ndim - 1), 1):
            if not _holds(kind, np.moveaxis(value, axis, -1), size, stride):
                found.add(_NAMES[kind])


def _holds(kind: str, rows: Array, size: int, stride: int) -> bool:
    if kind != "divisibility":
        return _are_runs(rows, size, stride if kind == "contiguity" else 0)
    # The promise is about the first value of each run of consecutive ones.
    length = rows.shape[-1]
    while not _are_runs(rows, length, stride):
        length //= 2
    return not (rows[..., ::length] % size).any()


def _are_runs(rows: Array, length: int, step: int) -> bool:
    inside_a_run = np.arange(1, rows.shape[-1]) % length != 0
    return bool((np.diff(rows)[..., inside_a_run] == step).all())
