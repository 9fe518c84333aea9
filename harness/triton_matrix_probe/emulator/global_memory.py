"""The memory that a launch may touch. Every access is checked, so a wrong kernel cannot harm the process."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Protocol

import numpy as np

from triton_matrix_probe.emulator.errors import OutOfBounds
from triton_matrix_probe.emulator.lanes import ALL, UNITS, Array, alike, garbage, join

# torch takes GPU memory in segments of at least 2 MiB, so loads this near to a tensor seldom fault.
_NEAR_BYTES = 2 << 20
# It hands them out in multiples of this, so a load within a tensor's last block never does.
_BLOCK_BYTES = 512
_BEYOND_ADDRESSES = 1 << 48


class GlobalMemory(Protocol):
    """Addresses are uint64, and an element is one of `lanes.UNITS`. Lanes that are not `on` must do nothing."""

    def load(self, addresses: Array, size: int, on: Array) -> Array: ...

    def store(self, addresses: Array, values: Array, on: Array) -> None: ...


@dataclass(frozen=True, eq=False)
class Region:
    address: int  # at which the kernel sees it
    bytes: Array
    name: str

    @classmethod
    def of_host(cls, address: int, size: int, name: str, owner: object = None) -> Region:
        """This process's own memory. The region keeps its `owner` alive."""
        interface = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 3}
        return cls(address, np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)), name)

    @property
    def end(self) -> int:
        return self.address + len(self.bytes)

    def elements(self, size: int) -> tuple[int, Array]:
        """Those that are aligned, after the address of the first."""
        skipped = -self.address % size
        count = max(len(self.bytes) - skipped, 0) // size
        return self.address + skipped, self.bytes[skipped : skipped + count * size].view(UNITS[size])

    def distance(self, address: int) -> int:
        return max(self.address - address, address + 1 - self.end, 0)


