"""The memory that a launch may touch. Every access is checked, so a wrong kernel cannot harm the process."""

from __future__ import annotations

import bisect
import contextlib
import gc
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from triton_matrix_probe.interpreter.errors import CannotInterpret, OutOfBounds
from triton_matrix_probe.interpreter.values import Array, unsigned

# Storages get addresses this far apart, so that running off one never lands in another.
_SPACING = 1 << 44
# torch takes GPU memory in segments of at least 2 MiB, so loads this near to a storage seldom fault.
_TOLERATED_BYTES = 2 << 20


class Storage:
    """One torch storage, at the address where the kernel sees it."""

    def __init__(self, owner: Any, start: int, name: str) -> None:
        self.owner = owner
        self.start = start
        self.name = name
        interface = {"data": (owner.data_ptr(), False), "shape": (owner.nbytes(),), "typestr": "|u1", "version": 3}
        self.bytes = np.asarray(SimpleNamespace(__array_interface__=interface))
        self.before_launch: Array | None = None

    def elements(self, dtype: Any) -> Array:
        return self.bytes[: len(self.bytes) - len(self.bytes) % dtype.itemsize].view(dtype)

    def writable(self, dtype: Any) -> Array:
        if self.before_launch is None:
            self.before_launch = self.bytes.copy()
        return self.elements(dtype)


