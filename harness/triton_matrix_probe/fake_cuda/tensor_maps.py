"""TMA descriptors: what CUDA's driver accepts, and the 128 bytes that the virtual GPU keeps one in."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass

# By `CUtensorMapDataType`.
ELEMENT_BITS = (8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 8, 8)
_FLOAT_TYPES = range(6, 13)
_PAIRED_TYPE = 13
_PADDED_TYPES = (14, 15)
# By `CUtensorMapSwizzle`.
SWIZZLE_BYTES = (0, 32, 64, 128, 128, 128, 128)

MOST_DIMENSIONS = 5
_LARGEST_BOX = 256
_MOST_PIXELS = 1024
# The second word stays empty, since Triton edits it as if it were NVIDIA's.
_LAYOUT = struct.Struct("<Q8x5Q4Q5H5B6B3h3h7x")


@dataclass(frozen=True)
class TensorMap:
    """The arguments of `cuTensorMapEncodeTiled`, or of `cuTensorMapEncodeIm2col`. The innermost dimension is first."""

    address: int
    data_type: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, of all dimensions but the innermost
    box: tuple[int, ...]  # for im2col, the channels of a pixel and the pixels of a column
    element_strides: tuple[int, ...]
    interleave: int = 0
    swizzle: int = 0
    fills_with_nan: bool = False
    lower_corner: tuple[int, ...] = ()  # only for im2col
    upper_corner: tuple[int, ...] = ()


def to_bytes(fields: TensorMap) -> bytes:
    def padded(numbers: tuple[int, ...], length: int) -> tuple[int, ...]:
        return numbers + (0,) * (length - len(numbers))

    return _LAYOUT.pack(
        fields.address,
        *padded(fields.sizes, 5),
        *padded(fields.strides, 4),
        *padded(fields.box, 5),
        *padded(fields.element_strides, 5),
        *(len(fields.sizes), len(fields.lower_corner)),
        *(fields.data_type, fields.interleave, fields.swizzle, fields.fills_with_nan),
        *padded(fields.lower_corner, 3),
        *padded(fields.upper_corner, 3),
    )


def from_bytes(descriptor: bytes) -> TensorMap:
    numbers = _LAYOUT.unpack(descriptor)
    rank, corners, data_type, interleave, swizzle, fills_with_nan = numbers[20:26]
    return TensorMap(
        address=numbers[0],
        data_type=data_type,
        sizes=numbers[1:6][:rank],
        strides=numbers[6:10][: rank - 1],
        box=numbers[10:15][: 2 if corners else rank],
        element_strides=numbers[15:20][:rank],
        interleave=interleave,
        swizzle=swizzle,
        fills_with_nan=bool(fills_with_nan),
        lower_corner=numbers[26:29][:corners],
        upper_corner=numbers[29:32][:corners],
    )


def broken_rule(fields: TensorMap, shared_bytes: int) -> str:
    """The first rule that these fields break, or "". `cuda.h` lists all but that on the size of a box."""
    if fields.data_type >= len(ELEMENT_BITS) or fields.swizzle >= len(SWIZZLE_BYTES):
        return "its data type or swizzle does not exist"
    padded = fields.data_type in _PADDED_TYPES
    alignment = 32 if padded else 16
    row_bits, swizzle = fields.box[0] * ELEMENT_BITS[fields.data_type], SWIZZLE_BYTES[fields.swizzle]
    largest_box = (_LARGEST_BOX, _MOST_PIXELS) if fields.lower_corner else (_LARGEST_BOX,) * MOST_DIMENSIONS
    corner_limit = 1 << (0, 15, 7, 4)[len(fields.lower_corner)]
    rules = {
        f"its address must be a multiple of {alignment}": fields.address % alignment == 0,
        "each size must be from 1 to 2^32": all(0 < size <= 1 << 32 for size in fields.sizes),
        f"each stride must be a multiple of {alignment} bytes, and under 2^40": all(
            stride % alignment == 0 and stride < 1 << 40 for stride in fields.strides
        ),
        f"each side of its box must be from 1 to {_LARGEST_BOX}": all(
            0 < side <= most for side, most in zip(fields.box, largest_box)
        ),
        "a row of its box must be a multiple of 16 bytes": row_bits % 128 == 0,
        f"a row of its box may be at most the swizzle's {swizzle} bytes": not swizzle or row_bits <= swizzle * 8,
        f"its box may be at most {shared_bytes} bytes": row_bits * math.prod(fields.box[1:]) <= shared_bytes * 8,
        "each element stride must be from 1 to 8": all(0 < stride <= 8 for stride in fields.element_strides),
        "only floats can be padded with NaN": not fields.fills_with_nan or fields.data_type in _FLOAT_TYPES,
        "4-bit values must come in pairs": fields.data_type != _PAIRED_TYPE or fields.sizes[0] % 2 == 0,
        "padded values must come in rows of 128": not padded or (fields.sizes[0] % 128, fields.box[0]) == (0, 128),
        f"each corner must be from {-corner_limit} to {corner_limit - 1}": all(
            -corner_limit <= corner < corner_limit for corner in fields.lower_corner + fields.upper_corner
        ),
    }
    return next((rule for rule, holds in rules.items() if not holds), "")
