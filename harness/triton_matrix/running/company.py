"""Lets a pass have the machine to itself, when its tests may have collided with those of another runner.

Plain pytest runs one test at a time, so a suite may use a fixed file name or port. We run it several times at once.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from pathlib import Path


class Company:
    """All the runners of one command."""

    def __init__(self, mark: Path) -> None:
        """A runner makes the file `mark` before its suite changes anything that the others can see."""
        self.mark = mark
        self._runners = 0
        self._have_overlapped = False
        self._door = asyncio.Lock()
        self._passes = 0
        self._no_passes = asyncio.Event()

    def may_collide(self) -> bool:
        return self._have_overlapped and self.mark.exists()

    @contextlib.contextmanager
    def runner(self) -> Iterator[None]:
        self._runners += 1
        self._have_overlapped |= self._runners > 1
        try:
            yield
        finally:
            self._runners -= 1

    @contextlib.asynccontextmanager
    async def together(self) -> AsyncIterator[None]:
        async with self._door:
            self._passes += 1
            self._no_passes.clear()
        try:
            yield
        finally:
            self._passes -= 1
            if not self._passes:
                self._no_passes.set()

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Waits for the passes that have begun, and lets no other begin."""
        async with self._door:
            if self._passes:
                await self._no_passes.wait()
            yield