class Memory:
    def __init__(self, real_addresses: bool) -> None:
        """A kernel that turns integers into pointers, or back, needs the addresses that `data_ptr()` gives."""
        self.real_addresses = real_addresses
        self.changes = 0  # Grows with each write, so that a waiting program can tell when nothing has happened.
        self.stray_load = ""  # Describes the first tolerated load outside a storage.
        self.garbage = False  # Whether such loads give something other than zero.
        self._storages: list[Storage] = []
        self._starts: list[int] = []
        self._by_pointer: dict[int, Storage] = {}
        self._searched = False

    def admit(self, tensor: Any, name: str) -> int:
        """Lets the kernel use all of a tensor's storage, and returns the tensor's address."""
        owner = tensor.untyped_storage()
        if owner.device.type != "cpu":
            raise CannotInterpret(f"{name} is not in the CPU's memory")
        pointer = owner.data_ptr()
        if not pointer or not owner.nbytes():
            return 0
        if pointer not in self._by_pointer or owner.nbytes() > len(self._by_pointer[pointer].bytes):
            storage = Storage(owner, pointer if self.real_addresses else _SPACING * (1 + len(self._storages)), name)
            place = bisect.bisect(self._starts, storage.start)
            self._storages.insert(place, storage)
            self._starts.insert(place, storage.start)
            self._by_pointer[pointer] = storage
        return int(self._by_pointer[pointer].start + tensor.storage_offset() * tensor.element_size())

    def load(self, addresses: Array, mask: Array | None, dtype: Any, garbage: Array) -> Array:
        """What lanes outside the mask get is unspecified."""
        if found := self._within_one(addresses, mask, dtype):
            storage, indices = found
            return storage.elements(dtype).take(indices)
        addresses, mask = np.broadcast_arrays(addresses, True if mask is None else mask)
        loaded = np.full(np.count_nonzero(mask), garbage if self.garbage else 0, dtype)
        for storage, lanes, indices in self._scattered(addresses[mask], dtype, "load"):
            loaded[lanes] = storage.elements(dtype)[indices]
        values = np.zeros(addresses.shape, dtype)
        values[mask] = loaded
        return values

    def store(self, addresses: Array, mask: Array | None, values: Array) -> None:
        addresses, values = _enabled(mask, addresses, values)
        for storage, lanes, indices in self._locate(addresses, values.dtype):
            storage.writable(values.dtype)[indices] = values[lanes]
            self.changes += 1

    def update(self, addresses: Array, mask: Array | None, change: Callable[..., Array], *operands: Array) -> Array:
        """Atomically replaces each lane's element by `change(element, *operands)`, and returns what was there."""
        shape, dtype = addresses.shape, operands[0].dtype
        addresses, *chosen = _enabled(mask, addresses, *operands)
        found = np.empty(len(addresses), dtype)
        for storage, lanes, indices in self._locate(addresses, dtype):
            elements, lanes = storage.writable(dtype), np.arange(len(addresses))[lanes]
            for turn in _turns(indices):
                acting, places = lanes[turn], indices[turn]
                old = found[acting] = elements[places]
                elements[places] = change(old, *(operand[acting] for operand in chosen))
            if not np.array_equal(unsigned(found[lanes]), unsigned(elements[indices])):
                self.changes += 1
        values = np.zeros(shape, dtype)
        values[np.broadcast_to(True if mask is None else mask, shape)] = found
        return values

    def roll_back(self) -> list[tuple[Storage, Array]]:
        """Undoes the launch, and returns what it had left in each storage that it wrote."""
        written = [(storage, storage.bytes.copy()) for storage in self._storages if storage.before_launch is not None]
        for storage, _ in written:
            storage.bytes[:] = storage.before_launch
        return written

    def holds(self, written: list[tuple[Storage, Array]]) -> bool:
        """Whether memory is now as it was when `roll_back` returned this."""
        expected = dict(written)
        return all(
            np.array_equal(storage.bytes, expected.get(storage, storage.before_launch))
            for storage in self._storages
            if storage.before_launch is not None
        )

    def _locate(self, addresses: Array, dtype: Any) -> Iterator[tuple[Storage, Any, Array]]:
        """Where a flat array of addresses may be written: each storage, the lanes in it, and their indices."""
        if found := self._within_one(addresses, None, dtype):
            yield found[0], slice(None), found[1]
        else:
            yield from self._scattered(addresses, dtype, "store")

    def _within_one(self, addresses: Array, mask: Array | None, dtype: Any) -> tuple[Storage, Array] | None:
        """The usual case, in few passes over the addresses: they are aligned and all inside one storage."""
        if not (addresses.size and self._storages):
            return None
        storage = self._nearest(addresses.item(0))
        offsets = addresses - storage.start
        if mask is not None:
            offsets = offsets * mask  # Lanes that are off go to the first element.
        size = dtype.itemsize
        furthest = int(unsigned(offsets).max())  # As unsigned, an offset before the storage is far beyond it.
        misaligned = np.bitwise_or.reduce(offsets, None) % size != 0
        if furthest + size > len(storage.bytes) or misaligned:
            return None
        offsets >>= size.bit_length() - 1  # Divides by the size, which is a power of two.
        return storage, offsets

    def _scattered(self, addresses: Array, dtype: Any, access: str) -> list[tuple[Storage, Array, Array]]:
        size = dtype.itemsize
        if (addresses % size).any():
            raise OutOfBounds(f"misaligned address: a {access} of {size} bytes")
        places = np.searchsorted(self._starts, addresses, "right") - 1
        stray = np.ones(len(addresses), bool)
        parts = []
        for place in np.unique(places[places >= 0]):
            storage = self._storages[place]
            offsets = addresses - storage.start
            lanes = np.flatnonzero((places == place) & (offsets + size <= len(storage.bytes)))
            stray[lanes] = False
            if len(lanes):
                parts.append((storage, lanes, offsets[lanes] // size))
        if stray.any():
            if self.real_addresses and not self._searched:
                self._searched = True
                for tensor in _live_tensors():  # A table of pointers leads to tensors that are not arguments.
                    self.admit(tensor, "a tensor")
                return self._scattered(addresses, dtype, access)
            for address in (addresses[stray].min(), addresses[stray].max()):
                self._judge_stray(int(address), access)
        return parts

    def _judge_stray(self, address: int, access: str) -> None:
        if abs(address) < _TOLERATED_BYTES or not self._storages:
            raise OutOfBounds(f"illegal memory access: a {access} through a null pointer")
        storage = self._nearest(address)
        where = f"a {access} at byte {address - storage.start} of {storage.name}, which has {len(storage.bytes)} bytes"
        if access == "load" and _distance(storage, address) <= _TOLERATED_BYTES:
            self.stray_load = self.stray_load or where
            return
        if self.real_addresses:
            # On a GPU this may well be a freed tensor that the caching allocator still holds.
            raise CannotInterpret(f"a {access} through a computed address is outside every live tensor")
        real = storage.owner.data_ptr() + address - storage.start
        if any(tensor.numel() and tensor.data_ptr() == real for tensor in _live_tensors()):
            # The host may have subtracted one `data_ptr()` from another, which works on a GPU.
            raise CannotInterpret(f"another tensor begins exactly where there is {where}")
        raise OutOfBounds(f"illegal memory access: {where}")

    def _nearest(self, address: int) -> Storage:
        place = bisect.bisect(self._starts, address)
        return min(self._storages[max(place - 1, 0) : place + 1], key=lambda storage: _distance(storage, address))


def _live_tensors() -> Iterator[Any]:
    for candidate in gc.get_objects():
        if issubclass(type(candidate), torch.Tensor):
            with contextlib.suppress(RuntimeError):  # Sparse and wrapper tensors have no memory to offer.
                if candidate.untyped_storage().device.type == "cpu" and candidate.untyped_storage().data_ptr():
                    yield candidate


def _distance(storage: Storage, address: int) -> int:
    return max(storage.start - address, address + 1 - storage.start - len(storage.bytes), 0)


def _enabled(mask: Array | None, *values: Array) -> list[Array]:
    """The lanes that the mask leaves on, in flat arrays."""
    if mask is None:
        return [value.reshape(-1) for value in np.broadcast_arrays(*values)]
    mask, *others = np.broadcast_arrays(mask, *values)
    return [value[mask] for value in others]


def _turns(addresses: Array) -> list[Array]:
    """Groups lanes so that no group has an address twice, and lanes with one address keep their order."""
    order = np.argsort(addresses, kind="stable")
    ordered = addresses[order]
    ranks = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return list(np.split(order[np.argsort(ranks, kind="stable")], np.cumsum(np.bincount(ranks))[:-1]))
