"""Gives each compile to a worker, unless its outcome is cached or another worker is already at it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from triton_matrix.running import ptx_only
from triton_matrix.running.capacity import Capacity
from triton_matrix.running.compile_cache import CompileCache
from triton_matrix.running.compile_order import CompileOrder, Place
from triton_matrix.running.workers import Workers, is_failure, name_of
from triton_matrix.running.zygotes import Zygote
from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.failures import Failure
from triton_matrix_probe.contract.messages import Built, Outcome
from triton_matrix_probe.contract.records import Gpu


@dataclass(frozen=True, kw_only=True)
class Asker:
    """Who wants a compile."""

    zygote: Zygote
    target: Gpu
    step: int  # the compile is due by this one at the latest
    on_miss: Callable[[], None]  # it is not in the cache


class CompileQueue:
    def __init__(self, cache: CompileCache, capacity: Capacity, timeout: float, say: Callable[[str], None]) -> None:
        self.asked = 0  # of those that are not in the cache
        self.done = 0
        self._workers = Workers(cache, capacity, timeout, say)
        self.endless = self._workers.endless
        self.cache = cache
        self._order = CompileOrder()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by key
        self._places: dict[str, Place] = {}  # by key
        self._built = 0
        self._cpu_seconds = 0.0  # of those that were built

    @property
    def seconds_per_compile(self) -> float:
        return self._cpu_seconds / max(self._built, 1)

    async def answer(self, request: messages.Compile, asker: Asker) -> messages.Compiled:
        key = request.key
        place = self._places.setdefault(key, self._order.place(request, asker.target))
        place.step = min(place.step, asker.step)  # for whoever is already waiting with it, too
        async with self._turns[key]:
            outcome = self.cache.get(key) or ptx_only.from_the_whole(request, self.cache)
            if outcome is None and self.endless.has(key, name_of(request)):
                outcome = self._workers.timed_out
            elif outcome is None:
                outcome = await self._measure(ptx_only.what_is_left(request, self.cache), asker, place)
        self._order.note(place, outcome, asker.target)
        binary_path = str(self.cache.path(outcome.binary)) if isinstance(outcome, Built) else ""
        return messages.Compiled(key, outcome, binary_path)

    async def _measure(self, request: messages.Compile, asker: Asker, place: Place) -> Outcome:
        is_compile = request.job.spot_check is None
        if is_compile:
            asker.on_miss()
        self.asked += is_compile
        try:
            outcome = await self._workers.compile(asker.zygote, request, partial(self._order.priority, place))
            if not is_failure(outcome, "host") and not is_failure(outcome, "timeout"):
                self.cache.put(request.key, outcome)
        except OSError as error:
            outcome = Failure("host", f"{error.strerror}: {error.filename or 'the cache'}")
        except asyncio.CancelledError:
            self.asked -= is_compile
            raise
        self.done += is_compile
        if isinstance(outcome, Built):
            self._built += 1
            self._cpu_seconds += outcome.seconds
        return outcome
