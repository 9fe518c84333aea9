"""Reductions, scans and maps: operations that apply a function of scalars across tensors.

The function runs on all pairs at once, each pair standing in for a program.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from triton_matrix_probe.compiler.ttir import Operation
from triton_matrix_probe.interpreter.elementwise import ASSOCIATIVE_FLOAT, ASSOCIATIVE_SIGNED, BITWISE
from triton_matrix_probe.interpreter.floats import decode, encode
from triton_matrix_probe.interpreter.tensors import expanded
from triton_matrix_probe.interpreter.values import Array, expand, is_float

# Runs the operation's region on arrays of one shape, whose first axis counts programs.
Apply = Callable[[Sequence[Array]], list[Array]]

_UFUNCS = {**ASSOCIATIVE_FLOAT, **ASSOCIATIVE_SIGNED, **BITWISE}

_grouping: ContextVar[np.random.Generator | None] = ContextVar("grouping", default=None)


@contextlib.contextmanager
def regrouping(seed: int) -> Iterator[None]:
    """Meanwhile scans group their elements otherwise, and reductions shuffle theirs. A compiler may do both."""
    token = _grouping.set(np.random.default_rng(seed))
    try:
        yield
    finally:
        _grouping.reset(token)


def builder(operation: Operation) -> Callable[[Apply, tuple[Array, ...]], list[Array]]:
    """The function that executes a `tt.reduce`, `tt.scan` or `tt.map_elementwise`."""
    if operation.name == "tt.map_elementwise":
        return lambda apply, values: _map(operation.number("pack"), apply, expanded(operation, values))
    axis = 1 + operation.number("axis")
    reverse, scans = operation.flag("reverse"), operation.name == "tt.scan"
    ufunc, element = lone_ufunc(operation), operation.operand_types[0].element

    def execute(apply: Apply, values: tuple[Array, ...]) -> list[Array]:
        tensors = [np.flip(tensor, axis) if reverse else tensor for tensor in expanded(operation, values)]
        random = _grouping.get()
        if ufunc:
            results = [_with_numpy(ufunc, scans, tensors[0], axis, element)]
        elif scans:
            results = _regrouped_scan(apply, tensors, axis, random) if random else _scan(apply, tensors, axis)
        elif random:
            order = random.permutation(tensors[0].shape[axis])
            results = _reduce(apply, [tensor.take(order, axis) for tensor in tensors], axis)
        else:
            results = _reduce(apply, tensors, axis)
        return [np.flip(result, axis) if reverse else result for result in results]

    return execute


def lone_ufunc(operation: Operation) -> Any:
    """The numpy function that the region amounts to, if there is one."""
    block = operation.regions[0][0]
    if len(block.operations) != 2 or operation.operand_types[0].element == "i1":
        return None
    combine, terminator = block.operations
    whole = sorted(combine.operands) == sorted(block.arguments) and terminator.operands == combine.results
    return _UFUNCS.get(combine.name) if whole else None


def _with_numpy(ufunc: Any, scans: bool, tensor: Array, axis: int, element: str) -> Array:
    along = ufunc.accumulate if scans else ufunc.reduce
    if not is_float(element):
        return along(tensor, axis, dtype=tensor.dtype)
    # numpy may add from left to right, which in float32 would lose more than a GPU's tree does.
    return encode(along(decode(tensor, element), axis, dtype=np.float64 if ufunc is np.add else None), element)


def _part(tensors: Sequence[Array], axis: int, *bounds: int | None) -> list[Array]:
    return [tensor[(*[slice(None)] * axis, slice(*bounds))] for tensor in tensors]


def _reduce(apply: Apply, tensors: list[Array], axis: int) -> list[Array]:
    """Combines neighbours until one is left. Triton's lengths are powers of two."""
    while tensors[0].shape[axis] > 1:
        tensors = apply(_part(tensors, axis, 0, None, 2) + _part(tensors, axis, 1, None, 2))
    return [tensor.squeeze(axis) for tensor in tensors]


def _scan(apply: Apply, tensors: list[Array], axis: int) -> list[Array]:
    """Combines each element with the one 1, 2, 4, ... places before it."""
    distance = 1
    while distance < tensors[0].shape[axis]:
        combined = apply(_part(tensors, axis, -distance) + _part(tensors, axis, distance, None))
        pieces = zip(_part(tensors, axis, distance), combined)
        tensors = [np.concatenate([expand(done, done.shape[1:], len(rest)), rest], axis) for done, rest in pieces]
        distance *= 2
    return tensors


def _regrouped_scan(apply: Apply, tensors: list[Array], axis: int, random: np.random.Generator) -> list[Array]:
    """Joins neighbours in pairs, scans what is left, and then fills in the first of each pair."""
    length = tensors[0].shape[axis]
    if length == 1:
        return tensors
    firsts = np.arange(random.integers(2) if length > 2 else 0, length - 1, 2)
    others, later = np.setdiff1d(np.arange(length), firsts), firsts[firsts > 0]

    def at(places: Array) -> list[Array]:
        return [tensor.take(places, axis) for tensor in tensors]

    def put(places: Array, parts: list[Array]) -> None:
        for number, part in enumerate(parts):
            tensors[number] = expand(tensors[number], tensors[number].shape[1:], len(part)).copy()
            tensors[number][(*[slice(None)] * axis, places)] = part

    put(firsts + 1, apply(at(firsts) + at(firsts + 1)))
    put(others, _regrouped_scan(apply, at(others), axis, random))
    if len(later):
        put(later, apply(at(later - 1) + at(later)))
    return tensors


def _map(pack: int, apply: Apply, tensors: list[Array]) -> list[Array]:
    shape = tensors[0].shape[1:]
    results = apply([tensor.reshape(len(tensor), -1)[:, place::pack] for tensor in tensors for place in range(pack)])
    return [np.stack(results[first : first + pack], -1).reshape(-1, *shape) for first in range(0, len(results), pack)]
