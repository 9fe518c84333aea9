"""The memory that a batch of programs has to itself: each program's shared memory, and each thread's local memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from triton_matrix_probe.emulator.errors import OutOfBounds
from triton_matrix_probe.emulator.lanes import ALL, GARBAGE, UNITS, Array, alike
from triton_matrix_probe.emulator.races import Access, Races

# As on a GPU, the first kilobyte is not the kernel's.
SHARED_START = 1024
# A GPU gives shared memory out in pieces of this size, and lets loads reach the end of the last.
_GRANULE = 256
# An address from `mapa` has one more than the rank of its program from this bit up.
RANK_SHIFT = 24
_MOST_REMEMBERED = 1024
_LINE_BITS = 5  # No access crosses a line of this size.


class SharedMemory:
    def __init__(self, programs: int, threads: int, size: int) -> None:
        self.races = Races(programs, threads)
        self.capacity = max(size + -size % _GRANULE, _GRANULE)
        self.stores = 0  # how many there have been
        self.derived: dict[Any, Any] = {}  # Whatever is worked out from its bytes may be kept here until they change.
        self._size = size
        self._bytes = np.full((programs, self.capacity), GARBAGE, np.uint8)
        self._last_stores = np.zeros(self.capacity >> _LINE_BITS, np.int64)  # by line, in any program
        self._programs = np.arange(programs)[:, None]
        self._safe: dict[tuple[bytes, int, int], Array] = {}  # Offsets that have been checked, since loops repeat them.

    def load(self, addresses: Array, size: int, on: Array) -> Array:
        offsets = self.offsets(addresses, size, on, "load")
        self.races.note(Access(offsets, size, on))
        return self.peek(offsets, size)

    def store(self, addresses: Array, values: Array, on: Array) -> None:
        self.store_at(self.offsets(addresses, values.itemsize, on, "store"), values, on)

    def store_at(self, offsets: Array, values: Array, on: Array) -> None:
        self.announce_store(offsets, values, on)
        self.poke(offsets, values, on)

    def announce_store(self, offsets: Array, values: Array, on: Array) -> None:
        """Counts a store toward races, but does not make it."""
        self.races.note(Access(offsets, values.itemsize, on, self.peek(offsets, values.itemsize), values))

    def offsets(self, addresses: Array, size: int, on: Array, access: str) -> Array:
        """Checks the lanes that are on. The others get offsets that are safe to load."""
        addresses = addresses.astype(np.uint32, copy=False)
        limit = self._size + (-self._size % _GRANULE if access == "load" else 0)
        key = (addresses.tobytes(), size, limit) if len(addresses) == 1 else None
        if key in self._safe:
            return self._safe[key]
        offsets = (addresses - np.uint32(SHARED_START)).astype(np.int64)
        if offsets.max() + size <= limit and not np.bitwise_or.reduce(offsets, None) % size:
            if key and len(self._safe) < _MOST_REMEMBERED:
                self._safe[key] = offsets
            return offsets
        offsets = offsets * on
        if offsets.max() + size > limit:
            byte = int(offsets.max().astype(np.int32))
            raise OutOfBounds(f"illegal memory access: a {access} at byte {byte} of {self._size} of shared memory")
        if (offsets % size).any():
            raise OutOfBounds(f"misaligned address: a {access} of {size} bytes in shared memory")
        return offsets

    def peek(self, offsets: Array, size: int, programs: Array | None = None) -> Array:
        """A load with no checks, from each lane's own program unless `programs` says otherwise."""
        elements, indices = self._bytes.view(UNITS[size]), offsets >> (size.bit_length() - 1)
        if programs is None and len(indices) == 1:
            return elements.take(indices[0], axis=1, mode="clip")
        return elements.take((self._programs if programs is None else programs) * elements.shape[1] + indices)

    def poke(self, offsets: Array, values: Array, on: Array, programs: Array | None = None) -> None:
        self.stores += 1
        self._last_stores[offsets >> _LINE_BITS] = self.stores
        self.derived.clear()
        elements, indices = self._bytes.view(values.dtype), offsets >> (values.itemsize.bit_length() - 1)
        indices = (self._programs if programs is None else programs) * elements.shape[1] + indices
        _scatter(elements.reshape(-1), indices, values, on)

    def may_have_changed(self, offsets: Array, stores: int) -> bool:
        """Since there had been that many stores."""
        return stores != self.stores and bool(self._last_stores.take(offsets >> _LINE_BITS).max() > stores)


class LocalMemory:
    def __init__(self, programs: int, threads: int, size: int) -> None:
        self._size = size + -size % max(UNITS)
        self._bytes = np.full(programs * threads * self._size, GARBAGE, np.uint8)
        self._threads = np.arange(programs * threads).reshape(programs, threads)

    def load(self, addresses: Array, size: int, on: Array) -> Array:
        return self._bytes.view(UNITS[size]).take(self._indices(addresses, size, on))

    def store(self, addresses: Array, values: Array, on: Array) -> None:
        _scatter(self._bytes.view(values.dtype), self._indices(addresses, values.itemsize, on), values, on)

    def _indices(self, addresses: Array, size: int, on: Array) -> Array:
        offsets = addresses.astype(np.uint32).astype(np.int64) * on
        if offsets.max() + size > self._size or (offsets % size).any():
            raise OutOfBounds(f"illegal memory access: {size} bytes at byte {offsets.max()} of local memory")
        return self._threads * (self._size // size) + offsets // size


def _scatter(elements: Array, indices: Array, values: Array, on: Array) -> None:
    if len(on) == 1 and on.shape[1] > 1:  # The same threads store in every program.
        threads, on = np.flatnonzero(on), ALL
        indices, values = (each.take(threads, axis=1) if each.shape[1] > 1 else each for each in (indices, values))
    if on is ALL:
        indices, values = alike(indices, values)
        elements[indices] = values
    else:
        indices, values, on = alike(indices, values, on)
        elements[indices[on]] = values[on]
