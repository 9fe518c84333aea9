"""Global memory that exists only where it is touched. The interpreter and the emulator each get one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from triton_matrix_probe.emulator import Region, Regions
from triton_matrix_probe.emulator.lanes import ALL, UNITS, Array
from triton_matrix_probe.spot_checks.launches import Storage
from triton_matrix_probe.spot_checks.reasons import TOO_LONG, Unchecked

_PAGE_BITS = 9
_PAGE = 1 << _PAGE_BITS
_MOST_PAGES = (64 << 20) // _PAGE
# Each storage lies in the middle of a range of addresses this wide, so that running off one never lands in another.
_RANGE_BITS = 44
_LAST_PHASE = 255


def address_of(storage: int, offset: int = 0) -> int:
    return (storage << _RANGE_BITS) + (1 << _RANGE_BITS - 1) + offset


class SparseMemory:
    """The pages of all storages are numbered in one row. A page gets a slot, and its pattern, when first touched."""

    def __init__(self, storages: Sequence[Storage], patterns: Sequence[Array]) -> None:
        self.storages_read: set[int] = set()
        self.storages_written: set[int] = set()
        self.has_strayed = False  # A load has reached outside its storage.
        self._storages = storages
        self._patterns = patterns
        self._bases = np.array([address_of(place) for place in range(len(storages))], np.int64)
        self._sizes = np.array([each.size for each in storages], np.int64)
        self._first_pages = np.cumsum([0, *(each.size // _PAGE + 1 for each in storages)])
        self._slots = np.zeros(self._first_pages[-1], np.int32)  # by page; slot 0 stands for none
        self._pages = np.full(1, -1)  # by slot
        self._bytes = np.zeros((1, _PAGE), np.uint8)
        self._written = np.zeros((1, _PAGE), np.uint8)  # the phase in which each byte was last stored
        self._phase = 1

    def load(self, addresses: Array, size: int, on: Array, stray_value: Array | None = None) -> Array:
        if on is ALL:
            return self._load(addresses.ravel(), size).reshape(addresses.shape)
        addresses, on = np.broadcast_arrays(addresses, on)
        values = np.zeros(addresses.shape, UNITS[size])
        values[on] = self._load(addresses[on], size)
        return values

    def store(self, addresses: Array, values: Array, on: Array) -> None:
        addresses, values, on = np.broadcast_arrays(addresses, values, True if on is ALL else on)
        size = values.itemsize
        cells = self._cells(addresses[on], size, "store")
        self._bytes.reshape(-1).view(UNITS[size])[cells] = values[on]
        self._written.reshape(-1).view(UNITS[size])[cells] = np.full(size, self._phase, np.uint8).view(UNITS[size])

    def pass_barrier(self) -> None:
        self._phase = min(self._phase + 1, _LAST_PHASE)

    def is_undefined(self, addresses: Array, size: int) -> Array:
        """For flat addresses that may be loaded: those outside a storage, or that another thread may be storing to."""
        cells = self._cells(addresses, size, "load")
        return ~self._locate(addresses, size)[2] | (self._written.reshape(-1)[cells * size] == self._phase)

    def stored(self, storage: int, size: int) -> Array:
        """The addresses of a storage's elements that were stored to."""
        first, end = self._first_pages[storage : storage + 2]
        slots = np.flatnonzero((self._pages >= first) & (self._pages < end))
        slots = slots[np.argsort(self._pages[slots])]
        rows, columns = np.nonzero(self._written[slots].view(UNITS[size]))
        return (self._bases[storage] + (self._pages[slots][rows] - first) * _PAGE + columns * size).view(np.uint64)

    def _load(self, addresses: Array, size: int) -> Array:
        cells = self._cells(addresses, size, "load")  # which may move the bytes
        return self._bytes.reshape(-1).view(UNITS[size]).take(cells)

    def _locate(self, addresses: Array, size: int) -> tuple[Array, Array, Array]:
        """The storage and offset of each access, and whether it is inside."""
        storages = np.minimum(addresses >> _RANGE_BITS, len(self._storages) - 1).view(np.int64)
        offsets = addresses.view(np.int64) - self._bases[storages]
        return storages, offsets, (offsets >= 0) & (offsets <= self._sizes[storages] - size)

    def _cells(self, addresses: Array, size: int, access: str) -> Array:
        """Where the elements are kept. A load that is a little outside its storage finds the zeros of slot 0."""
        if not len(addresses):
            return np.zeros(0, np.int64)
        storages, offsets, inside = self._locate(addresses, size)
        accessed = self.storages_read if access == "load" else self.storages_written
        accessed.update(np.flatnonzero(np.bincount(storages)).tolist())
        if inside.all() and not np.bitwise_or.reduce(offsets) % size:
            return self._touch(storages, offsets) // size
        self._judge(addresses[~inside | (offsets % size != 0)], size, access)
        self.has_strayed = True
        cells, begins_inside = np.zeros(len(addresses), np.int64), self._locate(addresses, 1)[2]
        cells[begins_inside] = self._touch(storages[begins_inside], offsets[begins_inside]) // size
        return cells

    def _judge(self, addresses: Array, size: int, access: str) -> None:
        """Raises the fault that the other tiers would. Nothing touches these zeros, so they take no memory."""
        place = int(self._locate(addresses[:1], size)[0][0])
        storage = self._storages[place]
        addresses = addresses[self._locate(addresses, size)[0] == place]
        regions = Regions([Region(address_of(place), np.zeros(max(storage.size, 1), np.uint8), storage.name)])
        if access == "load":
            regions.load(addresses, size, ALL)
        else:
            regions.store(addresses, np.zeros(1, UNITS[size]), ALL)

    def _touch(self, storages: Array, offsets: Array) -> Array:
        pages = self._first_pages[storages] + (offsets >> _PAGE_BITS)
        slots = self._slots[pages]
        if not slots.all():
            self._make(np.unique(pages[slots == 0]))
            slots = self._slots[pages]
        return slots.astype(np.int64) << _PAGE_BITS | offsets & _PAGE - 1

    def _make(self, pages: Array) -> None:
        used, needed = len(self._pages), len(self._pages) + len(pages)
        if needed > _MOST_PAGES:
            raise Unchecked(TOO_LONG)
        if needed > len(self._bytes):
            self._bytes, self._written = (_grown(each, 4 * needed) for each in (self._bytes, self._written))
        self._slots[pages] = np.arange(used, needed)
        self._pages = np.concatenate([self._pages, pages])
        storages = np.searchsorted(self._first_pages, pages, "right") - 1
        for storage in set(storages.tolist()):
            pattern, own = self._patterns[storage], pages[storages == storage]
            starts = (own - self._first_pages[storage]) * _PAGE % len(pattern)
            self._bytes[self._slots[own]] = pattern.take(starts[:, None] + np.arange(_PAGE), mode="wrap")


def _grown(pages: Array, count: int) -> Array:
    grown = np.zeros((count, _PAGE), np.uint8)
    grown[: len(pages)] = pages
    return grown
