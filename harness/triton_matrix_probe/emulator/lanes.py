"""Arrays with one element, or lane, for each thread of a batch of programs.

Their shape is (programs, threads), and either is 1 where the value is the same along that axis. So what all programs
share, such as most addresses in shared memory, is computed once. No array is changed after a register has held it.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

Array = Any
WARP = 32
WARPGROUP = 128
_FEW_LANES = 4096  # Copying this many takes less time than making a view.

# The mask of every lane. Code tests for it by identity, to skip the masking.
ALL = np.ones((1, 1), bool)
NONE = np.zeros((1, 1), bool)

# In every float format this byte makes a huge finite number, and in every integer an absurd index.
GARBAGE = 0x7B

# For each size of access, a type that numpy copies in one move.
UNITS = {size: np.dtype(name) for size, name in {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "c16", 32: "V32"}.items()}


def uniform(value: int, dtype: Any) -> Array:
    """The low bits of `value`, in every lane."""
    size = np.dtype(dtype).itemsize
    return np.array([[value % (1 << 8 * size)]], UNITS[size]).view(dtype)


def garbage(dtype: Any) -> Array:
    return NONE if dtype == np.dtype(bool) else np.full((1, np.dtype(dtype).itemsize), GARBAGE, np.uint8).view(dtype)


def both(first: Array, second: Array) -> Array:
    """The lanes in both masks: `ALL` or `NONE` themselves, where it is all or none."""
    if second is ALL:
        return first
    if first is NONE or second is NONE:
        return NONE
    mask = second if first is ALL else first & second
    count = np.count_nonzero(mask)
    return NONE if count == 0 else ALL if count == mask.size else mask


def either(first: Array, second: Array) -> Array:
    return both(ALL, first | second)


def without(mask: Array, removed: Array) -> Array:
    return NONE if removed is ALL or removed is mask else both(mask, ~removed)


def spread(values: Array, shape: tuple[int, ...]) -> Array:
    if values.shape == shape:
        return values
    if math.prod(shape) > _FEW_LANES:
        return np.broadcast_to(values, shape)
    copy = np.empty(shape, values.dtype)
    copy[...] = values
    return copy


def alike(*arrays: Array) -> list[Array]:
    """Spread to the shape that they have together."""
    shape = np.broadcast(*arrays).shape
    return [spread(each, shape) for each in arrays]


def distinct(values: Array, on: Array) -> list[tuple[int, Array]]:
    """Each value that the lanes of `on` hold, with the lanes that hold it."""
    if values.size == 1:
        return [(values.item(), on)]
    every, chosen = alike(values, on)
    return [(value, both(on, values == value)) for value in np.unique(every[chosen]).tolist()]


def turns(addresses: Array) -> list[Array]:
    """Groups the indices of a flat array so that no group has an address twice, and equal ones keep their order."""
    order = np.argsort(addresses, kind="stable")
    ordered = addresses[order]
    ranks = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return list(np.split(order[np.argsort(ranks, kind="stable")], np.cumsum(np.bincount(ranks))[:-1]))


def split(values: Array, dtype: Any) -> Array:
    """Each element as narrower ones, along a new last axis, lowest first."""
    return np.ascontiguousarray(values)[..., None].view(dtype)


def join(parts: Array) -> Array:
    """The inverse of `split`."""
    return np.ascontiguousarray(parts).view(UNITS[parts.shape[-1] * parts.itemsize])[..., 0]


def pack(parts: list[Array]) -> Array:
    """Registers side by side in wider elements, the first lowest."""
    if len(parts) == 1:
        return unsigned(parts[0])
    packed = np.empty((*np.broadcast(*parts).shape, len(parts)), parts[0].dtype)
    for index, part in enumerate(parts):
        packed[..., index] = part
    return join(packed)


def unsigned(values: Array) -> Array:
    return values.view(UNITS[values.itemsize])