class Regions:
    """Global memory that consists of regions. It can undo what was stored.

    `find_more` is asked once, at the first access outside them all: a table of pointers leads to other tensors.
    `doubt_fault` may raise something else in place of a fault. It gets the nearest region, the offset and the words.
    """

    def __init__(
        self,
        regions: Iterable[Region],
        find_more: Callable[[], Iterable[Region]] = tuple,
        doubt_fault: Callable[[Region, int, str], None] = lambda *_: None,
    ) -> None:
        self.stray_load = ""  # A load near a region is let pass, and described here.
        self.stray_may_fault = False  # on a GPU, depending on where its allocator puts the tensor
        self.strays_find_garbage = False  # or else zeros
        self._find_more = find_more
        self._doubt_fault = doubt_fault
        self._regions: list[Region] = []
        self._starts: list[int] = []
        self._before: dict[Region, Array] = {}
        self._elements: dict[tuple[Region, int], tuple[int, Array]] = {}
        self.admit(regions)

    def admit(self, regions: Iterable[Region]) -> None:
        """One that lies inside another is left out, and so is the later of two that are equal."""
        given = sorted([*self._regions, *regions], key=lambda region: (region.address, -region.end))
        self._regions = []
        for region in given:
            if len(region.bytes) and (not self._regions or region.end > self._regions[-1].end):
                self._regions.append(region)
        self._starts = [region.address for region in self._regions]

    def load(self, addresses: Array, size: int, on: Array, stray_value: Array | None = None) -> Array:
        if found := self._within_one(addresses, size, on):
            return found[1].take(found[2], mode="clip")  # which is quicker, and they are checked
        addresses, on = np.broadcast_arrays(addresses, True if on is ALL else on)
        chosen = addresses[on]
        loaded = np.zeros(len(chosen), UNITS[size])
        if self.strays_find_garbage:
            loaded[:] = (garbage(UNITS[size]) if stray_value is None else stray_value).ravel()
        for _, elements, lanes, indices in self._scattered(chosen, size, "load"):
            loaded[lanes] = elements[indices]
        straddling = (self._places(chosen, size) < 0) & (self._places(chosen, 1) >= 0)
        if straddling.any():
            loaded[straddling] = join(self.load(chosen[straddling, None] + np.arange(size, dtype=np.uint64), 1, ALL))
        values = np.zeros(addresses.shape, UNITS[size])
        values[on] = loaded
        return values

    def store(self, addresses: Array, values: Array, on: Array) -> None:
        if on is ALL:
            addresses, values = (each.ravel() for each in alike(addresses, values))
        else:
            addresses, values, on = alike(addresses, values, on)
            addresses, values = addresses[on], values[on]
        if found := self._within_one(addresses, values.itemsize, ALL):
            parts = [(found[0], found[1], slice(None), found[2])]
        else:
            parts = list(self._scattered(addresses, values.itemsize, "store"))
        for region, elements, lanes, indices in parts:
            if region not in self._before:
                self._before[region] = region.bytes.copy()
            elements[indices] = values[lanes]

    def roll_back(self) -> dict[Region, Array]:
        """Undoes every store, and returns what they had left in each region that they touched."""
        written = {region: region.bytes.copy() for region in self._before}
        for region, before in reversed(self._before.items()):  # since they may overlap
            region.bytes[:] = before
        return written

    def holds(self, written: dict[Region, Array]) -> bool:
        """Whether memory is now as it was when `roll_back` returned this."""
        return all(np.array_equal(region.bytes, written.get(region, old)) for region, old in self._before.items())

    def has_dangling(self, words: Array) -> bool:
        """Whether any of them could be an address, and is neither in a region nor at the end of one."""
        words = words[(words >= _NEAR_BYTES) & (words < _BEYOND_ADDRESSES)]
        return bool(((self._places(words, 1) < 0) & (self._places(words - np.uint64(1), 1) < 0)).any())

    def _within_one(self, addresses: Array, size: int, on: Array) -> tuple[Region, Array, Array] | None:
        """The usual case, in few passes over the addresses: they are aligned and all inside one region."""
        if not (addresses.size and self._regions):
            return None
        if on is ALL:
            first = addresses.item(0)
        else:
            addresses, on = alike(addresses, on)
            first = addresses.item(on.argmax())
        region = self._regions[bisect.bisect(self._starts, first) - 1]
        if (region, size) not in self._elements:
            self._elements[region, size] = region.elements(size)
        start, elements = self._elements[region, size]
        offsets = addresses - np.uint64(start)  # An address before the region wraps around to far beyond it.
        if on is not ALL:
            offsets *= on
        if int(offsets.max()) >= len(elements) * size or int(np.bitwise_or.reduce(offsets, None)) % size:
            return None
        offsets >>= size.bit_length() - 1
        return region, elements, offsets.view(np.int64)

    def _scattered(self, addresses: Array, size: int, access: str) -> Iterator[tuple[Region, Array, Array, Array]]:
        """For flat addresses: each region and its elements, the lanes in it, and their indices."""
        if (addresses % size).any():
            raise OutOfBounds(f"misaligned address: a {access} of {size} bytes")
        places = self._places(addresses, size)
        if (places < 0).any():
            self.admit(self._find_more())
            self._find_more = tuple
            places = self._places(addresses, size)
        stray = addresses[places < 0]
        for address in (stray.min(), stray.max()) if len(stray) else ():
            self._judge_stray(int(address), access)
        for place in np.unique(places[places >= 0]):
            start, elements = self._regions[place].elements(size)
            lanes = np.flatnonzero(places == place)
            yield self._regions[place], elements, lanes, ((addresses[lanes] - np.uint64(start)) // size).view(np.int64)

    def _places(self, addresses: Array, size: int) -> Array:
        """The index of the region that holds each access, or -1."""
        ends = np.array([*(region.end for region in self._regions), 0], np.uint64)
        places = np.searchsorted(np.array(self._starts, np.uint64), addresses, "right") - 1
        return np.where((addresses < ends[places]) & (addresses + np.uint64(size) <= ends[places]), places, -1)

    def _judge_stray(self, address: int, access: str) -> None:
        if min(address, 2**64 - address) < _NEAR_BYTES or not self._regions:
            raise OutOfBounds(f"illegal memory access: a {access} through a null pointer")
        region = min(self._regions, key=lambda region: region.distance(address))
        offset, length = address - region.address, len(region.bytes)
        where = f"a {access} at byte {offset} of {region.name}, which has {length} bytes"
        if access != "load" or region.distance(address) > _NEAR_BYTES:
            self._doubt_fault(region, offset, where)
            raise OutOfBounds(f"illegal memory access: {where}")
        may_fault = not 0 <= offset < length + -length % _BLOCK_BYTES
        if not self.stray_load or may_fault > self.stray_may_fault:
            self.stray_load, self.stray_may_fault = where, may_fault
