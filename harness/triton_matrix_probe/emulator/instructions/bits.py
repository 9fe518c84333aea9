"""Logic, shifts and bit fields. numpy, like a GPU, shifts every bit out when the distance is the width or more."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from triton_matrix_probe.emulator.instruction import Act, Instruction
from triton_matrix_probe.emulator.lanes import Array, join, split, unsigned

_ONES_IN_BYTE = np.array([bin(byte).count("1") for byte in range(256)], np.uint32)
_REVERSED_BYTE = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


def _plain(function: Callable[..., Array], instruction: Instruction) -> Act:
    return instruction.compute(function)


def _shift(function: Callable[..., Array], instruction: Instruction) -> Act:
    if instruction.type in ("b32", "u32"):
        return instruction.compute(function)
    return instruction.compute(lambda a, by: function(a, np.minimum(by, 64).astype(a.dtype)), instruction.type, "u32")


def _funnel_shift(instruction: Instruction) -> Act:
    leftward, wraps = instruction.take("l", "r") == "l", instruction.take("wrap", "clamp") == "wrap"

    def shift(low: Array, high: Array, by: Array) -> Array:
        by = by & 31 if wraps else np.minimum(by, 32)
        return (high << by) | (low >> (32 - by)) if leftward else (high << (32 - by)) | (low >> by)

    return instruction.compute(shift)


def _three_way_logic(instruction: Instruction) -> Act:
    table = instruction.constant(instruction.operands[-1])

    def look_up(a: Array, b: Array, c: Array, _: Array) -> Array:
        rows = (row for row in range(8) if table >> row & 1)
        terms = ((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) for row in rows)
        return reduce(np.bitwise_or, terms, np.zeros((1, 1), np.uint32))

    return instruction.compute(look_up)


def _low_bits(count: Array, dtype: Array) -> Array:
    return ~(~np.zeros((1, 1), dtype) << count.astype(dtype))


def _extract(a: Array, start: Array, length: Array) -> Array:
    start, length = (start & 255).astype(a.dtype), length & 255
    field = (a >> start) & _low_bits(length, a.dtype)
    if a.dtype.kind == "u":
        return field
    negative = ((a >> (start + length.astype(a.dtype) - 1)) & 1) * (length != 0)
    return field | (-negative & ~_low_bits(length, a.dtype))


def _insert(field: Array, into: Array, start: Array, length: Array) -> Array:
    start = (start & 255).astype(into.dtype)
    mask = _low_bits(length & 255, into.dtype) << start
    return (into & ~mask) | ((field << start) & mask)


def _permute(a: Array, b: Array, selectors: Array) -> Array:
    result = np.zeros((1, 1), np.uint32)
    for place in range(4):
        selector = selectors >> 4 * place
        source = (b if selector.item() & 4 else a) if selector.size == 1 else np.where(selector & 4, b, a)
        byte = (source >> (selector & 3) * 8) & 255
        if (selector & 8).any():
            byte = np.where(selector & 8, (byte >> 7) * 255, byte)
        result = result | (byte << 8 * place)
    return result


def _count_ones(a: Array) -> Array:
    return _ONES_IN_BYTE[split(a, np.uint8)].sum(axis=-1, dtype=np.uint32)


def _bit_length(a: Array) -> Array:
    for distance in (1, 2, 4, 8, 16, 32):
        a = a | (a >> distance)
    return _count_ones(a)


def _find_highest(instruction: Instruction) -> Act:
    as_distance = instruction.take("shiftamt")

    def find(a: Array) -> Array:
        length = _bit_length(unsigned(np.where(a < 0, ~a, a)))
        return np.where((length > 0) & bool(as_distance), 8 * a.itemsize - length, length - 1)

    return instruction.compute(find)


def _mask(instruction: Instruction) -> Act:
    wraps = instruction.take("wrap", "clamp") == "wrap"
    kept = 31 if wraps else 0xFFFFFFFF
    return instruction.compute(lambda start, length: _low_bits(length & kept, np.uint32) << (start & kept))


TABLE: dict[str, Callable[[Instruction], Act]] = {
    "and": partial(_plain, np.bitwise_and),
    "or": partial(_plain, np.bitwise_or),
    "xor": partial(_plain, np.bitwise_xor),
    "not": partial(_plain, np.invert),
    "cnot": partial(_plain, lambda a: (a == 0).astype(a.dtype)),
    "lop3": _three_way_logic,
    "shl": partial(_shift, np.left_shift),
    "shr": partial(_shift, np.right_shift),
    "shf": _funnel_shift,
    "bfe": lambda instruction: instruction.compute(_extract, instruction.type, "u32", "u32"),
    "bfi": lambda instruction: instruction.compute(_insert, instruction.type, instruction.type, "u32", "u32"),
    "bmsk": _mask,
    "prmt": partial(_plain, _permute),
    "popc": partial(_plain, _count_ones),
    "clz": partial(_plain, lambda a: 8 * a.itemsize - _bit_length(a)),
    "bfind": _find_highest,
    "brev": partial(_plain, lambda a: join(_REVERSED_BYTE[split(a, np.uint8)[..., ::-1]])),
}
