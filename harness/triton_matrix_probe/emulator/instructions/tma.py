"""The tensor memory accelerator: bulk copies of a box of a tensor, and the making of its descriptors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from triton_matrix_probe.emulator import spaces, tensor_maps
from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.datatypes import DTYPES
from triton_matrix_probe.emulator.errors import DeviceFault
from triton_matrix_probe.emulator.instruction import Act, Instruction, Reader
from triton_matrix_probe.emulator.instructions.atomics import ON_INTEGERS, update_for
from triton_matrix_probe.emulator.instructions.barriers import mbarrier_at
from triton_matrix_probe.emulator.instructions.moves import nothing, place
from triton_matrix_probe.emulator.lanes import ALL, NONE, UNITS, Array, both, spread, uniform, unsigned
from triton_matrix_probe.emulator.pending import Mbarrier
from triton_matrix_probe.emulator.syntax import Address, Operand
from triton_matrix_probe.emulator.tensor_maps import TensorMap

_NAN_FILL = 0x7FF7_7FF7_7FF7_7FF7
# For these versions of PTX, `ptxas` takes a stride in units of 16 bytes, whatever the ISA says. Triton counts on it.
_WITH_COARSE_STRIDES = ((8, 3), (8, 4), (8, 5))
_WORDS = np.arange(0, tensor_maps.SIZE, 8, dtype=np.uint64)[None]


class _Box(NamedTuple):
    """One thread's copy."""

    program: int
    thread: int
    tensor: TensorMap
    addresses: Array
    inside: Array
    offsets: Array  # in shared memory


def _boxes(instruction: Instruction, tensor: Operand, shared: Operand) -> Callable[[Batch], Iterator[_Box]]:
    instruction.ignore("1d", "2d", "3d", "4d", "5d", "L2::cache_hint", "shared::", "global", "cta_group::1")
    instruction.take("tile")
    if not isinstance(tensor, Address):
        raise instruction.unknown()
    readers = [instruction.address(tensor, "generic"), instruction.address(shared, "shared")]
    readers += instruction.sources(tensor.coordinates, "s32")

    def boxes(batch: Batch) -> Iterator[_Box]:
        on = spread(batch.on, batch.shape)
        columns = [spread(read(batch), batch.shape)[on].tolist() for read in readers]
        for (program, thread), descriptor, start, *corner in zip(np.argwhere(on).tolist(), *columns):
            tensor = _read_descriptor(batch, descriptor)
            if start % 128 or tensor.address % 16 or corner[0] * tensor.element_size % 16:
                raise DeviceFault("misaligned address: a box of a TMA copy")
            offsets = batch.shared.offsets(tensor.shared_addresses(start), tensor.element_size, ALL, "store")
            addresses, inside = tensor.global_addresses(corner)
            yield _Box(program, thread, tensor, addresses, both(ALL, inside), offsets)

    return boxes


def _read_descriptor(batch: Batch, address: int) -> TensorMap:
    data = spaces.load(batch, "global", _WORDS + np.uint64(address), 8, ALL).tobytes()
    if data not in batch.kept:
        batch.kept[data] = tensor_maps.made_by_kernel(data) or batch.device.launch.read_tensor_map(data)
    tensor: TensorMap = batch.kept[data]
    tensor.check()
    return tensor


def _copy(instruction: Instruction) -> Act:
    return _load(instruction) if instruction.take("mbarrier::complete_tx::bytes") else _store(instruction)


