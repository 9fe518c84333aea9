"""Shares the cores and the free memory between compiles and runners.

Compiles come first. A runner starts only when they leave a core idle, so that no more of pytest and torch is in memory
than it takes to keep the workers fed. Both hold within a step: nothing waits for work that is queued for a later one.
"""

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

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


class Priority(NamedTuple):
    """The lowest goes first, and of equals the one that asked first."""

    step: int  # of `contract/steps.py`
    after_compiles: bool = False  # it is other work for a worker, which waits for the compiles of its step
    rank: tuple[int, ...] = ()


@dataclass(eq=False)
class _Request:
    priority: Callable[[], Priority]  # it may change while the request waits
    alone: bool = False
    step: int = 0  # at which it was admitted
    turn: asyncio.Future[None] = field(default_factory=lambda: asyncio.get_running_loop().create_future())


class Capacity:
    def __init__(self, cores: int, measure: Callable[[], int] = free_memory) -> None:
        self.cores = cores
        self._measure = measure
        self._free = measure()
        self._measured_at = 0.0
        self._compiling: list[_Request] = []
        self._runners: list[_Request] = []
        self._waiting_runners: Counter[int] = Counter()  # by step
        self._compile_queue: list[_Request] = []
        self._runner_queue: list[_Request] = []

    @contextlib.asynccontextmanager
    async def compile_slot(self, priority: Callable[[], Priority], alone: bool = False) -> AsyncIterator[None]:
        """With `alone`, no other compile runs meanwhile."""
        request = _Request(priority, alone)
        self._compile_queue.append(request)
        try:
            self.admit()
            await request.turn
            yield
        finally:
            if request in self._compiling:
                self._compiling.remove(request)
                self._free += _COMPILE_BYTES
                self.admit()

    @contextlib.asynccontextmanager
    async def runner_slot(self, priority: Callable[[], Priority]) -> AsyncIterator[None]:
        request = _Request(priority)
        self._runner_queue.append(request)
        try:
            self._admit_soon()
            await request.turn
            yield
        finally:
            if request in self._runners:
                self._runners.remove(request)
                self._admit_soon()

    def runner_waits(self, step: int, waits: bool) -> None:
        self._waiting_runners[step] += 1 if waits else -1
        if waits:
            self._admit_soon()

    def _admit_soon(self) -> None:
        """Whoever is about to ask gets to, first."""
        asyncio.get_running_loop().call_later(0.01, self.admit)

    def admit(self) -> None:
        now = asyncio.get_running_loop().time()
        if now - self._measured_at > _SETTLING_SECONDS:
            self._free, self._measured_at = self._measure(), now
        while len(self._compiling) < self.cores and (request := _first_in(self._compile_queue)):
            if not self._has_room_to_compile(request):
                break
            self._start(request, self._compile_queue, self._compiling, _COMPILE_BYTES)
        while (request := _first_in(self._runner_queue)) and self._has_room_for_runner(request.priority().step):
            self._start(request, self._runner_queue, self._runners, _RUNNER_BYTES)

    def _start(self, request: _Request, queue: list[_Request], at_work: list[_Request], needed_bytes: int) -> None:
        queue.remove(request)
        at_work.append(request)
        self._free -= needed_bytes
        request.step = request.priority().step
        request.turn.set_result(None)

    def _has_room_to_compile(self, request: _Request) -> bool:
        if not self._compiling:
            return True
        if any(each.alone for each in (request, *self._compiling)):
            return False
        busy = len(self._compiling) + self._busy_runners(up_to=request.priority().step - 1)
        return busy < self.cores and self._free > _COMPILE_BYTES

    def _has_room_for_runner(self, step: int) -> bool:
        if not self._runners:
            return True
        # One runner more than there are cores keeps the workers fed while the others wait.
        if _count(self._runners, up_to=step) > self.cores or self._free <= _RUNNER_BYTES:
            return False
        has_idle_core = _count(self._compiling, up_to=step) + self._busy_runners(up_to=step) < self.cores
        return has_idle_core and not any(each.priority().step <= step for each in self._compile_queue)

    def _busy_runners(self, up_to: int) -> int:
        waiting = sum(count for step, count in self._waiting_runners.items() if step <= up_to)
        return _count(self._runners, up_to) - waiting


def _first_in(queue: list[_Request]) -> _Request | None:
    """It drops those that were cancelled."""
    queue[:] = [request for request in queue if not request.turn.cancelled()]
    return min(queue, key=lambda request: request.priority(), default=None)


def _count(requests: list[_Request], up_to: int) -> int:
    return sum(request.step <= up_to for request in requests)
