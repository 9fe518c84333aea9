"""How a matrix is spread over the registers of a warp.

One register, across the warp, is a tile of 8 rows, each of which four threads share.
"""

from __future__ import annotations

import numpy as np

from triton_matrix_probe.emulator.datatypes import DTYPES, is_float
from triton_matrix_probe.emulator.lanes import UNITS, WARP, Array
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
    quads = _stacked(registers, shape).view(UNITS[4 * registers[0].itemsize])
    tiles = quads.reshape(-1, tiles_high, warps, 8).transpose(2, 1, 3, 0)
    return elements(np.ascontiguousarray(tiles).reshape(warps, 8 * tiles_high, -1), type)


def registers_of_sum(total: Array, shape: tuple[int, int]) -> list[Array]:
    """A sum is (warps, rows, columns). Each thread has two neighbours of each tile, and tiles go down columns first."""
    warps, rows, columns = total.shape
    lines = total.view(f"V{8 * total.itemsize}").reshape(warps, rows // 8, 8, columns // 8)
    tiles = np.ascontiguousarray(lines.transpose(3, 1, 0, 2))
    registers = tiles.view(UNITS[max(total.itemsize, 4)]).reshape(rows * columns // 64, *shape, -1)
    return [tile[..., index] for tile in registers for index in range(registers.shape[3])]


def sum_in_registers(registers: list[Array], shape: tuple[int, int], rows: int, columns: int) -> Array:
    """The inverse of `registers_of_sum`, as unsigned integers."""
    tiles = np.empty((rows * columns // 64, *shape, len(registers) * 64 // (rows * columns)), registers[0].dtype)
    for index, register in enumerate(registers):
        tile, neighbour = divmod(index, tiles.shape[3])
        tiles[tile, :, :, neighbour] = register
    size = tiles.shape[3] * tiles.itemsize // 2
    lines = tiles.reshape(-1).view(f"V{8 * size}").reshape(columns // 8, rows // 8, -1, 8)
    return np.ascontiguousarray(lines.transpose(2, 1, 3, 0)).view(UNITS[size]).reshape(-1, rows, columns)


def add(product: Array, addend: Array, type: str, saturate: bool) -> Array:
    """It may use the product's memory for the sum."""
    if type == "f16":
        return from_numbers(product + to_numbers(addend.view(np.uint16), type), type)
    if type != "s32":
        return np.add(product, addend.view(product.dtype), out=product)
    total = product.astype(np.int64) + addend.view(np.int32)
    return (np.clip(total, -(2**31), 2**31 - 1) if saturate else total).astype(np.int32)


def _stacked(registers: list[Array], shape: tuple[int, int]) -> Array:
    stack = np.empty((len(registers), *shape), registers[0].dtype)
    for index, register in enumerate(registers):
        stack[index] = register
    return stack
