"""Runs one pass over a cell in one runner, and in more if it outlasts the time that one takes to start.

A lane is a series of runners: when one dies, the next takes the tests that it left.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from triton_matrix.config.errors import NotRunError
from triton_matrix.plan.cells import Device
from triton_matrix.running.capacity import Capacity, Priority
from triton_matrix.running.company import Company
from triton_matrix.running.compile_queue import CompileQueue
from triton_matrix.running.supervisor import NotLoadedInCompanyError, Supervisor
from triton_matrix.running.work import Timeouts, Watch, Work
from triton_matrix.running.zygotes import Zygote
from triton_matrix_probe.contract import steps
from triton_matrix_probe.contract.messages import Orders

_MOST_FRUITLESS_RUNNERS = 3


class Seats(Protocol):
    """What a runner occupies while it runs."""

    count: int

    def take(self, lane: int) -> contextlib.AbstractAsyncContextManager[Mapping[str, str]]:
        """Waits for one, and gives the variables that go with it."""

    def runner_waits(self, waits: bool) -> None: ...


class Cores:
    def __init__(self, capacity: Capacity, rank: int, step: int) -> None:
        self.count = capacity.cores
        self._step = step
        self._capacity = capacity
        self._rank = rank

    @contextlib.asynccontextmanager
    async def take(self, lane: int) -> AsyncIterator[Mapping[str, str]]:
        # A second runner repeats the cell's imports, so every other cell's first comes before it.
        async with self._capacity.runner_slot(lambda: Priority(self._step, rank=(lane, self._rank))):
            yield {}

    def runner_waits(self, waits: bool) -> None:
        self._capacity.runner_waits(self._step, waits)

    def one_at_once(self) -> "Cores":
        """A single core, which does not wait for the work of a later step."""
        cores = Cores(self._capacity, self._rank, steps.FIRST_OF_EACH)
        cores.count = 1
        return cores


class Gpus:
    def __init__(self, count: int, free: asyncio.Queue[Device]) -> None:
        """All the cells that use these GPUs share the queue."""
        self.count = count
        self.seconds_held = 0.0
        self._free = free

    @contextlib.asynccontextmanager
    async def take(self, lane: int) -> AsyncIterator[Mapping[str, str]]:
        device = await self._free.get()
        taken = time.monotonic()
        try:
            yield device.visibility
        finally:
            self.seconds_held += time.monotonic() - taken
            self._free.put_nowait(device)

    def runner_waits(self, waits: bool) -> None:
        """It keeps its GPU meanwhile."""


@dataclass(frozen=True, kw_only=True)
class RunnerSetup:
    """All that it takes to start a cell's runners."""

    orders: Orders
    zygote: Callable[[], Awaitable[Zygote]]
    compiles: CompileQueue
    timeouts: Timeouts
    company: Company
    watch: Watch


async def run(work: Work, setup: RunnerSetup, seats: Seats) -> None:
    company, step = setup.company, setup.watch.step
    work.resume()
    try:
        while work.remains:
            async with company.alone(step) if work.alone else company.together(step, work.pause):
                await _run(work, setup, seats)
            work.resume()
    except NotLoadedInCompanyError:
        listing = Work(results=work.results, deliver=work.deliver, make_batches=list, alone=True)
        await run(listing, setup, seats)
        work.not_loaded.update(listing.not_loaded)
        if work.results.owed:
            await run(work, setup, seats)


async def _run(work: Work, setup: RunnerSetup, seats: Seats) -> None:
    lanes = _Lanes(work, setup, seats)
    tasks = {asyncio.create_task(lanes.run_lane(number)) for number in range(1 if work.alone else seats.count)}
    try:
        while tasks and (work.remains or lanes.running):
            done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class _Lanes:
    def __init__(self, work: Work, setup: RunnerSetup, seats: Seats) -> None:
        self.running: dict[int, float] = {}  # when the present runner of each lane began
        self._work = work
        self._setup = setup
        self._seats = seats
        self._first_began = 0.0
        self._start_up_seconds = 0.0  # what the first runner took to list the tests

    async def run_lane(self, number: int) -> None:
        is_extra = number > 0
        if is_extra:
            await self._work.listed.wait()
            self._start_up_seconds = self._start_up_seconds or time.monotonic() - self._first_began
            await asyncio.sleep(self._start_up_seconds)
        fruitless = 0
        while self._work.remains:
            zygote = await self._setup.zygote()
            async with self._seats.take(number) as variables:
                if not self._work.remains or (is_extra and self._rest_is_spoken_for()):
                    return
                progressed = await self._run_runner(number, zygote, variables)
            fruitless = 0 if progressed or not self._work.remains else fruitless + 1
            if fruitless == _MOST_FRUITLESS_RUNNERS:
                raise NotRunError("its processes kept being killed, most likely for want of memory")

    def _rest_is_spoken_for(self) -> bool:
        """Whether the runners that are still starting will take all the batches that are left."""
        starting = [began for began in self.running.values() if time.monotonic() - began < self._start_up_seconds]
        return len(self._work.batches or ()) <= len(starting)

    async def _run_runner(self, number: int, zygote: Zygote, variables: Mapping[str, str]) -> bool:
        setup = self._setup
        self.running[number] = time.monotonic()
        self._first_began = self._first_began or self.running[number]
        supervisor = Supervisor(
            self._work, zygote, setup.compiles, setup.timeouts, setup.company, setup.watch, self._seats.runner_waits
        )
        variables = {**setup.orders.variables, **variables}
        orders = replace(setup.orders, variables=variables, shared_mark=str(setup.company.mark))
        try:
            with setup.company.runner():
                return await supervisor.run(orders)
        finally:
            del self.running[number]
