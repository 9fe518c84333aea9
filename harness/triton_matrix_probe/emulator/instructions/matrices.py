"""A warp's matrix instructions. Sums are taken in float32, where a tensor core keeps a few bits more and truncates."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from triton_matrix_probe.emulator import fragments
from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.datatypes import DTYPES
from triton_matrix_probe.emulator.instruction import Act, Instruction, Reader, listed
from triton_matrix_probe.emulator.lanes import ALL, NONE, WARP, Array, both, spread
from triton_matrix_probe.emulator.numbers import to_numbers
from triton_matrix_probe.emulator.registers import Sum

_FOUR_BITS_IN_A_BYTE = ("f8f6f4", "mxf8f6f4")


def take_shape(instruction: Instruction) -> tuple[int, ...]:
    return tuple(map(int, re.split("[nk]", instruction.take_prefixed("m"))))


def _together(instruction: Instruction) -> None:
    instruction.take("sync")
    instruction.take("aligned")
    instruction.needs_whole_warps = True


def _rows(instruction: Instruction, index: int, count: int) -> Callable[[Batch], tuple[Array, Array]]:
    """The addresses of the rows of 8 by 8 matrices, and the threads that give them."""
    _together(instruction)
    instruction.take_space()
    if take_shape(instruction) != (8, 8) or not instruction.take(f"x{count}") or instruction.types != ["b16"]:
        raise instruction.unknown()
    address = instruction.address(instruction.operands[index], "shared")

    def rows(batch: Batch) -> tuple[Array, Array]:
        batch.require_whole_warps()
        addresses = address(batch)
        on = batch.on if count == 4 else both(batch.on, batch.special.read("%laneid") < 8 * count)
        return spread(addresses, (len(addresses), batch.shape[1])), on

    return rows


def _transposed(tiles: Array) -> Array:
    return np.ascontiguousarray(tiles.view(np.uint16).swapaxes(-1, -2)).view(np.uint32)


def _load_matrices(instruction: Instruction) -> Act:
    writers, transposes = instruction.destinations(instruction.operands[0]), instruction.take("trans")
    rows = _rows(instruction, 1, len(writers))

    def load(batch: Batch) -> None:
        addresses, on = rows(batch)
        loaded = batch.shared.load(addresses, 16, on).reshape(-1, 4, 8)[:, : len(writers)]
        tiles = np.ascontiguousarray(loaded.swapaxes(0, 1))[..., None].view(np.uint32)
        for write, tile in zip(writers, _transposed(tiles) if transposes else tiles):
            write(batch, tile.reshape(batch.shape))

    return load


def _store_matrices(instruction: Instruction) -> Act:
    readers, transposes = instruction.sources(instruction.operands[1], "b32"), instruction.take("trans")
    rows = _rows(instruction, 0, len(readers))

    def store(batch: Batch) -> None:
        addresses, on = rows(batch)
        tiles = np.zeros((batch.shape[0] * batch.shape[1] // WARP, 4, 8, 4), np.uint32)
        for index, read in enumerate(readers):
            tiles[:, index] = spread(read(batch), batch.shape).reshape(-1, 8, 4)
        tiles = _transposed(tiles) if transposes else tiles
        batch.shared.store(addresses, tiles.view(np.complex128).reshape(batch.shape), on)

    return store


def _move_matrix(instruction: Instruction) -> Act:
    _together(instruction)
    instruction.ignore("m8n8", "trans")
    read, write = instruction.source(instruction.operands[1], "b32"), instruction.destination(instruction.operands[0])

    def move(batch: Batch) -> None:
        batch.require_whole_warps()
        tiles = np.ascontiguousarray(spread(read(batch), batch.shape)).reshape(-1, 8, 4)
        write(batch, _transposed(tiles).reshape(batch.shape))

    return move


def _operand(instruction: Instruction, index: int, type: str, tiles_high: int, kind: str) -> Reader:
    """A or B as (warps, rows, k)."""
    readers = instruction.sources(instruction.operands[index], "b64" if type == "f64" else "b32")
    if type == "e2m1" and kind in _FOUR_BITS_IN_A_BYTE:
        return lambda batch: fragments.matrix([read(batch) >> 2 for read in readers], batch.shape, type, tiles_high)
    packed = "e2m1x2" if type == "e2m1" else type
    return lambda batch: fragments.matrix([read(batch) for read in readers], batch.shape, packed, tiles_high)


def _scaled(instruction: Instruction, operand: Reader, index: int, count: int, tiles_high: int) -> Reader:
    """Each row has `count` factors, in bytes of one thread of the four that hold the row."""
    data, type = instruction.source(instruction.operands[index], "b32"), instruction.type
    first_byte, selector = map(instruction.constant, listed(instruction.operands[index + 1]))

    def scaled(batch: Batch) -> Array:
        quads = np.ascontiguousarray(spread(data(batch), batch.shape)).view(np.uint8).reshape(-1, 8, 4, 4)
        codes = quads[:, :, selector * tiles_high :, first_byte : first_byte + count][:, :, :tiles_high]
        factors = to_numbers(codes.swapaxes(1, 2).reshape(len(quads), -1, count), type)
        numbers = operand(batch).astype(np.float64)
        return numbers * factors.repeat(numbers.shape[2] // count, axis=2)

    return scaled


def accumulator(instruction: Instruction, addend_index: int, type: str) -> Callable[[Batch, Array, Array], None]:
    """Makes the first operand a product of (warps, rows, columns) plus the addend, in the threads that keep that."""
    result, addend = instruction.operands[0], instruction.operands[addend_index]
    readers, writers = instruction.sources(addend, "b64" if type == "f64" else "b32"), instruction.destinations(result)
    addend_slots, result_slots = instruction.slots(addend), instruction.slots(result)
    saturates = bool(instruction.take("satfinite"))

    def addend_for(batch: Batch, product: Array, keeps: Array) -> Array:
        held = batch.registers.held(addend_slots) if addend_slots and keeps is ALL else None
        if held is not None and held.shape == product.shape:
            return held
        registers = [] if keeps is NONE else [read(batch) for read in readers]
        if all(register.size == 1 and not register.item() for register in registers):
            return np.zeros(1, f"u{DTYPES[type].itemsize}")
        kept = registers if keeps is ALL else [register * keeps for register in registers]
        return fragments.sum_in_registers(kept, batch.shape, *product.shape[1:])

    def accumulate(batch: Batch, product: Array, keeps: Array) -> None:
        total = fragments.add(product, addend_for(batch, product, keeps), type, saturates)
        if result_slots and batch.writing is ALL:
            batch.registers.hold(Sum(total, result_slots, batch.shape))
            return
        for write, register in zip(writers, fragments.registers_of_sum(total, batch.shape)):
            write(batch, register)

    return accumulate


def _multiply(instruction: Instruction) -> Act:
    _together(instruction)
    (rows, columns, depth), kind = take_shape(instruction), instruction.take_prefixed("kind::")
    result, left_type, right_type, addend = instruction.types[:4]
    usual_layouts = instruction.take("row") and instruction.take("col")
    if not usual_layouts or result != addend or (rows, depth, left_type) == (8, 4, "f16"):
        raise instruction.unknown()
    left = _operand(instruction, 1, left_type, rows // 8, kind)
    right = _operand(instruction, 2, right_type, columns // 8, kind)
    if instruction.take("block_scale"):
        count = int(instruction.take_prefixed("scale_vec::")[:1] or depth // 32)
        left, right = _scaled(instruction, left, 4, count, rows // 8), _scaled(instruction, right, 6, count, 1)
    accumulate, dtype = accumulator(instruction, 3, result), np.float64 if result == "f64" else np.float32

    def multiply(batch: Batch) -> None:
        batch.require_whole_warps()
        accumulate(batch, (left(batch) @ right(batch).swapaxes(1, 2)).astype(dtype, copy=False), ALL)

    return multiply


TABLE: dict[str, Callable[[Instruction], Act]] = {
    "ldmatrix": _load_matrices,
    "stmatrix": _store_matrices,
    "movmatrix": _move_matrix,
    "mma": _multiply,
}
