"""Instructions by which the threads of a warp exchange values."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, reduce

import numpy as np

from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.errors import CannotEmulate
from triton_matrix_probe.emulator.instruction import Act, Instruction, Reader
from triton_matrix_probe.emulator.instructions.atomics import ON_INTEGERS
from triton_matrix_probe.emulator.instructions.reals import extreme
from triton_matrix_probe.emulator.lanes import ALL, WARP, Array
from triton_matrix_probe.emulator.numbers import from_numbers

_LANES = np.arange(WARP, dtype=np.uint32)
_EVERY_LANE = 0xFFFFFFFF


def _ballot(batch: Batch, predicate: Array) -> Array:
    """For each thread, the lanes of its warp in which the predicate holds, as bits."""
    bits = np.packbits(batch.by_warp(predicate), axis=2, bitorder="little")
    return np.ascontiguousarray(bits).view(np.uint32)[..., 0].repeat(WARP, axis=1)


def _members(instruction: Instruction) -> Reader:
    """The lanes that take part, by the last operand. All of them that have not exited must be here."""
    instruction.take("sync")
    instruction.needs_whole_warps = True
    named = instruction.source(instruction.operands[-1], "b32")

    def members(batch: Batch) -> Array:
        mask = named(batch)
        if batch.on is ALL:
            return mask
        if (batch.on & (mask & ~_ballot(batch, batch.on | batch.threads.exited) != 0)).any():
            raise CannotEmulate("threads of a warp that must act together are in different places")
        return mask & _ballot(batch, batch.on)

    return members


def _sources(mode: str, threads: int, distance: Array, bounds: Array) -> tuple[Array, Array]:
    """The thread that each reads, and whether that was within bounds."""
    thread = np.arange(threads)[None]
    lane, b, segment = thread & 31, distance & 31, (bounds >> 8) & 31
    limit = (lane & segment) | (bounds & 31 & ~segment)
    if mode == "idx":
        source = (lane & segment) | (b & ~segment)
    else:
        source = lane ^ b if mode == "bfly" else lane - b if mode == "up" else lane + b
    valid = source >= limit if mode == "up" else source <= limit
    return thread + (source - lane) * valid, valid


@lru_cache(256)
def _uniform_sources(mode: str, threads: int, distance: int, bounds: int) -> tuple[Array, int, Array]:
    """Neighbours that stay together move as one run. Returns the run that each reads, its length, and validity."""
    sources, valid = _sources(mode, threads, distance, bounds)
    for length in (16, 8, 4, 2):
        runs = sources.reshape(-1, length)
        if (runs == runs[:, :1] // length * length + np.arange(length)).all():
            return runs[:, 0] // length, length, valid
    return sources[0], 1, valid


def _shuffle(instruction: Instruction) -> Act:
    mode, members = instruction.take("up", "down", "bfly", "idx"), _members(instruction)
    value, distance, bounds = (instruction.source(operand, "b32") for operand in instruction.operands[1:4])
    writers = instruction.destinations(instruction.operands[0])

    def shuffle(batch: Batch) -> None:
        members(batch)
        values, b, c, threads = value(batch), distance(batch), bounds(batch), batch.shape[1]
        if b.size == c.size == 1:
            runs, length, valid = _uniform_sources(mode, threads, b.item(), c.item())
            if values.shape[1] > 1:
                values = values.reshape(len(values), -1, length).take(runs, axis=1).reshape(values.shape)
        else:
            sources, valid = _sources(mode, threads, b.view(np.int32), c.view(np.int32))
            if values.shape[1] > 1:
                values = np.take_along_axis(values, sources, axis=1)
        for write, result in zip(writers, (values, valid)):
            write(batch, result)

    return shuffle


_VOTES: dict[str, Callable[[Array, Array], Array]] = {
    "ballot": lambda ayes, members: ayes,
    "any": lambda ayes, members: ayes != 0,
    "all": lambda ayes, members: ayes == members,
    "uni": lambda ayes, members: (ayes == 0) | (ayes == members),
}


def _vote(instruction: Instruction) -> Act:
    count, members = _VOTES[instruction.take(*_VOTES)], _members(instruction)
    predicate = instruction.source(instruction.operands[1], "pred")
    write = instruction.destination(instruction.operands[0])

    def vote(batch: Batch) -> None:
        voters = members(batch)
        write(batch, count(_ballot(batch, predicate(batch)) & voters, voters))

    return vote


def _reduce(instruction: Instruction) -> Act:
    operation, members, type = instruction.take(*ON_INTEGERS), _members(instruction), instruction.type
    value, write = instruction.source(instruction.operands[1], type), instruction.destination(instruction.operands[0])
    keeps_nan = bool(instruction.take("NaN"))

    def combine(a: Array, b: Array) -> Array:
        if type == "f32":
            return from_numbers(extreme(a, b, operation == "max", keeps_nan), type)
        return ON_INTEGERS[operation](a, b)

    def act(batch: Batch) -> None:
        mask, own = members(batch), value(batch)
        values = batch.by_warp(own)
        if not (batch.on & (mask != _EVERY_LANE)).any():
            halved = reduce(lambda rest, half: combine(rest[..., :half], rest[..., half:]), (16, 8, 4, 2, 1), values)
            write(batch, halved[..., 0].repeat(WARP, axis=1))
            return
        total, mask = values, batch.by_warp(mask)
        for lane in range(WARP):
            counts = ((mask >> lane) & 1 != 0) & (lane != _LANES)
            total = np.where(counts, combine(total, values[..., lane, None]), total)
        write(batch, total.reshape(len(total), -1))

    return act


def _match_any(instruction: Instruction) -> Act:
    members, value = _members(instruction), instruction.source(instruction.operands[1], instruction.type)
    write = instruction.destination(instruction.operands[0])

    def match(batch: Batch) -> None:
        values = batch.by_warp(value(batch))
        alike = np.packbits(values[..., None] == values[..., None, :], axis=3, bitorder="little")
        write(batch, alike.view(np.uint32).reshape(len(values), -1) & members(batch))

    return match


def _elect(instruction: Instruction) -> Act:
    members, (write_lane, write_elected) = _members(instruction), instruction.destinations(instruction.operands[0])

    def elect(batch: Batch) -> None:
        mask = members(batch)
        leader = np.log2(np.maximum(mask & -mask, 1)).astype(np.uint32)
        write_lane(batch, leader)
        write_elected(batch, batch.special.read("%laneid") == leader)

    return elect


def _active_mask(instruction: Instruction) -> Act:
    write = instruction.destination(instruction.operands[0])
    return lambda batch: write(batch, _ballot(batch, batch.on))


def _synchronise(instruction: Instruction) -> Act:
    members = _members(instruction)

    def act(batch: Batch) -> None:
        members(batch)

    return act


TABLE: dict[str, Callable[[Instruction], Act]] = {
    "shfl.sync": _shuffle,
    "vote.sync": _vote,
    "redux.sync": _reduce,
    "match.any.sync": _match_any,
    "elect.sync": _elect,
    "activemask": _active_mask,
    "bar.warp.sync": _synchronise,
}
