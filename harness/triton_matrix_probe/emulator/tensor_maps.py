"""TMA descriptors, and where the elements of a box are in global and in shared memory."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triton_matrix_probe.emulator.datatypes import DTYPES
from triton_matrix_probe.emulator.errors import CannotEmulate
from triton_matrix_probe.emulator.lanes import Array

SIZE = 128

# In the order of `tensormap.replace`. The driver numbers them differently.
ELEMENTS = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32.ftz", "f64", "bf16", "tf32", "tf32.ftz")

# A GPU's layout is secret, so a descriptor that a kernel makes has this one: each field's offset and size.
FIELDS = {
    "global_address": (0, 8),
    "global_stride": (8, 8),
    "global_dim": (40, 4),
    "box_dim": (60, 4),
    "element_stride": (80, 4),
    "rank": (100, 1),
    "elemtype": (101, 1),
    "interleave_layout": (102, 1),
    "swizzle_mode": (103, 1),
    "fill_mode": (104, 1),
}
_LAYOUT = struct.Struct("<Q4Q5I5I5I5B")
MARK, MARK_OFFSET = b"replaced", 120


@dataclass(frozen=True)
class TensorMap:
    """Dimensions are innermost first."""

    address: int
    element: str  # one of `ELEMENTS`
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, for all dimensions but the first
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: int = 0
    swizzle: int = 0  # none, or 1 to 3 for 32 to 128 bytes
    fills_with_nan: bool = False

    @property
    def element_size(self) -> int:
        return int(DTYPES[self.element.removesuffix(".ftz")].itemsize)

    def check(self) -> None:
        unusual = self.interleave or set(self.element_strides) != {1} or self.element.startswith("tf32")
        row = self.box[0] * self.element_size
        if unusual or self.swizzle > 3 or (self.swizzle and row != 16 << self.swizzle and len(self.box) > 1):
            raise CannotEmulate(f"the emulator lacks TMA with {self}")
        if any(stride % 16 and extent > 1 for stride, extent in zip(self.strides, self.shape[1:])):
            raise CannotEmulate("a TMA descriptor has a stride that is no multiple of 16 bytes, which is undefined")

    def global_addresses(self, corner: Sequence[int]) -> tuple[Array, Array]:
        """For the box at `corner`, as one row: the address of each element, and whether it is in the tensor."""
        addresses, inside = np.array([self.address], np.int64), np.array([True])
        for start, length, extent, stride in zip(corner, self.box, self.shape, (self.element_size, *self.strides)):
            indices = np.arange(start, start + length)[:, None]
            addresses = (indices * stride + addresses).ravel()
            inside = ((indices >= 0) & (indices < extent) & inside).ravel()
        return addresses.view(np.uint64)[None], inside[None]

    def shared_addresses(self, start: int) -> Array:
        return _box_addresses(start, math.prod(self.box), self.element_size, 16 << self.swizzle)


def swizzled(addresses: Array, span: int) -> Array:
    """Each 16 bytes trade places within their `span`, by the number of their line of 128."""
    return addresses ^ (((addresses >> 7) & (span // 16 - 1)) << 4)


@functools.lru_cache(256)
def _box_addresses(start: int, count: int, size: int, span: int) -> Array:
    return swizzled(start + size * np.arange(count), span)[None]


def made_by_kernel(data: bytes) -> TensorMap | None:
    if data[MARK_OFFSET:] != MARK:
        return None
    address, *numbers, last_axis, element, interleave, swizzle, fill = _LAYOUT.unpack_from(data)
    if element >= len(ELEMENTS):
        raise CannotEmulate(f"the emulator lacks TMA with elements of type {element}")
    shape, box, element_strides = (tuple(numbers[first : first + last_axis + 1]) for first in (4, 9, 14))
    strides = tuple(numbers[:last_axis])
    return TensorMap(address, ELEMENTS[element], shape, strides, box, element_strides, interleave, swizzle, bool(fill))
