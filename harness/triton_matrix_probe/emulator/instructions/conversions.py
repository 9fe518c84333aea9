"""`cvt`, between every kind of number."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from triton_matrix_probe.emulator import floats, rounding
from triton_matrix_probe.emulator.datatypes import DTYPES, is_float
from triton_matrix_probe.emulator.instruction import Act, Instruction
from triton_matrix_probe.emulator.instructions.integers import saturated
from triton_matrix_probe.emulator.lanes import Array, pack, split, unsigned
from triton_matrix_probe.emulator.numbers import clamped, flushed, from_numbers, rectified, to_numbers

_TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_BELOW_TF32 = 0x1FFF


def _convert(instruction: Instruction) -> Act:
    target, source = instruction.types
    if target == "tf32":
        return _to_tf32(instruction)
    if is_float(target):
        return _to_float(instruction, target, source)
    dtype, saturates = DTYPES[target], instruction.take("sat")
    if not is_float(source):
        return instruction.compute(lambda a: saturated(a, dtype) if saturates else a.astype(dtype))
    to_whole, flushes = _TO_WHOLE[instruction.take(*_TO_WHOLE)], instruction.take("ftz") and source == "f32"
    for_nan = 1 << (8 * dtype.itemsize - 1) if source == "f64" or dtype.itemsize == 8 else 0
    limits = np.iinfo(dtype)

    def to_integer(a: Array) -> Array:
        numbers = to_whole(flushed(a, source) if flushes else to_numbers(a, source)).astype(np.float64)
        result = np.maximum(numbers, limits.min).astype(dtype)
        result[numbers >= limits.max] = limits.max
        unsigned(result)[np.isnan(numbers)] = for_nan
        return result

    return instruction.compute(to_integer)


def _to_float(instruction: Instruction, target: str, source: str) -> Act:
    if target.removesuffix("x2") not in ("f32", "f64", *floats.BY_PTX_NAME):
        raise instruction.unknown()
    direction = instruction.take(*rounding.DIRECTIONS) or "rn"
    to_whole = _TO_WHOLE.get(instruction.take(*_TO_WHOLE))
    flushes, finite = instruction.take("ftz"), bool(instruction.take("satfinite"))
    limit = {"": None, "sat": clamped, "relu": rectified}[instruction.take("sat", "relu")]
    if (target, source) == ("f32", "bf16") and not flushes:
        return instruction.compute(lambda a: to_numbers(a, source))  # A shift, which leaves a NaN as it is.

    def convert(*operands: Array) -> Array:
        if len(operands) == 2:  # The first goes to the upper half.
            numbers = split(pack([unsigned(each) for each in operands[::-1]]), operands[0].dtype)
        elif is_float(source):
            numbers = to_numbers(operands[0], source)
        else:
            numbers = _from_integer(operands[0], target, direction)
        if flushes and source == "f32":
            numbers = flushed(numbers, source)
        if to_whole:
            numbers = to_whole(numbers)
        result = from_numbers(limit(numbers) if limit else numbers, target, direction, finite)
        return flushed(result, target) if flushes and target == "f32" else result

    return instruction.compute(convert)


def _from_integer(a: Array, target: str, direction: str) -> Array:
    if a.itemsize < 8:
        return a.astype(np.float64 if a.itemsize == 4 else np.float32)
    nearest, error = rounding.two_sum((a >> 32).astype(np.float64) * 2.0**32, (a & 0xFFFFFFFF).astype(np.float64))
    return rounding.directed(nearest, error, direction) if target == "f64" else rounding.to_odd(nearest, error)


def _to_tf32(instruction: Instruction) -> Act:
    direction = instruction.take("rna", "rn", "rz")

    def convert(a: Array) -> Array:
        bits = unsigned(a)
        carried = {"rna": 0x1000, "rz": 0}[direction] if direction != "rn" else 0xFFF + ((bits >> 13) & 1)
        rounded = np.where(np.isfinite(a), bits + carried, bits) & ~np.uint32(_BELOW_TF32)
        return rounded if direction == "rna" else np.where(np.isnan(a), np.uint32(0x7FFFE000), rounded)

    return instruction.compute(convert)


TABLE: dict[str, Callable[[Instruction], Act]] = {"cvt": _convert}
