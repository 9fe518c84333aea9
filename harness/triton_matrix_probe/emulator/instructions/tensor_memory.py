"""`tcgen05`: Blackwell's tensor memory, and dense products within one program. No GPU has checked this family.

A product is computed only when a thread waits for the mbarrier of its commit.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from triton_matrix_probe.emulator import fragments, shared_matrices
from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.errors import CannotEmulate, OutOfBounds
from triton_matrix_probe.emulator.instruction import Act, Instruction, Reader, listed
from triton_matrix_probe.emulator.instructions.barriers import named_mbarriers, per_program
from triton_matrix_probe.emulator.instructions.moves import nothing
from triton_matrix_probe.emulator.lanes import ALL, WARP, Array, garbage, spread, uniform, unsigned
from triton_matrix_probe.emulator.numbers import from_numbers, to_numbers
from triton_matrix_probe.emulator.pending import Groups, Mbarrier
from triton_matrix_probe.emulator.shared_matrices import PIECE
from triton_matrix_probe.emulator.syntax import Address

_LANES, _COLUMNS = 128, 512
_COLUMNS_OF_OPERAND = 8

# For each shape, the lane and column of a thread's register, from an address.
_SHAPES: dict[str, Callable[[Array, Array], tuple[Array, Array]]] = {
    "32x32b": lambda thread, register: (thread, register),
    "16x32bx2": lambda thread, register: (thread % 16, register),
    "16x64b": lambda thread, register: (thread // 4 + thread % 2 * 8, thread // 2 % 2 + register * 2),
    "16x128b": lambda thread, register: (thread // 4 + register % 2 * 8, thread % 4 + register // 2 * 4),
    "16x256b": lambda thread, register: (
        thread // 4 + register // 2 % 2 * 8,
        thread % 4 * 2 + register % 2 + register // 4 * 8,
    ),
}
# By the fields of the instruction descriptor, and the highest three bits of a matrix descriptor.
_OPERAND_TYPES = {
    "f16": {0: "f16", 1: "bf16"},
    "tf32": {2: "tf32"},
    "f8f6f4": {0: "e4m3", 1: "e5m2"},
    "i8": {0: "u8", 1: "s8"},
}
_RESULT_TYPES = ("f16", "f32", "s32")
_SPANS = {0: 16, 2: 128, 4: 64, 6: 32}
_SPARSE_OR_SATURATING = 0b1100


class _TensorMemory:
    def __init__(self, programs: int) -> None:
        self.cells = np.full((programs, _LANES, _COLUMNS), garbage(np.uint32).item(), np.uint32)
        self.allocated = np.zeros((programs, 1), np.uint32)
        self.products = Groups()


def _memory(batch: Batch) -> _TensorMemory:
    if _TensorMemory not in batch.kept:
        batch.kept[_TensorMemory] = _TensorMemory(batch.shape[0])
    memory: _TensorMemory = batch.kept[_TensorMemory]
    return memory


def _allocate(instruction: Instruction) -> Act:
    instruction.ignore("cta_group::1", "sync", "aligned", "shared::cta")
    address = instruction.address(instruction.operands[0], "shared")
    columns = uniform(instruction.constant(instruction.operands[1]), np.uint32)

    def allocate(batch: Batch) -> None:
        memory = _memory(batch)
        batch.shared.store(address(batch), memory.allocated, batch.on)
        memory.allocated = memory.allocated + columns * batch.on.any(axis=1, keepdims=True)
        if memory.allocated.max() > _COLUMNS:
            raise CannotEmulate("the emulator lacks the reuse of tensor memory that was freed")

    return allocate


def _cells(instruction: Instruction, address: Reader, count: int, half_offset: int) -> Callable[[Batch], list[Array]]:
    """Flat indices, as (programs, threads, registers): of each register, or of its two halves if they are packed."""
    instruction.ignore("sync", "aligned")
    instruction.take_prefixed("x")  # The number of registers says the same.
    place, halves = _SHAPES[instruction.take(*_SHAPES)], 2 if instruction.take("pack::16b", "unpack::16b") else 1

    def cells(batch: Batch) -> list[Array]:
        thread = np.arange(batch.shape[1])[None, :, None] % WARP
        lanes, columns = place(thread, np.arange(count))
        start = address(batch).astype(np.int64)[..., None]
        lanes = ((start >> 16) + lanes) * batch.on[..., None]
        columns = ((start & 0xFFFF) + columns * halves + thread // 16 * half_offset) * batch.on[..., None]
        if lanes.max() >= _LANES or columns.max() + halves > _COLUMNS:
            raise OutOfBounds("illegal memory access: outside tensor memory")
        first = (np.arange(batch.shape[0])[:, None, None] * _LANES + lanes) * _COLUMNS + columns
        return [first + half for half in range(halves)]

    return cells


def _load(instruction: Instruction) -> Act:
    target, source, *offset = instruction.operands
    writers, half_offset = instruction.destinations(target), instruction.constant(offset[0]) if offset else 0
    cells = _cells(instruction, instruction.address(source, "shared"), len(writers), half_offset)

    def load(batch: Batch) -> None:
        parts = [_memory(batch).cells.take(indices) for indices in cells(batch)]
        values = parts[0] if len(parts) == 1 else (parts[0] & 0xFFFF) | (parts[1] << 16)
        for index, write in enumerate(writers):
            write(batch, values[..., index])

    return load


def _store(instruction: Instruction) -> Act:
    target, *offset, source = instruction.operands
    readers, half_offset = instruction.sources(source, "b32"), instruction.constant(offset[0]) if offset else 0
    cells = _cells(instruction, instruction.address(target, "shared"), len(listed(source)), half_offset)

    def store(batch: Batch) -> None:
        on, places = spread(batch.on, batch.shape), cells(batch)
        values = np.stack([spread(read(batch), batch.shape)[on] for read in readers], axis=-1)
        for indices, part in zip(places, [values] if len(places) == 1 else [values & 0xFFFF, values >> 16]):
            _memory(batch).cells.put(indices[on], part)

    return store


def _multiply(instruction: Instruction) -> Act:
    instruction.ignore("cta_group::1")
    types = _OPERAND_TYPES[instruction.take_prefixed("kind::")]
    result, left, right, descriptor, keeps = instruction.operands
    left_is_in_tensor_memory = isinstance(left, Address)
    readers = [
        instruction.address(result, "shared"),
        instruction.address(left, "shared") if left_is_in_tensor_memory else instruction.source(left, "b64"),
        instruction.source(right, "b64"),
        instruction.source(descriptor, "b32"),
        instruction.source(keeps, "pred"),
    ]

    def land(batch: Batch, operands: list[Array], due: Array) -> None:
        for program, thread in np.argwhere(spread(due, batch.shape)).tolist():
            d, a, b, fields, kept = (spread(each, batch.shape)[program, thread].item() for each in operands)
            if fields & _SPARSE_OR_SATURATING:
                raise instruction.unknown()
            rows, columns = ((fields >> 24) & 31) << 4, ((fields >> 17) & 63) << 3
            left_type, right_type = types[(fields >> 7) & 7], types[(fields >> 10) & 7]
            cells = _memory(batch).cells[program]
            if left_is_in_tensor_memory:
                first = fragments.elements(cells[_block(a, rows, _COLUMNS_OF_OPERAND)], left_type)
            else:
                first = _in_shared_memory(batch, program, a, rows, left_type, bool((fields >> 15) & 1))
            second = _in_shared_memory(batch, program, b, columns, right_type, bool((fields >> 16) & 1))
            product = (-first if ((fields >> 13) ^ (fields >> 14)) & 1 else first) @ second.T
            block = _block(d, rows, columns)
            cells[block] = _sum(product, cells[block] * kept, _RESULT_TYPES[(fields >> 4) & 3])

    def multiply(batch: Batch) -> None:
        _memory(batch).products.begin(batch.on, partial(land, batch, [read(batch) for read in readers]))

    return multiply


def _block(address: int, rows: int, columns: int) -> tuple[Array, slice]:
    """A matrix of 64 rows has half of the lanes of each quarter."""
    row, per_quarter = np.arange(rows), rows // 4
    first = address & 0xFFFF
    return (address >> 16) + row // per_quarter * WARP + row % per_quarter, slice(first, first + columns)


def _in_shared_memory(batch: Batch, program: int, descriptor: int, rows: int, type: str, transposed: bool) -> Array:
    addresses = shared_matrices.piece_addresses(descriptor, _SPANS[descriptor >> 61], rows, type, transposed)
    pieces = batch.shared.peek(batch.shared.offsets(addresses[None], PIECE, ALL, "load"), PIECE, program)
    return shared_matrices.matrices(pieces, rows, type, transposed)[0]


def _sum(product: Array, cells: Array, type: str) -> Array:
    if type == "f16":
        return from_numbers(product + to_numbers(cells.astype(np.uint16), type), type)
    return unsigned(
        product + cells.view(np.float32) if type == "f32" else product.astype(np.int32) + cells.view(np.int32)
    )


def _commit(instruction: Instruction) -> Act:
    instruction.ignore("cta_group::1", "mbarrier::arrive::one")
    mbarriers = named_mbarriers(instruction, 0)

    def land(batch: Batch, mbarrier: Mbarrier, on: Array, finish: Callable[[], None]) -> None:
        finish()
        mbarrier.update(per_program(batch, 1, on))

    def commit(batch: Batch) -> None:
        batch.device.changes += 1
        for mbarrier, on in mbarriers(batch):
            mbarrier.deferred.append(
                partial(land, batch, mbarrier, on, _memory(batch).products.waiter_for_all_so_far(on))
            )

    return commit


TABLE: dict[str, Callable[[Instruction], Act]] = {
    "tcgen05.alloc": _allocate,
    "tcgen05.ld": _load,
    "tcgen05.st": _store,
    "tcgen05.mma": _multiply,
    "tcgen05.commit": _commit,
    "tcgen05.dealloc": nothing,
    "tcgen05.relinquish_alloc_permit": nothing,
    "tcgen05.wait::ld": nothing,
    "tcgen05.wait::st": nothing,
    "tcgen05.fence::before_thread_sync": nothing,
    "tcgen05.fence::after_thread_sync": nothing,
}
