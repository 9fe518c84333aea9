"""`wgmma`: products that four warps compute together, asynchronously.

The result is written at once, since compilers copy its registers before the wait and leave it to `ptxas` to undo that.
The operands in shared memory must then stay as they are until the wait.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from triton_matrix_probe.emulator import fragments, shared_matrices
from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.instruction import Act, Instruction, Reader
from triton_matrix_probe.emulator.instructions.matrices import accumulator, take_shape
from triton_matrix_probe.emulator.instructions.moves import nothing
from triton_matrix_probe.emulator.lanes import ALL, WARPGROUP, Array, both, spread
from triton_matrix_probe.emulator.shared_matrices import PIECE

_ROWS = 64
_SPANS = (16, 128, 64, 32)  # by a descriptor's highest two bits


def _by_group(batch: Batch, values: Array) -> Array:
    """What the first thread of each warpgroup holds."""
    return spread(values, (len(values), batch.shape[1]))[:, ::WARPGROUP]


def _in_shared_memory(instruction: Instruction, index: int, rows: int, type: str, transposed: bool) -> Reader:
    descriptor = instruction.source(instruction.operands[index], "b64")

    def addresses_for(value: int) -> Array:
        return shared_matrices.piece_addresses(value, _SPANS[value >> 62], rows, type, transposed)

    def read(batch: Batch) -> Array:
        descriptors = _by_group(batch, descriptor(batch))
        if batch.on is not ALL:
            descriptors, on = np.broadcast_arrays(descriptors, _by_group(batch, batch.on))
            descriptors = np.where(on, descriptors, descriptors[on][0])
        if len(descriptors) > 1 and (descriptors == descriptors[0]).all():
            descriptors = descriptors[:1]
        key = descriptors.tobytes(), rows, type, transposed
        if key not in batch.shared.derived:
            addresses = np.concatenate([addresses_for(value) for value in descriptors.ravel().tolist()])
            offsets = batch.shared.offsets(addresses.reshape(len(descriptors), -1), PIECE, ALL, "load")
            pieces = batch.shared.peek(offsets, PIECE)
            by_group = pieces.reshape(batch.shape[0] * descriptors.shape[1], -1)
            batch.shared.derived[key] = offsets, pieces, shared_matrices.matrices(by_group, rows, type, transposed)
        offsets, pieces, matrices = batch.shared.derived[key]
        batch.products.begin(batch.on, offsets, pieces)
        return matrices

    return read


def _in_registers(instruction: Instruction, type: str) -> Reader:
    readers = instruction.sources(instruction.operands[1], "b32")

    def read(batch: Batch) -> Array:
        matrix = fragments.matrix([reader(batch) for reader in readers], batch.shape, type, 2)
        return matrix.reshape(-1, _ROWS, matrix.shape[2])

    return read


def _multiply(instruction: Instruction) -> Act:
    instruction.ignore("sync", "aligned")
    instruction.needs_whole_warps = True
    _, columns, _ = take_shape(instruction)
    result, left_type, right_type = instruction.types
    keeps = instruction.source(instruction.operands[3], "pred")
    options = [instruction.constant(operand) for operand in instruction.operands[4:]]
    negates, transposes = options[:2].count(-1) == 1, [bool(option) for option in options[2:]] or [False]
    if isinstance(instruction.operands[1], list):
        left = _in_registers(instruction, left_type)
    else:
        left = _in_shared_memory(instruction, 1, _ROWS, left_type, transposes[0])
    right = _in_shared_memory(instruction, 2, columns, right_type, transposes[-1])
    accumulate = accumulator(instruction, 0, result)

    def multiply(batch: Batch) -> None:
        batch.require_whole_warps()
        product = (left(batch) @ right(batch).swapaxes(1, 2)).reshape(-1, 16, columns)
        accumulate(batch, 0 - product if negates else product, both(ALL, keeps(batch)))

    return multiply


def _commit(instruction: Instruction) -> Act:
    instruction.ignore("sync", "aligned")
    return lambda batch: batch.products.commit(batch.on)


def _wait(instruction: Instruction) -> Act:
    instruction.ignore("sync", "aligned")
    unfinished = instruction.constant(instruction.operands[0])
    return lambda batch: batch.products.wait(batch.on, unfinished)


TABLE: dict[str, Callable[[Instruction], Act]] = {
    "wgmma.mma_async": _multiply,
    "wgmma.fence": nothing,
    "wgmma.commit_group": _commit,
    "wgmma.wait_group": _wait,
}
