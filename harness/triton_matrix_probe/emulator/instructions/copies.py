"""`cp.async`: copies from global to shared memory that land only when they are waited for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from triton_matrix_probe.emulator import spaces
from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.code import Register
from triton_matrix_probe.emulator.instruction import Act, Instruction, Reader
from triton_matrix_probe.emulator.instructions.barriers import named_mbarriers, per_program
from triton_matrix_probe.emulator.lanes import ALL, NONE, UNITS, Array, both, join
from triton_matrix_probe.emulator.pending import Mbarrier


def _copy(instruction: Instruction) -> Act:
    operands = instruction.operands[:-1] if instruction.take("L2::cache_hint") else instruction.operands
    instruction.ignore("ca", "cg", "L2::", "shared", "shared::cta", "global")
    target, source = instruction.address(operands[0], "shared"), instruction.address(operands[1], "global")
    size = instruction.constant(operands[2])
    wanted = _bytes_wanted(instruction, str(operands[3]) if len(operands) > 3 else str(size), size)

    def copy(batch: Batch) -> None:
        values = _fetch(batch, source(batch), size, wanted(batch))
        offsets = batch.shared.offsets(target(batch), size, batch.on, "store")
        batch.shared.announce_store(offsets, values, batch.on)  # It may land at once, too.
        batch.products.check_copy(offsets, values, batch.on)
        batch.copies.begin(batch.on, partial(batch.shared.store_at, offsets, values))

    return copy


def _bytes_wanted(instruction: Instruction, operand: str, size: int) -> Reader:
    """The operand is that number, or a predicate that says to take none."""
    register = instruction.names.find(operand)
    if isinstance(register, Register) and register.dtype == bool:
        ignores = instruction.source(operand, "pred")
        return lambda batch: ~ignores(batch) * size
    return instruction.source(operand, "u32")


def _fetch(batch: Batch, addresses: Array, size: int, wanted: Array) -> Array:
    """The bytes beyond those wanted are not read, and become zeros."""
    in_full = both(ALL, wanted >= size)
    if in_full is ALL:
        return spaces.load(batch, "global", addresses, size, batch.on)
    whole, some = both(batch.on, in_full), both(batch.on, (wanted > 0) & ~in_full)
    values = np.zeros((1, 1), UNITS[size])
    if whole is not NONE:
        values = np.where(whole, spaces.load(batch, "global", addresses, size, whole), values)
    if some is not NONE:
        masks = [some & (wanted > index) for index in range(size)]
        parts = [spaces.load(batch, "global", addresses + index, 1, on) * on for index, on in enumerate(masks)]
        values = np.where(some, join(np.stack(np.broadcast_arrays(*parts), axis=-1)), values)
    return values


def _commit(instruction: Instruction) -> Act:
    def commit(batch: Batch) -> None:
        batch.copies.commit(batch.on)
        batch.products.groups_of_copies += 1

    return commit


def _wait(instruction: Instruction) -> Act:
    unfinished = instruction.constant(instruction.operands[0]) if instruction.operands else -1
    return lambda batch: batch.copies.wait(batch.on, unfinished)


def _arrive_when_landed(instruction: Instruction) -> Act:
    counts_itself, mbarriers = not instruction.take("noinc"), named_mbarriers(instruction, 0)

    def land(batch: Batch, mbarrier: Mbarrier, on: Array, finish: Callable[[], None]) -> None:
        finish()
        batch.shared.races.synchronise(on)
        mbarrier.update(per_program(batch, 1, on))

    def arrive(batch: Batch) -> None:
        batch.device.changes += 1
        for mbarrier, on in mbarriers(batch):
            if counts_itself:
                mbarrier.update(-per_program(batch, 1, on))
            mbarrier.deferred.append(partial(land, batch, mbarrier, on, batch.copies.waiter_for_all_so_far(on)))

    return arrive


TABLE: dict[str, Callable[[Instruction], Act]] = {
    "cp.async": _copy,
    "cp.async.commit_group": _commit,
    "cp.async.wait_group": _wait,
    "cp.async.wait_all": _wait,
    "cp.async.mbarrier.arrive": _arrive_when_landed,
}