def _load(instruction: Instruction) -> Act:
    boxes = _boxes(instruction, instruction.operands[1], instruction.operands[0])
    mbarrier_address = instruction.address(instruction.operands[2], "shared")

    def land(batch: Batch, box: _Box, values: Array, mbarrier: Mbarrier) -> None:
        batch.shared.poke(box.offsets, values, ALL, box.program)
        mbarrier.update(0, -values.nbytes * (np.arange(batch.shape[0]) == box.program)[:, None])

    def load(batch: Batch) -> None:
        batch.device.changes += 1
        addresses = spread(mbarrier_address(batch), batch.shape)
        for box in boxes(batch):
            size = box.tensor.element_size
            values = spread(uniform(_NAN_FILL * box.tensor.fills_with_nan, UNITS[size]), box.addresses.shape)
            if box.inside is not NONE:
                values = np.where(box.inside, batch.device.memory.load(box.addresses, size, box.inside), values)
            batch.products.check_copy(box.offsets, values, ALL, box.program)
            mbarrier = mbarrier_at(batch, int(addresses[box.program, box.thread]))
            mbarrier.deferred.append(partial(land, batch, box, values, mbarrier))
        batch.products.groups_of_copies += 1

    return load


def _store(instruction: Instruction) -> Act:
    operation, _ = instruction.take(*ON_INTEGERS), instruction.take("bulk_group")
    boxes = _boxes(instruction, instruction.operands[0], instruction.operands[1])

    def land(batch: Batch, begun: list[_Box], due: Array) -> None:
        for box in begun:
            if box.inside is NONE or not spread(due, batch.shape)[box.program, box.thread]:
                continue
            size, type = box.tensor.element_size, box.tensor.element.removesuffix(".ftz")
            values = batch.shared.peek(box.offsets, size, box.program)
            if operation:
                old = batch.device.memory.load(box.addresses, size, box.inside)
                update = update_for(operation, type, flushes=type != box.tensor.element)
                values = unsigned(update(old.view(DTYPES[type]), values.view(DTYPES[type])))
            spaces.store(batch, "global", box.addresses, values, box.inside)

    def store(batch: Batch) -> None:
        batch.bulk_copies.begin(batch.on, partial(land, batch, list(boxes(batch))))

    return store


def _wait(instruction: Instruction) -> Act:
    instruction.take("read")
    unfinished = instruction.constant(instruction.operands[0])
    return lambda batch: batch.bulk_copies.wait(batch.on, unfinished)


def _replace_field(instruction: Instruction) -> Act:
    instruction.ignore("tile", "b1024")
    field = instruction.take(*tensor_maps.FIELDS)
    offset, size = tensor_maps.FIELDS[field]
    location, *index, given = instruction.operands
    space, address = place(instruction, location)
    offset += size * instruction.constant(index[0]) if index else 0
    value: Reader = instruction.source(given, f"u{8 * size}")
    mark = np.frombuffer(tensor_maps.MARK, np.uint64)[None]

    def replace(batch: Batch) -> None:
        unit = 16 if field == "global_stride" and batch.device.kernel.version in _WITH_COARSE_STRIDES else 1
        spaces.store(batch, space, address(batch) + offset, value(batch) * unit, batch.on)
        spaces.store(batch, space, address(batch) + tensor_maps.MARK_OFFSET, mark, batch.on)

    return replace


def _publish_descriptor(instruction: Instruction) -> Act:
    instruction.modifiers.clear()
    target = instruction.address(instruction.operands[0], "global")
    source = instruction.address(instruction.operands[1], "shared")

    def publish(batch: Batch) -> None:
        for offset in range(0, tensor_maps.SIZE, 16):
            values = batch.shared.load(source(batch) + offset, 16, batch.on)
            spaces.store(batch, "global", target(batch) + offset, values, batch.on)

    return publish


TABLE: dict[str, Callable[[Instruction], Act]] = {
    "cp.async.bulk.tensor": _copy,
    "cp.reduce.async.bulk.tensor": _store,
    "cp.async.bulk.prefetch": nothing,
    "cp.async.bulk.commit_group": lambda instruction: lambda batch: batch.bulk_copies.commit(batch.on),
    "cp.async.bulk.wait_group": _wait,
    "tensormap.replace": _replace_field,
    "tensormap.cp_fenceproxy": _publish_descriptor,
}
