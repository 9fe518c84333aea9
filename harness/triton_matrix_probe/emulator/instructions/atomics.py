"""Atomic updates. Threads that name one address take their turns in order."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from triton_matrix_probe.emulator import spaces
from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.datatypes import DTYPES, is_float
from triton_matrix_probe.emulator.errors import CannotEmulate, DeviceFault
from triton_matrix_probe.emulator.global_memory import GlobalMemory
from triton_matrix_probe.emulator.instruction import Act, Instruction
from triton_matrix_probe.emulator.instructions.moves import ORDERINGS, place
from triton_matrix_probe.emulator.instructions.reals import extreme
from triton_matrix_probe.emulator.lanes import Array, spread, turns, unsigned
from triton_matrix_probe.emulator.numbers import flushed, from_numbers, to_numbers

Update = Callable[..., Array]

ON_INTEGERS: dict[str, Update] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: (old + 1) * (old < limit),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}
_ON_FLOATS: dict[str, Update] = {
    "add": np.add,
    "min": lambda old, new: extreme(old, new, largest=False),
    "max": lambda old, new: extreme(old, new, largest=True),
}


def update_for(operation: str, type: str, flushes: bool = False) -> Update:
    if not is_float(type):
        return ON_INTEGERS[operation]
    function = _ON_FLOATS[operation]
    if flushes:
        return lambda old, new: from_numbers(flushed(function(flushed(old, type), flushed(new, type)), type), type)
    return lambda old, new: from_numbers(function(to_numbers(old, type), to_numbers(new, type)), type)


def _atomic(instruction: Instruction) -> Act:
    orders = "relaxed" not in instruction.modifiers
    instruction.ignore(*ORDERINGS, "noftz", "v2", "v4", "v8")
    operands = instruction.operands[:-1] if instruction.take("L2::cache_hint") else instruction.operands
    result, location, *given = operands if instruction.name == "atom" else ["_", *operands]
    space, address = place(instruction, location)
    type, dtype = instruction.type, DTYPES[instruction.type]
    update = update_for(instruction.take(*ON_INTEGERS), type, flushes=type == "f32" and not space.startswith("shared"))
    elements = list(zip(*(instruction.sources(operand, type) for operand in given)))
    writers = instruction.destinations(result if result != "_" else ["_"] * len(elements))

    def act(batch: Batch) -> None:
        addresses, on = spread(address(batch), batch.shape), spread(batch.on, batch.shape)
        if (addresses[on] % (len(elements) * dtype.itemsize)).any():
            raise DeviceFault(f"misaligned address: an atomic of {len(elements) * dtype.itemsize} bytes")
        memory = spaces.memory_for(batch, space, addresses, on)
        if memory is batch.device.memory:
            keys = addresses[on]
        elif memory is batch.device.constants:
            raise CannotEmulate("the emulator lacks atomics on a module's own variables")
        else:
            memory = spaces.Unwatched(batch)
            programs, offsets = memory.locate(addresses, dtype.itemsize, on, "store")
            keys = ((programs << 32) + offsets)[on]
        values = [[spread(read(batch), batch.shape)[on] for read in readers] for readers in elements]
        for index, write in enumerate(writers):
            write(batch, _apply(batch, memory, addresses + index * dtype.itemsize, keys, update, values[index]))
        batch.polled |= result != "_"
        if orders and memory is batch.device.memory:
            batch.shared.races.synchronise(batch.on)

    return act


def _apply(
    batch: Batch, memory: GlobalMemory, addresses: Array, keys: Array, update: Update, operands: list[Array]
) -> Array:
    """Returns what each lane found. The keys are equal where the lanes that are on name one element."""
    on, dtype = spread(batch.on, batch.shape), operands[0].dtype
    _, firsts, cells = np.unique(keys, return_index=True, return_inverse=True)
    before = memory.load(addresses, dtype.itemsize, on)[on][firsts].view(dtype)
    elements, found = before.copy(), np.empty(len(cells), dtype)
    for lanes in turns(cells):
        old = found[lanes] = elements[cells[lanes]]
        elements[cells[lanes]] = update(old, *(operand[lanes] for operand in operands)).view(dtype)
    stored, results = np.zeros((2, *batch.shape), dtype)
    stored[on], results[on] = elements[cells], found
    memory.store(addresses, unsigned(stored), on)
    batch.device.changes += not np.array_equal(unsigned(before), unsigned(elements))
    return results


TABLE: dict[str, Callable[[Instruction], Act]] = {"atom": _atomic, "red": _atomic}
