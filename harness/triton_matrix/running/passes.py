"""Runs a cell's tests: a first pass, and a second over those whose result cannot be trusted yet."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from triton_matrix.config.errors import NotRunError
from triton_matrix.plan.cells import Device
from triton_matrix.running.capacity import Capacity
from triton_matrix.running.cell_results import Ledger
from triton_matrix.running.compile_queue import Compiler
from triton_matrix.running.supervisor import Conversation, Work
from triton_matrix.running.zygotes import Zygote
from triton_matrix_probe.contract.orders import Orders
from triton_matrix_probe.contract.records import Result

_MOST_FRUITLESS_RUNNERS = 3
_TESTS_PER_GPU_BATCH = 8
# Each costs the GPU a start-up. Any more failures than this are repeated together.
_MOST_REPEATED_ALONE = 16

# Takes a turn on a core or a GPU, and gives the variables that go with it. Its argument numbers the cell's runners.
Turn = Callable[[int], contextlib.AbstractAsyncContextManager[Mapping[str, str]]]


@dataclass(frozen=True, kw_only=True)
class Setting:
    """All that a cell needs to start runners."""

    orders: Orders
    ledger: Ledger
    zygote: Callable[[], Awaitable[Zygote]]
    compiler: Compiler
    capacity: Capacity
    timeout: float
    rank: int


async def on_cpu(setting: Setting) -> None:
    ledger, capacity = setting.ledger, setting.capacity

    @contextlib.asynccontextmanager
    async def turn(lane: int) -> AsyncIterator[Mapping[str, str]]:
        # A second runner repeats the cell's imports, so every other cell's first comes before it.
        async with capacity.runner_slot((lane, setting.rank)):
            yield {}

    work = Work(ledger, ledger.add, lambda: _by_file(ledger.owed, ledger))
    await _share(work, setting, turn, capacity.cores, capacity.runner_waits)
    if work.void:
        lonely: list[str] = []  # their errors may come of running without the tests before them

        def hold_back_errors(result: Result, lasting: bool) -> None:
            if result.kind == "error":
                lonely.append(result.test)
            else:
                ledger.add(result, lasting)

        again = Work(ledger, hold_back_errors, lambda: _by_file(work.void, ledger), work.unloaded)
        careful = replace(setting, orders=replace(setting.orders, careful=True))
        await _share(again, careful, turn, capacity.cores, capacity.runner_waits)
        if lonely:
            replay = Work(ledger, ledger.add, lambda: _leading_up_to(lonely, ledger), work.unloaded, replays=True)
            await _share(replay, careful, turn, capacity.cores, capacity.runner_waits)


def _leading_up_to(tests: list[str], ledger: Ledger) -> list[list[str]]:
    files = [(file, set(file).intersection(tests)) for file in _by_file(ledger.files or {}, ledger)]
    return [file[: max(map(file.index, wanted)) + 1] for file, wanted in files if wanted]


async def on_gpus(setting: Setting, devices: tuple[Device, ...], free: asyncio.Queue[Device]) -> float:
    """Returns how long GPUs were held."""
    ledger, held = setting.ledger, 0.0
    suspects: dict[str, Result] = {}

    @contextlib.asynccontextmanager
    async def turn(lane: int) -> AsyncIterator[Mapping[str, str]]:
        nonlocal held
        device, taken = await free.get(), time.monotonic()
        try:
            yield device.visibility
        finally:
            held += time.monotonic() - taken
            free.put_nowait(device)

    def hold_back_failures(result: Result, lasting: bool) -> None:
        if result.status == "fail":
            suspects[result.test] = result
        else:
            ledger.add(result)

    def confirm(result: Result, lasting: bool) -> None:
        first = suspects[result.test]
        if result.status == "pass":
            result = replace(result, flaky=True, log=f"It first failed with: {first.message}\n{first.log}")
        ledger.add(result if result.status in ("pass", "fail", "not-run") else first)

    def batches() -> list[list[str]]:
        size = _TESTS_PER_GPU_BATCH if len(devices) > 1 else len(ledger.owed)
        return [
            file[start : start + size] for file in _by_file(ledger.owed, ledger) for start in range(0, len(file), size)
        ]

    work = Work(ledger, hold_back_failures, batches)
    await _share(work, setting, turn, len(devices), lambda _: None)
    for tests in _repeats(suspects, ledger):
        files = sorted({(ledger.files or {})[test] for test in tests})
        repeat = Work(ledger, confirm, lambda tests=tests: _by_file(tests, ledger), work.unloaded)  # type: ignore[misc]
        await _share(
            repeat, replace(setting, orders=replace(setting.orders, only_files=files)), turn, 1, lambda _: None
        )
    return held


def _repeats(suspects: Mapping[str, Result], ledger: Ledger) -> list[list[str]]:
    """A kernel that did not compile or load never ran, so it cannot have disturbed another test's repeat."""
    ran = [test for test, result in suspects.items() if not ledger.refused_a_kernel(result)]
    alone = ran[:_MOST_REPEATED_ALONE]
    together = [test for test in suspects if test not in alone]
    return [[test] for test in alone] + [together] * bool(together)


def _by_file(tests: Iterable[str], ledger: Ledger) -> list[list[str]]:
    """A file's tests stay together and in order, since they may rest on each other."""
    files = ledger.files or {}
    return [list(group) for _, group in itertools.groupby(tests, files.get)]


async def _share(work: Work, setting: Setting, turn: Turn, lanes: int, on_wait: Callable[[bool], None]) -> None:
    """Runs `work` in one runner, and in more if it outlasts the time that one takes to start."""
    running: set[int] = set()
    starting: set[int] = set()
    began = start_up = 0.0

    async def lane(number: int) -> None:
        nonlocal start_up
        if number:
            await work.listed.wait()
            start_up = start_up or time.monotonic() - began
            await asyncio.sleep(start_up)
        fruitless = 0
        while work.remains:
            zygote = await setting.zygote()
            async with turn(number) as variables:
                if not work.remains or (number and len(work.batches or ()) <= len(starting & running)):
                    return
                progressed = await converse(number, zygote, variables)
            fruitless = 0 if progressed or not work.remains else fruitless + 1
            if fruitless == _MOST_FRUITLESS_RUNNERS:
                raise NotRunError("its processes kept being killed, most likely for want of memory")

    async def converse(number: int, zygote: Zygote, variables: Mapping[str, str]) -> bool:
        nonlocal began
        began = began or time.monotonic()
        orders = replace(setting.orders, variables={**setting.orders.variables, **variables})
        running.add(number)
        starting.add(number)
        asyncio.get_running_loop().call_later(start_up, starting.discard, number)
        try:
            return await Conversation(work, zygote, setting.compiler, setting.timeout, on_wait).hold(orders)
        finally:
            running.discard(number)

    tasks = {asyncio.create_task(lane(number)) for number in range(lanes)}
    try:
        while tasks and (work.remains or running):
            done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
