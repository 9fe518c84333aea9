"""How a matrix is spread over the registers of a warp.

One register, across the warp, is a tile of 8 rows, each of which four threads share.
"""

from __future__ import annotations

import numpy as np

from triton_matrix_probe.emulator.datatypes import DTYPES, is_float
from triton_matrix_probe.emulator.lanes import UNITS, WARP, Array, spread
from triton_matrix_probe.emulator.numbers import from_numbers, to_numbers

_TF32_BITS = 0xFFFFE000


def elements(data: Array, type: str) -> Array:
    """The numbers that the last axis holds, in a float type that multiplies them exactly."""
    data = np.ascontiguousarray(data).view(DTYPES[type])
    if type == "tf32":
        return (data & _TF32_BITS).view(np.float32)
    if not is_float(type):
        return data.astype(np.float32)  # No instruction sums enough products of bytes to exceed 24 bits.
    return to_numbers(data, type).reshape(*data.shape[:-1], -1)


def matrix(registers: list[Array], shape: tuple[int, int], type: str, tiles_high: int) -> Array:
    """(warps, rows, k) from registers that go down each column of tiles first."""
    warps = shape[0] * shape[1] // WARP
    quad = UNITS[4 * registers[0].itemsize]
    tiles = np.empty((warps, tiles_high, 8, len(registers) // tiles_high), quad)
    for index, register in enumerate(registers):
        quads = np.ascontiguousarray(spread(register, shape)).view(quad)
        tiles[:, index % tiles_high, :, index // tiles_high] = quads.reshape(warps, 8)
    return elements(tiles.reshape(warps, 8 * tiles_high, -1), type)


def as_right_operand(matrices: Array) -> Array:
    """(count, k, n) from (count, n, k), with the even columns of each tile before the odd ones.

    So the four threads that share a row of the product find their elements of one register side by side.
    """
    count, columns, depth = matrices.shape
    return matrices.reshape(count, columns // 8, 4, 2, depth).transpose(0, 4, 1, 3, 2).reshape(count, depth, columns)


def accumulate(product: Array, addends: list[Array], shape: tuple[int, int], type: str, saturate: bool) -> list[Array]:
    """The registers of the matrix in `addends` plus a product by `as_right_operand`, which is (warps, rows, n)."""
    warps, rows, columns = product.shape
    quads = product.view(UNITS[4 * product.itemsize]).reshape(warps, rows // 8, 8, columns // 8, 2)
    parts = np.ascontiguousarray(quads.transpose(3, 1, 4, 0, 2)).view(product.dtype).reshape(-1, *shape)
    if type == "f16":
        pairs = np.stack([parts[0::2], parts[1::2]], axis=-1)
        return [from_numbers(pair + to_numbers(c, "f16x2"), "f16x2") for pair, c in zip(pairs, addends)]
    if type != "s32":
        return [part + c.view(part.dtype) for part, c in zip(parts, addends)]
    totals = [part + c.view(np.int32) for part, c in zip(parts.astype(np.int64), addends)]
    return [(np.clip(total, -(2**31), 2**31 - 1) if saturate else total).astype(np.int32) for total in totals]
