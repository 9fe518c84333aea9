"""Comparing and selecting."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.datatypes import DTYPES, is_float
from triton_matrix_probe.emulator.instruction import Act, Instruction, Reader
from triton_matrix_probe.emulator.lanes import Array, join
from triton_matrix_probe.emulator.numbers import flushed, from_numbers, to_numbers

_FOR_INTEGERS: dict[str, Callable[..., Array]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
}
_FOR_FLOATS: dict[str, Callable[..., Array]] = {
    **_FOR_INTEGERS,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_COMBINATIONS = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


def _comparison(instruction: Instruction) -> Reader:
    type = instruction.type
    first, second = (instruction.source(operand, type) for operand in instruction.operands[1:3])
    if not is_float(type):
        holds = _FOR_INTEGERS[instruction.take(*_FOR_INTEGERS)]
        return lambda batch: holds(first(batch), second(batch))
    holds, flushes = _FOR_FLOATS[instruction.take(*_FOR_FLOATS)], instruction.take("ftz")

    def compare(batch: Batch) -> Array:
        a, b = to_numbers(first(batch), type), to_numbers(second(batch), type)
        return holds(flushed(a, type), flushed(b, type)) if flushes else holds(a, b)

    return compare


def _combination(instruction: Instruction) -> Callable[[Batch, Array], Array]:
    """With the predicate that is the fourth operand, if there is one."""
    if name := instruction.take(*_COMBINATIONS):
        other = instruction.source(instruction.operands[3], "pred")
        return lambda batch, held: _COMBINATIONS[name](held, other(batch))
    return lambda batch, held: held


def _set_predicate(instruction: Instruction) -> Act:
    compare, combine = _comparison(instruction), _combination(instruction)
    writers, packed = instruction.destinations(instruction.operands[0]), instruction.type.endswith("x2")
    if len(writers) == 1 and not packed:
        return lambda batch: writers[0](batch, combine(batch, compare(batch)))

    def act(batch: Batch) -> None:
        held = compare(batch)
        results = [combine(batch, each) for each in ((held[..., 0], held[..., 1]) if packed else (held, ~held))]
        for write, result in zip(writers, results):
            write(batch, result)

    return act


def _set(instruction: Instruction) -> Act:
    """True is 1.0 in a float, and every bit in an integer."""
    compare, combine = _comparison(instruction), _combination(instruction)
    write, type = instruction.destination(instruction.operands[0]), instruction.types[0]

    def act(batch: Batch) -> None:
        held = compare(batch)
        if held.ndim == 3:
            held = np.stack([combine(batch, held[..., half]) for half in (0, 1)], axis=-1)
        else:
            held = combine(batch, held)
        if is_float(type):
            write(batch, from_numbers(held.astype(np.float32), type))
        else:
            write(batch, join(-held.astype(np.int16)) if held.ndim == 3 else -held.astype(DTYPES[type]))

    return act


def _select(a: Array, b: Array, first: Array) -> Array:
    return (a if first.item() else b) if first.size == 1 else np.where(first, a, b)


def _select_by_sign(instruction: Instruction) -> Act:
    type, tested = instruction.types
    return instruction.compute(lambda a, b, c: np.where(c >= 0, a, b), type, type, tested)


TABLE: dict[str, Callable[[Instruction], Act]] = {
    "setp": _set_predicate,
    "set": _set,
    "selp": lambda instruction: instruction.compute(_select, instruction.type, instruction.type, "pred"),
    "slct": _select_by_sign,
}
