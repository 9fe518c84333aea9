"""The table of instructions. Each family's module has a `TABLE` from opcodes to builders.

A builder is called once for a statement, and returns the step that executes it.
"""

from __future__ import annotations

from collections.abc import Callable

from triton_matrix_probe.emulator.datatypes import is_float
from triton_matrix_probe.emulator.instruction import Act, Instruction
from triton_matrix_probe.emulator.instructions import (
    atomics,
    barriers,
    bits,
    comparisons,
    control,
    conversions,
    copies,
    integers,
    matrices,
    moves,
    reals,
    tensor_memory,
    tma,
    warpgroups,
    warps,
)

_FAMILIES = (
    atomics,
    barriers,
    bits,
    comparisons,
    control,
    conversions,
    copies,
    matrices,
    moves,
    tensor_memory,
    tma,
    warpgroups,
    warps,
)

# A key is the start of an opcode, and the longest that fits wins.
_TABLE: dict[str, Callable[[Instruction], Act]] = {
    key: each for family in _FAMILIES for key, each in family.TABLE.items()
}
_FOR_INTEGERS = {**_TABLE, **integers.TABLE}
_FOR_FLOATS = {**_TABLE, **reals.TABLE}
_LONGEST_KEY = max(key.count(".") for key in _TABLE)


def build(instruction: Instruction) -> Act:
    table = _FOR_FLOATS if instruction.types and is_float(instruction.type) else _FOR_INTEGERS
    for length in range(min(len(instruction.modifiers), _LONGEST_KEY), -1, -1):
        instruction.key = ".".join([instruction.name, *instruction.modifiers[:length]])
        builder = table.get(instruction.key)
        if builder is not None:
            del instruction.modifiers[:length]
            act = builder(instruction)
            if not instruction.modifiers:
                return act
            break
    raise instruction.unknown()
