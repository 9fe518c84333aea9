"""Keeps the time of a compile in a way that a busy machine cannot change."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import psutil

from triton_matrix.running.zygotes import Child

_LOOKS_WITHIN_THE_LIMIT = 10
_LONGEST_BETWEEN_LOOKS = 2


class _Usage(NamedTuple):
    cpu_seconds: float
    is_asleep: bool  # it neither runs, nor waits for a core or for the disk


class CompileClock:
    """It counts the CPU time of a process and its tools, and apart from that the time for which they all sleep."""

    def __init__(self, process: Child, limit: float) -> None:
        self.cpu_seconds = 0.0
        self._idle_seconds = 0.0
        self._process = process
        self._limit = limit

    @property
    def seconds(self) -> float:
        return max(self.cpu_seconds, self._idle_seconds)

    @contextlib.asynccontextmanager
    async def running(self, on_look: Callable[[], None] = lambda: None) -> AsyncIterator[None]:
        """It raises TimeoutError once either has reached the limit."""
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(self._watch(deadline, on_look))
            try:
                yield
            finally:
                watcher.cancel()

    async def _watch(self, deadline: asyncio.Timeout, on_look: Callable[[], None]) -> None:
        interval = min(self._limit / _LOOKS_WITHIN_THE_LIMIT, _LONGEST_BETWEEN_LOOKS)
        await asyncio.sleep(interval)  # Most compiles end before the first look, and so cost none.
        first = before = _usage(self._process.pid)
        while self.seconds < self._limit:
            await asyncio.sleep(interval)
            now = _usage(self._process.pid)
            # The sum dips when a tool ends during a look, so rises cannot be added up.
            if now.cpu_seconds - first.cpu_seconds > self.cpu_seconds:
                self.cpu_seconds = now.cpu_seconds - first.cpu_seconds
            elif now.is_asleep and before.is_asleep:
                self._idle_seconds += interval
            before = now
            on_look()
        deadline.reschedule(0)


def _usage(pid: int | None) -> _Usage:
    seconds, states = 0.0, set()
    with contextlib.suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)] if pid else []:
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
            states.add(process.status())
    return _Usage(seconds, states <= {psutil.STATUS_SLEEPING, psutil.STATUS_ZOMBIE})
