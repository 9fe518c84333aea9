"""The operands that `wgmma` is still reading from shared memory. Whatever changes one before the wait is a race, and so
is another warp's store that no barrier has put before the product.

A change includes an asynchronous copy, which may land as soon as it begins. But GPUs show it only for the first group
of copies after the product. Later ones queue behind that group, and an H100 passes kernels that count on it, so they
get a warning.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from triton_matrix_probe.emulator.errors import Race
from triton_matrix_probe.emulator.lanes import NONE, WARPGROUP, Array, spread
from triton_matrix_probe.emulator.pending import Groups, Work
from triton_matrix_probe.emulator.private_memory import SharedMemory
from triton_matrix_probe.emulator.races import Access
from triton_matrix_probe.emulator.shared_matrices import PIECE


@dataclass(frozen=True, eq=False)
class _Operand:
    offsets: Array  # of its pieces, for one warpgroup after another
    pieces: Array
    stores: int  # These two count what had happened when it was read.
    groups_of_copies: int


class RunningProducts:
    def __init__(self, shape: tuple[int, int], shared: SharedMemory, warn: Callable[[str], None]) -> None:
        self.groups_of_copies = 0  # that have begun
        self._shape = shape
        self._shared = shared
        self._warn = warn
        self._groups = Groups()
        self._watched: dict[_Operand, Work] = {}
        self._in_use: Array | None = None  # for each piece of shared memory, in any program

    def begin(self, on: Array, offsets: Array, pieces: Array) -> None:
        self._shared.races.check_after_stores(self._loads(on, offsets))
        operand = _Operand(offsets, pieces, self._shared.stores, self.groups_of_copies)
        self._watched[operand], self._in_use = self._groups.begin(on, partial(self._finish, operand)), None

    def commit(self, on: Array) -> None:
        self._groups.commit(on)

    def wait(self, on: Array, unfinished: int) -> None:
        self._groups.wait(on, unfinished)
        self._watched = {operand: work for operand, work in self._watched.items() if work.threads is not NONE}
        self._in_use = None

    def check_copy(self, offsets: Array, values: Array, on: Array, program: int | None = None) -> None:
        """An asynchronous copy begins."""
        if not self._watched or not self._pieces_in_use()[offsets // PIECE].any():
            return
        before = self._shared.peek(offsets, values.itemsize, program)
        self._shared.poke(offsets, values, on, program)
        changed = [operand for operand, work in self._watched.items() if self._has_changed(operand, work.threads)]
        self._shared.poke(offsets, before, on, program)
        for operand in changed:
            if operand.groups_of_copies == self.groups_of_copies:
                raise Race("race in shared memory: a copy over an operand of wgmma begins before the wait for it")
            self._warn("it is right only if a wgmma ends before a later copy overwrites its operand")
            del self._watched[operand]
            self._in_use = None

    def _loads(self, on: Array, offsets: Array) -> Iterator[Access]:
        """Each piece counts as read by one thread of its warpgroup."""
        by_warpgroup = offsets.reshape(len(offsets), self._shape[1] // WARPGROUP, -1)
        for first in range(0, by_warpgroup.shape[2], WARPGROUP):
            share = by_warpgroup.take(np.arange(first, first + WARPGROUP), axis=2, mode="wrap")
            yield Access(share.reshape(len(offsets), -1), PIECE, on)

    def _finish(self, operand: _Operand, threads: Array) -> None:
        if operand in self._watched and self._has_changed(operand, threads):
            raise Race("race in shared memory: an operand of wgmma is overwritten before the wait for it")

    def _pieces_in_use(self) -> Array:
        if self._in_use is None:
            self._in_use = np.zeros(self._shared.capacity // PIECE, bool)
            for operand in self._watched:
                self._in_use[operand.offsets // PIECE] = True
        return self._in_use

    def _has_changed(self, operand: _Operand, threads: Array) -> bool:
        if not self._shared.may_have_changed(operand.offsets, operand.stores):
            return False
        changed = self._shared.peek(operand.offsets, PIECE).view(np.uint64) != operand.pieces.view(np.uint64)
        by_warpgroup = changed.reshape(self._shape[0], self._shape[1] // WARPGROUP, -1).any(axis=2)
        return bool((by_warpgroup & spread(threads, self._shape)[:, ::WARPGROUP]).any())
