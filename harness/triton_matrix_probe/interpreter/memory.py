"""The memory that an interpreted launch may touch: torch's storages, behind the emulator's checks."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch

from triton_matrix_probe.emulator.global_memory import GlobalMemory, Region, Regions
from triton_matrix_probe.emulator.lanes import ALL, turns
from triton_matrix_probe.interpreter.errors import CannotInterpret
from triton_matrix_probe.interpreter.values import Array, unsigned

# Storages get addresses this far apart, so that running off one never lands in another.
_SPACING = 1 << 44


class Bytes(GlobalMemory, Protocol):
    def load(self, addresses: Array, size: int, on: Array, stray_value: Array | None = None) -> Array: ...


class Memory:
    """Loads, stores and atomics, in the interpreter's terms."""

    def __init__(self, regions: Bytes) -> None:
        self.regions = regions
        self.changes = 0  # Grows with each write, so that a waiting program can tell when nothing has happened.

    def load(self, addresses: Array, mask: Array | None, dtype: Any, garbage: Array) -> Array:
        """What lanes outside the mask get is unspecified."""
        on = ALL if mask is None else mask
        return self.regions.load(unsigned(addresses), dtype.itemsize, on, unsigned(garbage)).view(dtype)

    def store(self, addresses: Array, mask: Array | None, values: Array) -> None:
        addresses, values = _enabled(mask, addresses, values)
        self.regions.store(unsigned(addresses), unsigned(values), ALL)
        self.changes += len(addresses) > 0

    def update(self, addresses: Array, mask: Array | None, change: Callable[..., Array], *operands: Array) -> Array:
        """Atomically replaces each lane's element by `change(element, *operands)`, and returns what was there."""
        shape, dtype = addresses.shape, operands[0].dtype
        addresses, *chosen = _enabled(mask, addresses, *operands)
        places, cells = np.unique(unsigned(addresses), return_inverse=True)
        before = self.regions.load(places, dtype.itemsize, ALL).view(dtype)
        elements, found = before.copy(), np.empty(len(addresses), dtype)
        for lanes in turns(cells):
            old = found[lanes] = elements[cells[lanes]]
            elements[cells[lanes]] = change(old, *(operand[lanes] for operand in chosen))
        self.regions.store(places, unsigned(elements), ALL)
        self.changes += not np.array_equal(unsigned(before), unsigned(elements))
        values = np.zeros(shape, dtype)
        values[np.broadcast_to(True if mask is None else mask, shape)] = found
        return values


class TensorMemory(Memory):
    regions: Regions

    def __init__(self, real_addresses: bool) -> None:
        """A kernel that turns integers into pointers, or back, needs the addresses that `data_ptr()` gives."""
        super().__init__(Regions((), self._other_tensors, self._doubt_fault))
        self.real_addresses = real_addresses
        self._by_pointer: dict[int, Region] = {}

    def admit(self, tensor: Any, name: str) -> int:
        """Lets the kernel use all of a tensor's storage, and returns the tensor's address."""
        owner = tensor.untyped_storage()
        if owner.device.type != "cpu":
            raise CannotInterpret(f"{name} is not in the CPU's memory")
        pointer = owner.data_ptr()
        if not pointer or not owner.nbytes():
            return 0
        if pointer not in self._by_pointer or owner.nbytes() > len(self._by_pointer[pointer].bytes):
            region = region_of(tensor, name)
            if not self.real_addresses:
                region = replace(region, address=_SPACING * (1 + len(self._by_pointer)))
            self._by_pointer[pointer] = region
            self.regions.admit([region])
        return int(self._by_pointer[pointer].address + tensor.storage_offset() * tensor.element_size())

    def _other_tensors(self) -> list[Region]:
        return [region_of(tensor, "a tensor") for tensor in live_tensors()] if self.real_addresses else []

    def _doubt_fault(self, nearest: Region, offset: int, where: str) -> None:
        if self.real_addresses:
            # On a GPU this may well be a freed tensor that the caching allocator still holds.
            raise CannotInterpret("an access through a computed address is outside every live tensor")
        if any(tensor.numel() and tensor.data_ptr() == nearest.bytes.ctypes.data + offset for tensor in live_tensors()):
            # The host may have subtracted one `data_ptr()` from another, which works on a GPU.
            raise CannotInterpret(f"another tensor begins exactly where there is {where}")


def region_of(tensor: Any, name: str) -> Region:
    """All of its storage, at its real address."""
    owner = tensor.untyped_storage()
    return Region.of_host(owner.data_ptr(), owner.nbytes(), name, owner)


def live_tensors() -> Iterator[Any]:
    for candidate in gc.get_objects():
        if issubclass(type(candidate), torch.Tensor):
            with contextlib.suppress(RuntimeError):  # Sparse and wrapper tensors have no memory to offer.
                if candidate.untyped_storage().device.type == "cpu" and candidate.untyped_storage().data_ptr():
                    yield candidate


def _enabled(mask: Array | None, *values: Array) -> list[Array]:
    """The lanes that the mask leaves on, in flat arrays."""
    if mask is None:
        return [value.reshape(-1) for value in np.broadcast_arrays(*values)]
    mask, *others = np.broadcast_arrays(mask, *values)
    return [value[mask] for value in others]
