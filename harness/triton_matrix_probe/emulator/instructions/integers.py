"""Integer arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.datatypes import DTYPES
from triton_matrix_probe.emulator.instruction import Act, Instruction
from triton_matrix_probe.emulator.lanes import NONE, Array, join, split, unsigned

CARRY = "%carry"  # The flag that `.cc` sets, kept as a predicate.
_TWICE_AS_WIDE = {DTYPES[f"{kind}{bits}"]: DTYPES[f"{kind}{2 * bits}"] for kind in "su" for bits in (16, 32)}


def _plain(function: Callable[..., Array], instruction: Instruction) -> Act:
    if instruction.type.endswith("x2"):
        half = DTYPES[instruction.type[:-2]]
        return instruction.compute(lambda *pairs: join(function(*(split(pair, half) for pair in pairs))))
    return instruction.compute(function)


def _add_or_subtract(function: Callable[..., Array], instruction: Instruction) -> Act:
    if instruction.name.endswith("c") or "cc" in instruction.modifiers:
        first, second = (instruction.source(operand, instruction.type) for operand in instruction.operands[1:])
        return _with_carry(instruction, function, lambda batch: (first(batch), second(batch)))
    if instruction.take("sat"):
        return instruction.compute(lambda a, b: saturated(function(a.astype(np.int64), b), a.dtype))
    return _plain(function, _as_bits(instruction))


def _as_bits(instruction: Instruction) -> Instruction:
    """Where signs make no difference, registers can be used as they are."""
    instruction.types = [type.replace("s", "u") for type in instruction.types]
    return instruction


def _with_carry(
    instruction: Instruction, function: Callable[..., Array], operands: Callable[[Batch], tuple[Array, Array]]
) -> Act:
    carry_in = instruction.source(CARRY, "pred") if instruction.name.endswith("c") else lambda batch: NONE
    write = instruction.destination(instruction.operands[0])
    write_carry = instruction.destination(CARRY if instruction.take("cc") else "_")

    def act(batch: Batch) -> None:
        a, b = map(unsigned, operands(batch))
        partial_result = function(a, b)
        result = function(partial_result, carry_in(batch))
        write(batch, result)
        if function is np.add:
            write_carry(batch, (partial_result < a) | (result < partial_result))
        else:
            write_carry(batch, (partial_result > a) | (result > partial_result))

    return act


def _wide_product(a: Array, b: Array) -> Array:
    wide = _TWICE_AS_WIDE[a.dtype]
    return a.astype(wide) * b.astype(wide)


def _high_product(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return (_wide_product(a, b) >> 8 * a.itemsize).astype(a.dtype)
    x, y, low = unsigned(a), unsigned(b), 0xFFFFFFFF
    middle = (x >> 32) * (y & low) + (((x & low) * (y & low)) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + (((middle & low) + (x & low) * (y >> 32)) >> 32)
    return (high - y * (a < 0) - x * (b < 0)).view(a.dtype)


_PRODUCTS = {"lo": np.multiply, "hi": _high_product, "wide": _wide_product}


def _multiply(instruction: Instruction) -> Act:
    part = instruction.take(*_PRODUCTS)
    return (_as_bits(instruction) if part == "lo" else instruction).compute(_PRODUCTS[part])


def _multiply_add(instruction: Instruction) -> Act:
    part, type = instruction.take(*_PRODUCTS), instruction.type
    product = _PRODUCTS[part]
    if instruction.name == "madc" or "cc" in instruction.modifiers:
        a, b, c = (instruction.source(operand, type) for operand in instruction.operands[1:])
        return _with_carry(instruction, np.add, lambda batch: (product(a(batch), b(batch)), c(batch)))
    addend = f"{type[0]}{2 * int(type[1:])}" if part == "wide" else type
    return instruction.compute(lambda a, b, c: product(a, b) + c, type, type, addend)


def _quotient(a: Array, b: Array) -> Array:
    """Toward zero. What a division by zero gives is the GPU's choice, and NVIDIA's set every bit."""
    quotient = a // b if a.dtype.kind == "u" else (a - np.fmod(a, b)) // b
    return quotient if b.all() else np.where(b == 0, ~np.zeros_like(a), quotient)


def _remainder(a: Array, b: Array) -> Array:
    return np.fmod(a, b) if b.all() else np.where(b == 0, ~np.zeros_like(a), np.fmod(a, b))


def _extreme(function: Callable[..., Array], instruction: Instruction) -> Act:
    if instruction.take("relu"):
        return _plain(lambda a, b: np.maximum(function(a, b), 0), instruction)
    return _plain(function, instruction)


def _dot_product(instruction: Instruction) -> Act:
    half = instruction.take("lo", "hi")
    first, second = (type[0].replace("s", "i") for type in instruction.types)
    chosen = {"": slice(4), "lo": slice(2), "hi": slice(2, 4)}[half]

    def dot(a: Array, b: Array, c: Array) -> Array:
        products = split(a, f"{first}{2 if half else 1}").astype(np.int64) * split(b, f"{second}1")[..., chosen]
        return products.sum(axis=-1).astype(np.uint32) + c

    return instruction.compute(dot, "b32", "b32", "b32")


def saturated(values: Array, dtype: Array) -> Array:
    own, limits = np.iinfo(values.dtype), np.iinfo(dtype)
    low, high = (values.dtype.type(limit) for limit in (max(own.min, limits.min), min(own.max, limits.max)))
    return np.clip(values, low, high).astype(dtype)


TABLE: dict[str, Callable[[Instruction], Act]] = {
    "add": partial(_add_or_subtract, np.add),
    "addc": partial(_add_or_subtract, np.add),
    "sub": partial(_add_or_subtract, np.subtract),
    "subc": partial(_add_or_subtract, np.subtract),
    "mul": _multiply,
    "mad": _multiply_add,
    "madc": _multiply_add,
    "div": partial(_plain, _quotient),
    "rem": partial(_plain, _remainder),
    "abs": partial(_plain, np.abs),
    "neg": partial(_plain, np.negative),
    "min": partial(_extreme, np.minimum),
    "max": partial(_extreme, np.maximum),
    "sad": partial(_plain, lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c),
    "dp2a": _dot_product,
    "dp4a": _dot_product,
}
