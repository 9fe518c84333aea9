"""Floating-point arithmetic. An approximate instruction gives the exact result, rounded, which is within its bounds."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from triton_matrix_probe.emulator import rounding
from triton_matrix_probe.emulator.instruction import Act, Instruction
from triton_matrix_probe.emulator.lanes import Array, unsigned
from triton_matrix_probe.emulator.numbers import (
    clamped,
    flushed,
    flushed_result,
    from_numbers,
    has_nan,
    rectified,
    to_numbers,
)

Function = Callable[..., Array]


def _on_numbers(function: Function, instruction: Instruction, direction: str = "rn") -> Act:
    """Unpacks the operands, and gives the result its rounding, flushing and clamping."""
    type, flushes = instruction.types[0], instruction.take("ftz")
    types = _types_of_operands(instruction)
    limit = {"": None, "sat": clamped, "relu": rectified}[instruction.take("sat", "relu")]
    if instruction.type in ("f32", "f64") and not flushes and not limit:
        return instruction.compute(lambda *operands: from_numbers(function(*operands), type, direction))

    def compute(*operands: Array) -> Array:
        numbers = [to_numbers(operand, given) for operand, given in zip(operands, types)]
        result = function(*(flushed(each, type) for each in numbers) if flushes else numbers)
        if limit:
            result = limit(result)
        return from_numbers(flushed_result(result, type, direction) if flushes else result, type, direction)

    return instruction.compute(compute, *types)


def _types_of_operands(instruction: Instruction) -> list[str]:
    """In mixed precision, such as `fma.rn.f32.f16`, only the last has the type of the result."""
    return [instruction.type] * (len(instruction.operands) - 2) + instruction.types[:1]


def _widened(function: Function) -> Function:
    return lambda *operands: function(*(operand.astype(np.float64) for operand in operands))


def _sum(a: Array, b: Array, direction: str, narrow: bool) -> Array:
    total, error = rounding.two_sum(a, b)
    if direction == "rm":  # Only in this direction do opposites add up to a negative zero.
        total = np.where(total == 0, -(-a - b), total)
    return rounding.to_odd(total, error) if narrow else rounding.directed(total, error, direction)


def _add(sign: int, instruction: Instruction) -> Act:
    direction, narrow = instruction.take(*rounding.DIRECTIONS) or "rn", instruction.type != "f64"
    if direction == "rn":
        return _on_numbers(np.add if sign > 0 else np.subtract, instruction)
    return _on_numbers(_widened(lambda a, b: _sum(a, sign * b, direction, narrow)), instruction, direction)


def _fused(instruction: Instruction) -> Act:
    direction = instruction.take(*rounding.DIRECTIONS)
    if instruction.type == "f32" and direction == "rn":
        return _on_numbers(rounding.fma32, instruction)
    if instruction.type != "f64":
        return _on_numbers(_widened(lambda a, b, c: _sum(a * b, c, direction, True)), instruction, direction)
    if direction == "rn":
        return _on_numbers(rounding.fma64, instruction)

    def fused(a: Array, b: Array, c: Array) -> Array:
        nearest = rounding.fma64(a, b, c)
        if direction == "rm":
            nearest = np.where(nearest == 0, -rounding.fma64(-a, b, -c), nearest)
        error = rounding.error_of(nearest, lambda result, x, y, z: x * y + z - result, a, b, c)
        return rounding.directed(nearest, error, direction)

    return _on_numbers(fused, instruction)


def _rounded(function: Function, residual: Function, instruction: Instruction) -> Act:
    """For operations whose float64 result rounds to a narrower type just as the exact one would."""
    direction = instruction.take(*rounding.DIRECTIONS, "approx", "full")
    if direction == "approx" and instruction.name == "div":
        return _on_numbers(_fast_quotient, instruction)
    if direction == "approx" and instruction.type == "f64":
        return _approximate(function, instruction)
    if direction not in ("rz", "rm", "rp"):
        return _on_numbers(_widened(function) if "ftz" in instruction.modifiers else function, instruction)
    if instruction.type != "f64":
        return _on_numbers(_widened(function), instruction, direction)

    def directed(*operands: Array) -> Array:
        nearest = function(*operands)
        error = rounding.error_of(nearest, residual, *operands)
        return rounding.directed(nearest, np.where(operands[-1] == 0, 0, error), direction)

    return _on_numbers(directed, instruction)


def _fast_quotient(a: Array, b: Array) -> Array:
    """It multiplies by the reciprocal, which is flushed to zero for a huge divisor."""
    return np.where(np.abs(b) > 2.0**126, a * np.copysign(np.float32(0), b), a / b)


def _approximate(function: Function, instruction: Instruction) -> Act:
    instruction.take("approx")
    if instruction.type == "f64" and "ftz" in instruction.modifiers:  # These use and give only the upper 32 bits.
        return _on_numbers(lambda a: _upper_half(function(_upper_half(a))), instruction)
    return _on_numbers(function, instruction)


def _upper_half(numbers: Array) -> Array:
    return (unsigned(numbers) >> 32 << 32).view(np.float64)


def extreme(a: Array, b: Array, largest: bool, keeps_nan: bool = False) -> Array:
    """A negative zero is below a positive one, and a NaN loses to a number unless `keeps_nan`."""
    result = np.maximum(a, b) if largest else np.minimum(a, b)
    if np.count_nonzero(result == 0):
        merged = unsigned(a) & unsigned(b) if largest else unsigned(a) | unsigned(b)
        result = np.where(a == b, merged.view(a.dtype), result)
    if not keeps_nan and has_nan(result):
        result = np.where(np.isnan(a), b, np.where(np.isnan(b), a, result))
    return result


def _extreme(largest: bool, instruction: Instruction) -> Act:
    choose = partial(extreme, largest=largest, keeps_nan=bool(instruction.take("NaN")))
    signed, absolute = instruction.take("xorsign"), instruction.take("abs")

    def of_all(*operands: Array) -> Array:
        result = reduce(choose, map(np.abs, operands) if absolute else operands)
        return np.where(np.signbit(operands[0]) ^ np.signbit(operands[1]), -result, result) if signed else result

    return _on_numbers(of_all, instruction)


_CLASSES: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & ((np.abs(a) >= np.finfo(a.dtype).tiny) | (a == 0)),
    "subnormal": lambda a: (np.abs(a) < np.finfo(a.dtype).tiny) & (a != 0),
}

TABLE: dict[str, Callable[[Instruction], Act]] = {
    "add": partial(_add, 1),
    "sub": partial(_add, -1),
    "fma": _fused,
    "mad": _fused,
    "mul": partial(_rounded, np.multiply, lambda result, a, b: a * b - result),
    "div": partial(_rounded, np.divide, lambda result, a, b: a / b - result),
    "rcp": partial(_rounded, np.reciprocal, lambda result, a: 1 / a - result),
    "sqrt": partial(_rounded, np.sqrt, lambda result, a: a - result * result),
    "rsqrt": partial(_approximate, lambda a: 1 / np.sqrt(a)),
    "sin": partial(_approximate, np.sin),
    "cos": partial(_approximate, np.cos),
    "lg2": partial(_approximate, np.log2),
    "ex2": partial(_approximate, np.exp2),
    "tanh": partial(_approximate, np.tanh),
    "abs": partial(_on_numbers, np.abs),
    "neg": partial(_on_numbers, np.negative),
    "min": partial(_extreme, False),
    "max": partial(_extreme, True),
    "copysign": lambda instruction: instruction.compute(lambda sign, a: np.copysign(a, sign)),
    "testp": lambda instruction: instruction.compute(_CLASSES[instruction.take(*_CLASSES)]),
}
