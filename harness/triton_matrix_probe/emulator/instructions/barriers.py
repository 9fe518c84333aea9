"""Barriers of a program and of a cluster, mbarriers, and fences."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.errors import CannotEmulate
from triton_matrix_probe.emulator.instruction import Act, Instruction
from triton_matrix_probe.emulator.instructions.moves import ORDERINGS, nothing
from triton_matrix_probe.emulator.lanes import NONE, Array, distinct, spread
from triton_matrix_probe.emulator.pending import Mbarrier
from triton_matrix_probe.emulator.private_memory import RANK_SHIFT

_OF_CLUSTER = -1  # the name of its barrier; a program's own are 0 to 15


def _barrier(instruction: Instruction) -> Act:
    instruction.ignore("cta", "aligned")
    then = instruction.hand_over() if instruction.take("sync", "arrive") == "sync" else None
    name, *count = (instruction.source(operand, "u32") for operand in instruction.operands)

    def arrive(batch: Batch) -> None:
        for chosen, on in distinct(name(batch), batch.on):
            batch.threads.arrive(chosen, distinct(count[0](batch), on)[0][0] if count else None, on, then)

    return arrive


def _arrive_in_cluster(instruction: Instruction) -> Act:
    instruction.ignore(*ORDERINGS, "aligned")
    return lambda batch: batch.threads.arrive(_OF_CLUSTER, None, batch.on, None, batch.cluster_size)


def _wait_in_cluster(instruction: Instruction) -> Act:
    instruction.ignore(*ORDERINGS, "aligned")
    then = instruction.hand_over()
    return lambda batch: batch.threads.wait(_OF_CLUSTER, batch.on, then)


def mbarrier_at(batch: Batch, address: int) -> Mbarrier:
    if address >> RANK_SHIFT:
        raise CannotEmulate("the emulator lacks the use of another program's mbarrier")
    if address not in batch.mbarriers:
        raise CannotEmulate("an mbarrier is used before it is initialised")
    return batch.mbarriers[address]


def per_program(batch: Batch, amounts: Array, on: Array) -> Array:
    return spread(amounts * on, batch.shape).sum(axis=1, keepdims=True, dtype=np.int64)


def named_mbarriers(instruction: Instruction, index: int) -> Callable[[Batch], Iterator[tuple[Mbarrier, Array]]]:
    """Each mbarrier that an operand names, with the threads that name it."""
    instruction.ignore(*ORDERINGS)
    instruction.take_space()
    address = instruction.address(instruction.operands[index], "shared")
    return lambda batch: ((mbarrier_at(batch, each), on) for each, on in distinct(address(batch), batch.on))


def _initialise(instruction: Instruction) -> Act:
    instruction.take_space()
    address = instruction.address(instruction.operands[0], "shared")
    count = instruction.source(instruction.operands[1], "u32")

    def initialise(batch: Batch) -> None:
        batch.shared.offsets(address(batch), 8, batch.on, "store")
        for each, on in distinct(address(batch), batch.on):
            counts = (count(batch) * on).max(axis=1, keepdims=True)
            batch.mbarriers.setdefault(each, Mbarrier(batch.shape[0])).initialise(counts, counts > 0)

    return initialise


def _arrive(instruction: Instruction) -> Act:
    expects = instruction.take("expect_tx")
    instruction.take("noComplete")
    mbarriers, write = named_mbarriers(instruction, 1), instruction.destination(instruction.operands[0])
    amount = instruction.source(instruction.operands[2] if len(instruction.operands) > 2 else "1", "u32")

    def arrive(batch: Batch) -> None:
        batch.shared.races.synchronise(batch.on)
        batch.device.changes += 1
        state = np.zeros((1, 1), np.int64)
        for mbarrier, on in mbarriers(batch):
            state = np.where(on, mbarrier.phase, state)
            total = per_program(batch, amount(batch), on)
            if expects:
                mbarrier.update(per_program(batch, 1, on), total)
            else:
                mbarrier.update(total)
            if (mbarrier.missing < 0).any():
                raise CannotEmulate("more threads arrive at an mbarrier than it expects")
        write(batch, state)

    return arrive


def _count_bytes(sign: int, instruction: Instruction) -> Act:
    mbarriers, amount = named_mbarriers(instruction, 0), instruction.source(instruction.operands[1], "u32")

    def count(batch: Batch) -> None:
        batch.device.changes += 1
        for mbarrier, on in mbarriers(batch):
            mbarrier.update(0, sign * per_program(batch, amount(batch), on))

    return count


def _test(instruction: Instruction) -> Act:
    """The state that an arrival returns is the number of its phase, so its lowest bit is a parity too."""
    instruction.take("parity")
    mbarriers, phase = named_mbarriers(instruction, 1), instruction.source(instruction.operands[2], "u32")
    write = instruction.destination(instruction.operands[0])

    def test(batch: Batch) -> None:
        failed = NONE
        for mbarrier, on in mbarriers(batch):
            while mbarrier.deferred and (on & ((mbarrier.phase ^ phase(batch)) & 1 == 0)).any():
                mbarrier.deferred.pop(0)()
                batch.device.changes += 1
            failed = failed | (on & ((mbarrier.phase ^ phase(batch)) & 1 == 0))
        batch.polled |= bool(failed.any())
        write(batch, ~failed)

    return test


TABLE: dict[str, Callable[[Instruction], Act]] = {
    "bar": _barrier,
    "barrier": _barrier,
    "barrier.cluster.arrive": _arrive_in_cluster,
    "barrier.cluster.wait": _wait_in_cluster,
    "mbarrier.init": _initialise,
    "mbarrier.inval": nothing,
    "mbarrier.arrive": _arrive,
    "mbarrier.expect_tx": partial(_count_bytes, 1),
    "mbarrier.complete_tx": partial(_count_bytes, -1),
    "mbarrier.test_wait": _test,
    "mbarrier.try_wait": _test,
    "fence": nothing,
    "membar": nothing,
}
