"""Gets environments ready, a few at a time, and says what each build is doing."""

import asyncio
import contextlib
from collections.abc import Callable

from triton_matrix.environments import news
from triton_matrix.plan.cells import Environment, EnvironmentSpec, Prepare
from triton_matrix.running.threads import in_thread

_BUILDS_AT_ONCE = 2


class Builds:
    def __init__(self, prepare: Prepare, say: Callable[[str], None]) -> None:
        self.activities: dict[str, str] = {}  # by the name of each environment that is being built
        self._prepare = prepare
        self._say = say
        self._turns = asyncio.Semaphore(_BUILDS_AT_ONCE)

    async def prepare(self, spec: EnvironmentSpec) -> Environment:
        loop = asyncio.get_running_loop()

        def listen(activity: str) -> None:
            with contextlib.suppress(RuntimeError):  # the run has ended
                loop.call_soon_threadsafe(self._note, spec.name, activity)

        def prepare() -> Environment:
            news.listener.set(listen)
            return self._prepare(spec)

        async with self._turns:
            self.activities[spec.name] = "getting ready"
            try:
                return await in_thread(prepare)
            finally:
                self.activities.pop(spec.name, None)

    def _note(self, name: str, activity: str) -> None:
        if name in self.activities:
            self.activities[name] = activity
            self._say(f"{name}: {activity}")
