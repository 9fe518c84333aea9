"""The operands that `wgmma` is still reading from shared memory. Whatever changes one before the wait is a race."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from triton_matrix_probe.emulator.errors import Race
from triton_matrix_probe.emulator.lanes import NONE, WARPGROUP, Array, spread
from triton_matrix_probe.emulator.pending import Groups, Work
from triton_matrix_probe.emulator.private_memory import SharedMemory
from triton_matrix_probe.emulator.shared_matrices import PIECE


class _Operand(NamedTuple):
    offsets: Array  # of its pieces, for one warpgroup after another
    pieces: Array
    stores: int  # that shared memory had seen when it was read


class RunningProducts:
    def __init__(self, shape: tuple[int, int], shared: SharedMemory) -> None:
        self._shape = shape
        self._shared = shared
        self._groups = Groups()
        self._operands: dict[Work, _Operand] = {}
        self._in_use: Array | None = None  # for each piece of shared memory, in any program

    def begin(self, on: Array, offsets: Array, pieces: Array) -> None:
        operand = _Operand(offsets, pieces, self._shared.stores)
        work = self._groups.begin(on, partial(self._require_unchanged, operand, "is overwritten"))
        self._operands[work], self._in_use = operand, None

    def commit(self, on: Array) -> None:
        self._groups.commit(on)

    def wait(self, on: Array, unfinished: int) -> None:
        self._groups.wait(on, unfinished)
        self._operands = {work: operand for work, operand in self._operands.items() if work.threads is not NONE}
        self._in_use = None

    def check_copy(self, offsets: Array, values: Array, on: Array, program: int | None = None) -> None:
        """An asynchronous copy begins, and may land at any time from now on."""
        if not self._operands or not self._pieces_in_use()[offsets // PIECE].any():
            return
        before = self._shared.peek(offsets, values.itemsize, program)
        self._shared.poke(offsets, values, on, program)
        for work, operand in self._operands.items():
            self._require_unchanged(operand, "may be overwritten by a copy that begins", work.threads)
        self._shared.poke(offsets, before, on, program)

    def _pieces_in_use(self) -> Array:
        if self._in_use is None:
            self._in_use = np.zeros(self._shared.capacity // PIECE, bool)
            for operand in self._operands.values():
                self._in_use[operand.offsets // PIECE] = True
        return self._in_use

    def _require_unchanged(self, operand: _Operand, event: str, threads: Array) -> None:
        if self._shared.stores == operand.stores:
            return
        changed = self._shared.peek(operand.offsets, PIECE).view(np.uint64) != operand.pieces.view(np.uint64)
        by_warpgroup = changed.reshape(self._shape[0], self._shape[1] // WARPGROUP, -1).any(axis=2)
        if (by_warpgroup & spread(threads, self._shape)[:, ::WARPGROUP]).any():
            raise Race(f"race in shared memory: an operand of wgmma {event} before the wait for it")
