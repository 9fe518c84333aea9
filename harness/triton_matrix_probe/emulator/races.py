"""Finds warps that touch the same bytes of shared memory with no synchronisation between.

A warp's accesses are kept until it next takes part in any synchronisation. Nothing can have ordered them before
another warp's until then, so a conflict among those that are kept is a race. It counts only if the order could show.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from triton_matrix_probe.emulator.errors import Race
from triton_matrix_probe.emulator.lanes import ALL, NONE, UNITS, WARP, Array, both, spread, without

_MOST_KEPT = 2048
_MOST_PATTERNS = 128


class Access(NamedTuple):
    offsets: Array
    size: int
    on: Array
    old: Array | None = None  # Only a store has these two.
    new: Array | None = None


class Races:
    def __init__(self, programs: int, threads: int) -> None:
        self.disagreement = ""  # Describes the first time that warps left different values in one place.
        self._shape = programs, threads
        self._threads = np.arange(threads)[None]
        self._warps = (self._threads // WARP).astype(np.int8)
        self._kept: list[Access] = []
        self._unchecked = False
        self._apart: set[tuple[Any, ...]] = set()  # Loops repeat patterns in which no two warps meet.

    def note(self, access: Access) -> None:
        self._kept.append(access)
        self._unchecked = True
        if len(self._kept) > _MOST_KEPT:
            self.synchronise(ALL)

    def check_after_stores(self, loads: Iterable[Access]) -> None:
        """For loads whose conflicts with later stores are judged elsewhere. They are not kept."""
        if stores := [access for access in self._kept if access.new is not None]:
            kept, disagreement, self._kept = self._kept, self.disagreement, [*stores, *loads]
            for programs in self._programs_alike():
                self._check(programs)
            self._kept, self.disagreement = kept, disagreement  # A later store may yet settle one.

    def synchronise(self, on: Array) -> None:
        """The warps of these threads take part in a synchronisation."""
        if self._unchecked:
            self._unchecked = False
            if any(access.new is not None for access in self._kept):
                for programs in self._programs_alike():
                    self._check(programs)
        if on is ALL:
            self._kept.clear()
        elif self._kept:
            rows = len(on)
            warps = spread(on, (rows, self._shape[1])).reshape(rows, -1, WARP).any(axis=2)
            gone = both(ALL, warps.repeat(WARP, axis=1))
            rest = (access._replace(on=without(access.on, gone)) for access in self._kept)
            self._kept = [access for access in rest if access.on is not NONE]

    def _programs_alike(self) -> Iterable[list[int]]:
        """Groups of programs whose threads all touched the same places."""
        varying = {id(each): each for access in self._kept for each in (access.offsets, access.on) if len(each) > 1}
        if not varying:
            return [list(range(self._shape[0]))]
        rows = np.concatenate([np.ascontiguousarray(each).view(np.uint8) for each in varying.values()], axis=1)
        groups: dict[bytes, list[int]] = {}
        for program, row in enumerate(rows):
            groups.setdefault(row.tobytes(), []).append(program)
        return groups.values()

    def _check(self, programs: list[int]) -> None:
        program = programs[0]
        pattern = tuple(_pattern(access, program) for access in self._kept)
        if pattern in self._apart:
            return
        unit = min(8, *(access.size for access in self._kept))
        stores = [access for access in self._kept if access.new is not None]
        loads = [access for access in self._kept if access.new is None]
        cells, warps = self._touched(stores, program, unit)
        loaded_cells, loaders = self._touched(loads, program, unit)
        last_writer = np.full(max(cells.max(initial=0), loaded_cells.max(initial=0)) + 1, -1, np.int8)
        last_writer[cells] = warps
        writers = last_writer[loaded_cells]
        if (last_writer[cells] == warps).all() and ((writers < 0) | (writers == loaders)).all():
            if len(self._apart) < _MOST_PATTERNS:
                self._apart.add(pattern)
            return

        old = self._values([(access.old, access.on) for access in stores], programs, unit)
        new = self._values([(access.new, access.on) for access in stores], programs, unit)
        last_store = np.full((self._shape[1] // WARP, len(last_writer)), -1)  # by each warp to each cell
        last_store[warps, cells] = np.arange(len(cells))
        changed = np.zeros(len(last_writer), bool)
        changed[cells[(old != new).any(axis=0)]] = True
        # Warps that hold copies of one value all store it, and each may then load it.
        disagree = (new[:, last_store[warps, cells]] != new[:, last_store[last_writer[cells], cells]]).any(axis=0)
        exposed = changed[loaded_cells] & (last_store[loaders, loaded_cells] < 0)

        def describe(verb: str, by: Array, touched: Array) -> str:
            byte, writer = touched[0] * unit, last_writer[touched[0]]
            conflict = f"warp {by[0]} {verb} byte {byte}, which warp {writer} writes"
            return f"race in shared memory: {conflict}, with no barrier between"

        if exposed.any():
            raise Race(describe("reads", loaders[exposed], loaded_cells[exposed]))
        if disagree.any() and not self.disagreement:
            self.disagreement = describe("writes", warps[disagree], cells[disagree])

    def _touched(self, accesses: list[Access], program: int, unit: int) -> tuple[Array, Array]:
        """Each cell of `unit` bytes that they touch, and the warp that does."""
        cells, warps = [np.empty(0, np.int64)], [np.empty(0, np.int8)]
        for size, alike in itertools.groupby(accesses, lambda access: access.size):
            rows = [
                (self._row(each.offsets, each.on, program), self._row(self._warps, each.on, program)) for each in alike
            ]
            offsets, by = map(np.concatenate, zip(*rows))
            cells.append((offsets[:, None] // unit + np.arange(size // unit)).ravel())
            warps.append(by.repeat(size // unit))
        return np.concatenate(cells), np.concatenate(warps)

    def _values(self, stored: list[tuple[Array, Array]], programs: list[int], unit: int) -> Array:
        """A row for each program, in the order of `_touched`."""
        parts = []
        for values, on in stored:
            threads = self._row(self._threads, on, programs[0])
            chosen = spread(values, self._shape).take(programs, axis=0).take(threads, axis=1)
            parts.append(chosen.view(UNITS[unit]))
        return np.concatenate(parts, axis=1)

    def _row(self, values: Array, on: Array, program: int) -> Array:
        threads = self._shape[1]
        row = spread(values[program % len(values)], (threads,))
        return row if on is ALL else row[spread(on[program % len(on)], (threads,))]


def _pattern(access: Access, program: int) -> tuple[bytes, bytes, int, bool]:
    offsets, on = access.offsets[program % len(access.offsets)], access.on[program % len(access.on)]
    return offsets.tobytes(), on.tobytes(), access.size, access.new is None
