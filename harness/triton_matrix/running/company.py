"""Lets a pass have the machine to itself, when its tests may have collided with those of another runner.

Plain pytest runs one test at a time, so a suite may use a fixed file name or port. We run it several times at once.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path


class Company:
    """All the runners of one command."""

    def __init__(self, mark: Path) -> None:
        """A runner makes the file `mark` before its suite changes anything that the others can see."""
        self.mark = mark
        self._runners = 0
        self._have_overlapped = False
        self._door = asyncio.Lock()
        self._passes: list[tuple[int, Callable[[], None]]] = []  # as `together` was given them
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
    async def together(self, step: int, pause: Callable[[], None]) -> AsyncIterator[None]:
        """`pause` asks the pass to leave as soon as it can."""
        async with self._door:
            self._passes.append((step, pause))
            self._no_passes.clear()
        try:
            yield
        finally:
            self._passes.remove((step, pause))
            if not self._passes:
                self._no_passes.set()

    @contextlib.asynccontextmanager
    async def alone(self, step: int) -> AsyncIterator[None]:
        """Waits for the passes that have begun, and lets no other begin. Those of later steps may take hours."""
        async with self._door:
            for its_step, pause in self._passes:
                if its_step > step:
                    pause()
            if self._passes:
                await self._no_passes.wait()
            yield
