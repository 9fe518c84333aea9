"""Takes an access to the memory of its state space. A generic address says by its highest bits which that is."""

from __future__ import annotations

import numpy as np

from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.code import WINDOW_SHIFT, WINDOWS
from triton_matrix_probe.emulator.errors import CannotEmulate, DeviceFault
from triton_matrix_probe.emulator.global_memory import GlobalMemory
from triton_matrix_probe.emulator.lanes import ALL, Array, distinct
from triton_matrix_probe.emulator.private_memory import RANK_SHIFT

_BY_WINDOW = {window: space for space, window in WINDOWS.items()}


def load(batch: Batch, space: str, addresses: Array, size: int, on: Array) -> Array:
    return memory_for(batch, space, addresses, on).load(addresses, size, on)


def store(batch: Batch, space: str, addresses: Array, values: Array, on: Array) -> None:
    memory = memory_for(batch, space, addresses, on)
    if memory is batch.device.constants:
        raise CannotEmulate("the emulator lacks stores to a module's own variables")
    batch.device.changes += memory is batch.device.memory
    memory.store(addresses, values, on)


def memory_for(batch: Batch, space: str, addresses: Array, on: Array) -> GlobalMemory:
    if space == "generic" or (space == "global" and _may_be_constant(addresses, on)):
        spaces = {_BY_WINDOW.get(window, "global") for window, _ in distinct(addresses >> WINDOW_SHIFT, on)}
        if space == "global":
            space = "const" if spaces <= {"const", "param"} else "global"
        elif len(spaces) > 1:
            raise CannotEmulate("the emulator lacks an access to several state spaces at once")
        else:
            space = spaces.pop().replace("shared", "shared::cluster")
    if space == "global":
        return batch.device.memory
    if space == "shared::cluster" and batch.cluster_size > 1:
        return Unwatched(batch)
    if space.startswith("shared"):
        return batch.shared
    return batch.local if space == "local" else batch.device.constants


def _may_be_constant(addresses: Array, on: Array) -> bool:
    """A module's own variables are global too, but kept apart."""
    return bool((addresses.item(0) if on is ALL else int(addresses.max())) >> WINDOW_SHIFT)


class Unwatched:
    """The shared memory of a whole cluster, with no search for races."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def load(self, addresses: Array, size: int, on: Array) -> Array:
        programs, offsets = self.locate(addresses, size, on, "load")
        return self._batch.shared.peek(offsets, size, programs)

    def store(self, addresses: Array, values: Array, on: Array) -> None:
        programs, offsets = self.locate(addresses, values.itemsize, on, "store")
        self._batch.shared.poke(offsets, values, on, programs)

    def locate(self, addresses: Array, size: int, on: Array, access: str) -> tuple[Array, Array]:
        """The program and the offset of each access."""
        batch, addresses = self._batch, addresses.astype(np.uint32)
        ranks = (addresses >> RANK_SHIFT).astype(np.int64) * on - 1
        if ranks.max() >= batch.cluster_size:
            raise DeviceFault(f"illegal memory access: a {access} outside the shared memory of the cluster")
        own = np.arange(batch.shape[0])[:, None]
        programs = np.where(ranks < 0, own, own - own % batch.cluster_size + ranks)
        return programs, batch.shared.offsets(addresses % (1 << RANK_SHIFT), size, on, access)
