"""Moving data among registers and memory, and addresses among state spaces."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from triton_matrix_probe.emulator import spaces
from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.code import WINDOW_SHIFT, WINDOWS
from triton_matrix_probe.emulator.datatypes import DTYPES
from triton_matrix_probe.emulator.instruction import Act, Instruction, Reader, listed
from triton_matrix_probe.emulator.lanes import ALL, Array, pack, split, uniform
from triton_matrix_probe.emulator.names import Symbol
from triton_matrix_probe.emulator.private_memory import RANK_SHIFT
from triton_matrix_probe.emulator.syntax import Address, Operand

# Memory here is sequentially consistent and has no caches, so these change nothing.
ORDERINGS = ("weak", "relaxed", "acquire", "release", "acq_rel", "volatile", "cta", "cluster", "gpu", "sys")
_HINTS = ("ca", "cg", "cs", "cv", "lu", "wb", "wt", "nc", "L1::", "L2::", "v2", "v4", "v8")


def nothing(instruction: Instruction) -> Act:
    instruction.modifiers.clear()
    return lambda batch: None


def _move(instruction: Instruction) -> Act:
    target, source = map(listed, instruction.operands)
    if len(target) == len(source) == 1:
        read, write = instruction.source(source, instruction.type), instruction.destination(target)
        return lambda batch: write(batch, read(batch))
    part = f"b{8 * DTYPES[instruction.type].itemsize // max(len(target), len(source))}"
    if len(source) > 1:
        readers, write = instruction.sources(source, part), instruction.destination(target)
        return lambda batch: write(batch, pack([read(batch) for read in readers]))
    read, writers = instruction.source(source, instruction.type), instruction.destinations(target)

    def unpack(batch: Batch) -> None:
        parts = split(read(batch), DTYPES[part])
        for index, write in enumerate(writers):
            write(batch, parts[..., index])

    return unpack


def place(instruction: Instruction, operand: Operand) -> tuple[str, Reader]:
    """The state space and the address of an access. A variable that is named knows its own space best."""
    space = instruction.take_space()
    symbol = instruction.names.find(operand.base) if isinstance(operand, Address) else None
    space = symbol.space if isinstance(symbol, Symbol) else space
    return space, instruction.address(operand, space)


def _load(instruction: Instruction) -> Act:
    polls = any(modifier in ("volatile", "relaxed", "acquire", "cv") for modifier in instruction.modifiers)
    instruction.ignore(*ORDERINGS, *_HINTS)
    space, address = place(instruction, instruction.operands[1])
    writers, dtype = instruction.destinations(instruction.operands[0]), DTYPES[instruction.type]

    def load(batch: Batch) -> None:
        batch.polled |= polls
        parts = split(spaces.load(batch, space, address(batch), dtype.itemsize * len(writers), batch.on), dtype)
        for index, write in enumerate(writers):
            write(batch, parts[..., index])

    return load


def _store(instruction: Instruction) -> Act:
    signals = any(modifier in ("volatile", "relaxed", "release") for modifier in instruction.modifiers)
    instruction.ignore(*ORDERINGS, *_HINTS)
    space, address = place(instruction, instruction.operands[0])
    readers = instruction.sources(instruction.operands[1], instruction.type)

    def store(batch: Batch) -> None:
        spaces.store(batch, space, address(batch), pack([read(batch) for read in readers]), batch.on)
        if signals:
            batch.shared.races.synchronise(batch.on)

    return store


def _convert_address(instruction: Instruction) -> Act:
    to_space, space = instruction.take("to"), instruction.take_space().removesuffix("::cluster")
    if space == "global":
        return instruction.compute(lambda address: address)
    window = uniform(WINDOWS[space] << WINDOW_SHIFT, np.uint64)
    return instruction.compute(lambda address: address & 0xFFFFFFFF if to_space else address | window)


def _map_to_program(instruction: Instruction) -> Act:
    instruction.take_space()

    def remote(address: Array, rank: Array) -> Array:
        others = ~uniform(0xFF << RANK_SHIFT, address.dtype)
        return (address & others) | ((rank + 1) << RANK_SHIFT)

    return instruction.compute(remote, instruction.type, "u32")


def _create_policy(instruction: Instruction) -> Act:
    instruction.modifiers.clear()
    write = instruction.destination(instruction.operands[0])
    return lambda batch: write(batch, ALL.astype(np.uint64))


TABLE: dict[str, Callable[[Instruction], Act]] = {
    "mov": _move,
    "ld": _load,
    "ldu": _load,
    "st": _store,
    "cvta": _convert_address,
    "mapa": _map_to_program,
    "createpolicy": _create_policy,
    "prefetch": nothing,
}
