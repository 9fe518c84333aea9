"""Shares the cores and the free memory between compiles and runners.

Compiles come first. A runner starts only when they leave a core idle, so that no more of pytest and torch is in memory
than it takes to keep the workers fed.
"""

import asyncio
import contextlib
import heapq
import itertools
from collections import deque
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import psutil

# What must be free before one more starts. Nothing waits for memory when nothing else is running.
_COMPILE_BYTES = 1 << 30
_RUNNER_BYTES = 3 << 29
# What has only just started has not taken its memory yet.
_SETTLING_SECONDS = 0.5

_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "memory.stat", "total_inactive_file"),
)


def free_memory(mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The least that the machine and each control group around this process have left."""
    free: int = psutil.virtual_memory().available
    groups = {mount, mount / "memory"}
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                own = Path(group.lstrip("/"))
                groups |= {mount / controllers / each for each in (own, *own.parents)}
    for directory, (limit, usage, statistics, reclaimable) in itertools.product(groups, _CGROUP_FILES):
        with contextlib.suppress(OSError, ValueError, KeyError):  # no such file, or a limit of "max"
            left = int((directory / limit).read_text()) - int((directory / usage).read_text())
            counts = dict(line.split() for line in (directory / statistics).read_text().splitlines())
            free = min(free, left + int(counts[reclaimable]))
    return free


class Capacity:
    def __init__(self, cores: int, measure: Callable[[], int] = free_memory) -> None:
        self.cores = cores
        self._measure = measure
        self._free = measure()
        self._measured_at = 0.0
        self._compiling = 0
        self._alone = False
        self._runners = 0
        self._waiting_runners = 0
        self._compile_queue: deque[tuple[bool, asyncio.Future[None]]] = deque()
        self._runner_queue: list[tuple[tuple[int, ...], int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    @contextlib.asynccontextmanager
    async def compile_slot(self, alone: bool = False) -> AsyncIterator[None]:
        """With `alone`, no other compile runs meanwhile."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._compile_queue.append((alone, turn))
        try:
            self.admit()
            await turn
            yield
        finally:
            if turn.done() and not turn.cancelled():
                self._compiling, self._alone = self._compiling - 1, False
                self._free += _COMPILE_BYTES
                self.admit()

    @contextlib.asynccontextmanager
    async def runner_slot(self, rank: tuple[int, ...]) -> AsyncIterator[None]:
        """The lowest `rank` goes first."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._runner_queue, (rank, next(self._arrivals), turn))
        try:
            self._admit_soon()
            await turn
            yield
        finally:
            if turn.done() and not turn.cancelled():
                self._runners -= 1
                self._admit_soon()

    def runner_waits(self, waits: bool) -> None:
        self._waiting_runners += 1 if waits else -1
        if waits:
            self._admit_soon()

    def _admit_soon(self) -> None:
        """Whoever is about to ask gets to, first."""
        asyncio.get_running_loop().call_later(0.01, self.admit)

    def admit(self) -> None:
        now = asyncio.get_running_loop().time()
        if now - self._measured_at > _SETTLING_SECONDS:
            self._free, self._measured_at = self._measure(), now
        while self._compile_queue and self._has_room_to_compile(self._compile_queue[0][0]):
            alone, turn = self._compile_queue.popleft()
            if not turn.cancelled():
                self._compiling, self._alone = self._compiling + 1, alone
                self._free -= _COMPILE_BYTES
                turn.set_result(None)
        while self._runner_queue and self._has_room_for_runner():
            *_, turn = heapq.heappop(self._runner_queue)
            if not turn.cancelled():
                self._runners += 1
                self._free -= _RUNNER_BYTES
                turn.set_result(None)

    def _has_room_to_compile(self, alone: bool) -> bool:
        if not self._compiling:
            return True
        return not alone and not self._alone and self._compiling < self.cores and self._free > _COMPILE_BYTES

    def _has_room_for_runner(self) -> bool:
        if not self._runners:
            return True
        busy = self._compiling + self._runners - self._waiting_runners
        has_idle_core = not self._compile_queue and busy < self.cores
        # One runner more than there are cores keeps the workers fed while the others wait.
        return has_idle_core and self._runners <= self.cores and self._free > _RUNNER_BYTES
