"""Where each thread of a batch is: ready to run a block, polling, at a barrier, or done."""

from __future__ import annotations

from dataclasses import dataclass, field

from triton_matrix_probe.emulator.code import Block
from triton_matrix_probe.emulator.lanes import ALL, NONE, WARP, Array, both, either, spread, without
from triton_matrix_probe.emulator.races import Races


@dataclass
class _Barrier:
    count: int | None  # None stands for every thread that has not exited.
    programs: int  # how many take part: more than one for a cluster's
    arrived: Array = field(default_factory=lambda: NONE)
    waiting: list[tuple[Block, Array]] = field(default_factory=list)


class Threads:
    def __init__(self, shape: tuple[int, int], entry: Block, races: Races) -> None:
        self.exited = NONE
        self.ready: dict[Block, Array] = {entry: ALL}
        self.polling: list[tuple[Block, Array]] = []
        self._shape = shape
        self._races = races
        self._barriers: dict[int, _Barrier] = {}

    @property
    def at_barriers(self) -> bool:
        return any(barrier.waiting for barrier in self._barriers.values())

    def send(self, block: Block | None, on: Array) -> None:
        while block is not None and not block.steps:
            block = block.following
        if block is None:
            self.exited = either(self.exited, on)
            for barrier in list(self._barriers.values()):
                self._release(barrier)
        else:
            self.ready[block] = either(self.ready[block], on) if block in self.ready else on

    def take(self) -> tuple[Block, Array]:
        """The next block to run, and the threads that run it."""
        if len(self.ready) == 1:
            return self.ready.popitem()
        blocks = sorted(self.ready, key=lambda block: block.rank)
        whole = (block for block in blocks if not block.needs_whole_warps or self.are_whole_warps(self.ready[block]))
        block = next(whole, blocks[0])
        return block, self.ready.pop(block)

    def wake(self) -> None:
        polling, self.polling = self.polling, []
        for block, on in polling:
            self.send(block, on)

    def are_whole_warps(self, on: Array) -> bool:
        return (
            on.shape[1] == 1 or not (self._by_warp(on).any(axis=2) > self._by_warp(on | self.exited).all(axis=2)).any()
        )

    def arrive(self, name: int, count: int | None, on: Array, then: Block | None, programs: int = 1) -> None:
        """The threads wait for the rest and `then` go on, unless that is None."""
        if on is ALL and count in (None, self._shape[1]) and name not in self._barriers:
            self._races.synchronise(ALL)
            if then is not None:
                self.send(then, ALL)
            return
        barrier = self._barriers.setdefault(name, _Barrier(count, programs))
        barrier.count, barrier.arrived = count, either(barrier.arrived, on)
        if then is None:
            self._races.synchronise(on)
        else:
            barrier.waiting.append((then, on))
        self._release(barrier)
        if barrier.arrived is NONE:
            self._barriers.pop(name, None)

    def wait(self, name: int, on: Array, then: Block) -> None:
        """Threads that have arrived earlier, without waiting, now wait."""
        barrier = self._barriers.get(name)
        held = NONE if barrier is None else both(on, barrier.arrived)
        if barrier is not None and held is not NONE:
            barrier.waiting.append((then, held))
        if (free := without(on, held)) is not NONE:
            self.send(then, free)

    def _release(self, barrier: _Barrier) -> None:
        present = self._by_warp(barrier.arrived | self.exited).all(axis=2)
        if barrier.count is not None:
            warps = (present & self._by_warp(barrier.arrived).any(axis=2)).sum(axis=1)
            complete = warps * WARP >= barrier.count
        elif len(present) > 1:
            complete = present.reshape(-1, barrier.programs * present.shape[1]).all(axis=1).repeat(barrier.programs)
        else:
            complete = present.all(axis=1)
        released = both(barrier.arrived, complete[:, None])
        if released is NONE:
            return
        self._races.synchronise(either(released, self.exited))
        waiting, barrier.arrived = barrier.waiting, without(barrier.arrived, released)
        barrier.waiting = [(block, rest) for block, on in waiting if (rest := without(on, released)) is not NONE]
        for block, on in waiting:
            if (going := both(on, released)) is not NONE:
                self.send(block, going)

    def _by_warp(self, mask: Array) -> Array:
        return spread(mask, (len(mask), self._shape[1])).reshape(len(mask), -1, WARP)
