"""Block pointers and tensor descriptors: windows onto a strided tensor.

Each is a row of integers for each program, so that branches and loops carry it like any other value:
the base address, whether to pad with NaN, and then the shape, the strides and the offsets.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from triton_matrix_probe.compiler.ttir import Operation, Type
from triton_matrix_probe.interpreter import effects
from triton_matrix_probe.interpreter.elementwise import Builder, Function, scalar
from triton_matrix_probe.interpreter.errors import CannotInterpret
from triton_matrix_probe.interpreter.values import Array, expand, pad, storage

_PAD_WITH_NAN = 2
_DESCRIPTOR_ALIGNMENT = 16
# By the numbers of Triton's DescriptorReduceKind.
_REDUCTIONS = {1: np.add, 2: np.minimum, 3: np.maximum, 6: np.bitwise_and, 7: np.bitwise_or, 8: np.bitwise_xor}


def descriptor(base: Array, pads_with_nan: bool, *shape_and_strides: Array) -> Array:
    offsets = [np.zeros(1, np.int64)] * (len(shape_and_strides) // 2)
    return _row(base, np.array([pads_with_nan]), *shape_and_strides, *offsets)


def _row(*fields: Array) -> Array:
    return np.stack(np.broadcast_arrays(*fields), 1).astype(np.int64)


def _advance(window: Array, *offsets: Array) -> Array:
    kept = window.shape[1] - len(offsets)
    return _row(*window.T[:kept], *(start + offset for start, offset in zip(window.T[kept:], offsets)))


def _lanes(window: Array, block: Type, checked: Sequence[int], rows: Array | None = None) -> tuple[Array, Array | None]:
    """The addresses that a window covers, and which of them are inside the tensor along the checked axes."""
    rank, size = len(block.shape), storage(block.element).itemsize
    fields = window.reshape(window.shape + (1,) * rank).swapaxes(0, 1)
    addresses, mask = fields[0], None
    for axis, length in enumerate(block.shape):
        extent, stride, offset = fields[2 + axis :: rank]
        gathered = axis == 0 and rows is not None
        steps = pad(rows, 1 + rank) if gathered else pad(np.arange(length), rank - axis)
        positions = offset + steps
        addresses = addresses + positions * (stride * size)
        if axis in checked:
            inside = (positions >= 0) & (positions < extent)
            if not inside.all():
                mask = inside if mask is None else mask & inside
    return addresses, mask


def _load_block(operation: Operation) -> Function:
    block, checked = operation.result_types[0], operation.numbers("boundaryCheck")
    load = effects.loader(block.element)
    other = scalar("nan" if operation.number("padding", 0) == _PAD_WITH_NAN else 0, block.element)
    return lambda batch, active, window: load(batch, active, *_lanes(window, block, checked), other)


def _store_block(operation: Operation) -> Function:
    block, checked = operation.operand_types[1], operation.numbers("boundaryCheck")

    def store(batch: effects.Batch, active: Array, window: Array, values: Array) -> None:
        addresses, mask = _lanes(window, block, checked)
        effects.store(batch, active, addresses, values, mask)

    return store


def _described(window: Array, active: Array, block: Type, indices: Sequence[Array]) -> tuple[Array, Array | None]:
    """The lanes of an access through a descriptor. A gather or scatter has a tensor of rows as its first index."""
    rank, size, rows = len(block.shape), storage(block.element).itemsize, None
    if indices[0].ndim > 1:
        rows, indices = expand(indices[0], block.shape[:1]), [np.zeros(1, np.int64), *indices[1:]]
    window = _advance(window, *indices)
    outer_strides = window[:, 2 + rank : 1 + 2 * rank]
    steps = np.column_stack([window[:, 0], outer_strides * size, window[:, -1] * size])
    if (pad(active, 2) & (steps % _DESCRIPTOR_ALIGNMENT != 0)).any():
        raise CannotInterpret("GPUs differ on a descriptor whose base, strides or last index are not 16-byte aligned")
    return _lanes(window, block, range(rank), rows)


def _load_described(operation: Operation) -> Function:
    block = operation.result_types[0]
    load = effects.loader(block.element)

    def load_described(batch: effects.Batch, active: Array, window: Array, *indices: Array) -> Array:
        other = scalar(0, block.element)
        if window[:, 1].any():
            other = np.where(pad(window[:, 1], 1 + len(block.shape)), scalar("nan", block.element), other)
        return load(batch, active, *_described(window, active, block, indices), other)

    return load_described


def _store_described(operation: Operation) -> Function:
    # A scatter has its values last, and a store has them first.
    place = -1 if operation.name.endswith("scatter") else 0
    block = operation.operand_types[1:][place]

    def store(batch: effects.Batch, active: Array, window: Array, *operands: Array) -> None:
        indices = list(operands)
        values = indices.pop(place)
        addresses, mask = _described(window, active, block, indices)
        effects.store(batch, active, addresses, values, mask)

    return store


def _reduce_described(operation: Operation) -> Function:
    described, block = operation.operand_types[0].pointee, operation.operand_types[1]
    assert described is not None
    change = effects.atomic(_REDUCTIONS[operation.number("kind")], described.element.startswith("u"), block.element)

    def reduce(batch: effects.Batch, active: Array, window: Array, values: Array, *indices: Array) -> None:
        addresses, mask = _described(window, active, block, indices)
        addresses = expand(addresses, block.shape, batch.size)
        batch.memory.update(addresses, effects.enabled(active, addresses.ndim, mask), change, values)

    return reduce


def _make_descriptor(operation: Operation) -> Function:
    pads_with_nan = operation.number("padding", 0) == _PAD_WITH_NAN
    return lambda _batch, _active, base, *fields: descriptor(base, pads_with_nan, *fields)


_DESCRIBED: dict[str, Builder] = {
    "load": _load_described,
    "gather": _load_described,
    "store": _store_described,
    "scatter": _store_described,
    "reduce": _reduce_described,
}

# For operations that make or take a window. They are called as those of `effects` are.
BUILDERS: dict[str, Builder] = {
    "tt.make_tensor_ptr": lambda _: lambda _batch, _active, base, *fields: _row(base, np.zeros(1, bool), *fields),
    "tt.advance": lambda _: lambda _batch, _active, *operands: _advance(*operands),
    "tt.load": _load_block,
    "tt.store": _store_block,
    "tt.make_tensor_descriptor": _make_descriptor,
    **{f"tt.{era}descriptor_{name}": builder for name, builder in _DESCRIBED.items() for era in ("", "experimental_")},
}
