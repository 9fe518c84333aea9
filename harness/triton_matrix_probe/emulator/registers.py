"""The registers of a batch, by slot.

A tensor core's sum usually goes straight into its next product. So it stays one matrix, and is dealt out to its
registers only when some other instruction reads one.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from triton_matrix_probe.emulator import fragments
from triton_matrix_probe.emulator.lanes import NONE, Array


@dataclass(eq=False)
class Sum:
    matrix: Array  # (warps, rows, columns)
    slots: tuple[int, ...]
    shape: tuple[int, int]  # of the batch

    @cached_property
    def by_slot(self) -> dict[int, Array]:
        return dict(zip(self.slots, fragments.registers_of_sum(self.matrix, self.shape)))


class Registers(dict[int, Array]):
    """A slot is missing for as long as its value is only in a `Sum`."""

    def __init__(self, values: Iterable[Array]) -> None:
        super().__init__(enumerate(values))
        self._sums: dict[int, Sum] = {}

    def __missing__(self, slot: int) -> Array:
        value = self[slot] = self._sums.pop(slot).by_slot[slot]
        return value

    def hold(self, total: Sum) -> None:
        for slot in self.keys() & total.slots:
            del self[slot]
        self._sums.update(dict.fromkeys(total.slots, total))

    def held(self, slots: tuple[int, ...]) -> Array | None:
        """The matrix that just these slots hold, if nothing has touched any of them since."""
        total, *others = set(map(self._sums.get, slots))
        intact = total and not others and total.slots == slots and self.keys().isdisjoint(slots)
        return total.matrix if total and intact else None

    def drop(self, slots: Iterable[int]) -> None:
        for slot in slots:
            self[slot] = NONE
            self._sums.pop(slot, None)
