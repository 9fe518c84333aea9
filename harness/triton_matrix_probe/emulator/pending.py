"""Asynchronous work. It lands as late as the rules allow, so that a missing wait shows every time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from triton_matrix_probe.emulator.lanes import NONE, Array, both, without

# Finishes the work for some of the threads that began it.
Finish = Callable[[Array], None]


@dataclass(eq=False)
class Work:
    group: Array
    threads: Array  # those for which it has not landed
    finish: Finish

    def land(self, on: Array) -> None:
        due = both(self.threads, on)
        if due is not NONE:
            self.threads = without(self.threads, due)
            self.finish(due)


class Groups:
    """Work that each thread commits in groups, and waits for by leaving only its latest groups unfinished."""

    def __init__(self) -> None:
        self._committed = np.zeros((1, 1), np.int64)
        self._work: list[Work] = []

    def begin(self, on: Array, finish: Finish) -> Work:
        self._work.append(Work(self._committed, on, finish))
        return self._work[-1]

    def commit(self, on: Array) -> None:
        self._committed = self._committed + on

    def wait(self, on: Array, unfinished: int) -> None:
        """With `unfinished` at -1, even work that is not yet committed lands."""
        first_spared = self._committed - unfinished
        group, due = None, NONE
        for work in self._work:
            if work.group is not group:
                group, due = work.group, both(on, work.group < first_spared)
            work.land(due)
        self._work = [work for work in self._work if work.threads is not NONE]

    def waiter_for_all_so_far(self, on: Array) -> Callable[[], None]:
        so_far = self._work = [work for work in self._work if work.threads is not NONE]
        count = len(so_far)

        def wait() -> None:
            for work in so_far[:count]:
                work.land(on)

        return wait


class Mbarrier:
    """The mbarrier at one address of shared memory, in each program of a batch."""

    def __init__(self, programs: int) -> None:
        self.expected, self.missing, self.bytes_due, self.phase = np.zeros((4, programs, 1), np.int64)
        self.deferred: list[Callable[[], None]] = []  # Lands once a thread would otherwise wait in vain.

    def initialise(self, count: Array, programs: Array) -> None:
        for field, value in ((self.expected, count), (self.missing, count), (self.bytes_due, 0), (self.phase, 0)):
            np.copyto(field, value, where=programs)

    def update(self, arrivals: Array = 0, more_bytes: Array = 0) -> None:
        self.bytes_due += more_bytes
        self.missing -= arrivals
        complete = (self.missing == 0) & (self.bytes_due == 0) & (self.expected > 0)
        self.phase += complete
        self.missing += complete * self.expected
