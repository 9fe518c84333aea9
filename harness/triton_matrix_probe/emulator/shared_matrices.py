"""The matrices in shared memory that a tensor core reads through a descriptor."""

from __future__ import annotations

import functools

import numpy as np

from triton_matrix_probe.emulator import fragments
from triton_matrix_probe.emulator.datatypes import DTYPES
from triton_matrix_probe.emulator.errors import CannotEmulate
from triton_matrix_probe.emulator.lanes import Array
from triton_matrix_probe.emulator.tensor_maps import swizzled

PIECE = 16  # bytes that stay together under any swizzle
_DEPTH = 32  # bytes along k in one instruction


@functools.lru_cache(1024)
def piece_addresses(descriptor: int, span: int, rows: int, type: str, transposed: bool) -> Array:
    """Row after row of what lies in memory, which for a transposed matrix is k after k."""
    if (descriptor >> 49) & 15:
        raise CannotEmulate("the emulator lacks matrix descriptors with a base offset or an absolute stride")
    start, leading, stride = (((descriptor >> shift) & 0x3FFF) << 4 for shift in (0, 16, 32))
    size = DTYPES[type].itemsize
    if transposed:
        across, down = (leading, stride) if span > PIECE else (stride, leading)
        line, byte = np.arange(_DEPTH // size)[:, None], np.arange(0, rows * size, PIECE)
        addresses = start + line // 8 * down + line % 8 * span + byte // span * across + byte % span
    else:
        line, piece = np.arange(rows)[:, None], np.arange(_DEPTH // PIECE)
        addresses = start + line // 8 * stride + line % 8 * span + piece * (PIECE if span > PIECE else leading)
    return swizzled(addresses, span).ravel()


def matrices(pieces: Array, rows: int, type: str, transposed: bool) -> Array:
    """(count, rows, k) from the pieces of each, which are along the last axis."""
    numbers = fragments.elements(pieces, type)
    count = numbers.size // numbers.shape[-1]
    return numbers.reshape(count, -1, rows).swapaxes(1, 2) if transposed else numbers.reshape(count, rows, -1)
