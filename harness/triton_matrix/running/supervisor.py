"""Follows one runner from its start to its end: hands it tests, compiles for it, keeps its time."""

import asyncio
import shutil
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from triton_matrix.config.errors import NotRunError
from triton_matrix.running import deaths
from triton_matrix.running.cell_results import Ledger
from triton_matrix.running.compile_queue import Compiler
from triton_matrix.running.zygotes import Child, Message, Zygote
from triton_matrix_probe.contract.failures import ending, one_line
from triton_matrix_probe.contract.orders import WHERE_ARE_YOU, Orders
from triton_matrix_probe.contract.records import WHOLE_SUITE, Kernel, Result

# Importing a large library can take longer than a short test timeout allows.
_LEAST_LOADING_SECONDS = 120
_STACK_DUMP_SECONDS = 2
_USAGE_ERROR = 4  # pytest's exit code


@dataclass
class Work:
    """The tests of one pass over a cell, which its runners share."""

    ledger: Ledger
    deliver: Callable[[Result, bool], None]  # with whether the result may be reused
    split: Callable[[], list[list[str]]]  # makes the batches, once the tests are known
    unloaded: dict[str, tuple[Result, bool]] = field(default_factory=dict)  # by path
    replays: bool = False  # it also runs tests that have their result, for the sake of later ones
    void: list[str] = field(default_factory=list)
    batches: deque[list[str]] | None = None
    listed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def remains(self) -> bool:
        return self.batches is None or bool(self.batches)


class Conversation:
    def __init__(
        self, work: Work, zygote: Zygote, compiler: Compiler, timeout: float, on_wait: Callable[[bool], None]
    ) -> None:
        self._work = work
        self._zygote = zygote
        self._compiler = compiler
        self._timeout = timeout
        self._on_wait = on_wait
        self._compiles: set[asyncio.Task[None]] = set()
        self._known: dict[str, str] | None = None  # the tests that this runner collected
        self._handed: list[str] = []  # and not yet answered
        self._busy_with: Message | None = None
        self._unsupported = ""
        self._stand_ins = ["", ""]
        self._seconds_left = max(timeout, _LEAST_LOADING_SECONDS)
        self._waiting = False
        self._progressed = False

    async def hold(self, orders: Orders) -> bool:
        """Returns whether it got anywhere. What it leaves unanswered goes back to the work."""
        runner = await self._zygote.fork("runner")
        try:
            broken = list(self._work.unloaded)
            runner.send(**vars(replace(orders, scratch=str(runner.directory), broken_files=broken)))
            try:
                await self._listen(runner)
                self._account_for(runner, await runner.exit_code(), orders, hung=False)
            except TimeoutError:
                runner.signal(WHERE_ARE_YOU)
                await asyncio.wait([runner.ended], timeout=_STACK_DUMP_SECONDS)
                self._account_for(runner, None, orders, hung=True)
        finally:
            runner.kill()
            self._set_waiting(False)
            for task in self._compiles:
                task.cancel()
            shutil.rmtree(runner.directory, ignore_errors=True)
        await asyncio.wait([runner.ended], timeout=self._timeout)  # only then is a real GPU free again
        if self._handed and self._work.batches is not None:
            self._work.batches.appendleft(self._handed)
        return self._progressed

    async def _listen(self, runner: Child) -> None:
        while True:
            since = time.monotonic()
            async with asyncio.timeout(None if self._waiting else self._seconds_left):
                if (message := await runner.receive()) is None:
                    await runner.exit_code()
                    for task in filter(asyncio.Task.done, self._compiles):
                        task.result()
                    return
            self._seconds_left -= 0 if self._waiting else time.monotonic() - since
            self._handle(runner, message)

    def _handle(self, runner: Child, message: Message) -> None:
        work = self._work
        if "inputs" in message:
            work.ledger.journal.note_inputs(**message["inputs"])
        match message["subject"]:
            case "started":
                self._stand_ins = message["stand_ins"]
            case "compile":
                self._compiles.add(task := asyncio.create_task(self._compile(runner, message)))
                task.add_done_callback(lambda done: self._compiled(runner, done))
            case "waiting" | "working":
                self._set_waiting(message["subject"] == "waiting")
            case "running":
                self._busy_with, self._seconds_left = message, self._timeout
            case "loading" | "ran":
                self._busy_with = message if message["subject"] == "loading" else None
                self._seconds_left = max(self._timeout, _LEAST_LOADING_SECONDS)
            case "unfit" if message["status"] == "unsupported":
                self._unsupported = message["reason"]
            case "unfit":
                raise NotRunError(message["reason"])
            case "unloaded":
                self._note_unloaded(message["path"], Result(**message["result"]), lasting=True)
                self._busy_with = None
            case "ended" if message["status"] == _USAGE_ERROR:
                self._busy_with = None
            case "collected":
                self._busy_with = None
                self._note_collected(message["files"])
            case "next":
                runner.send(subject="tests", tests=self._next_batch())
            case "void":
                work.void.append(self._answered(message["name"]))
            case "result":
                work.ledger.add_kernels(Kernel(**fields) for fields in message["kernels"])
                self._answered(message["result"]["test"])
                work.deliver(Result(**message["result"]), True)

    async def _compile(self, runner: Child, message: Message) -> None:
        outcome = await self._compiler.outcome(self._zygote, message["key"], message["job"])
        runner.send(subject="outcome", key=message["key"], outcome=outcome)

    def _compiled(self, runner: Child, task: asyncio.Task[None]) -> None:
        """A task that raised stays in the set, for `_listen` to raise from. Its runner would wait for ever."""
        if task.cancelled() or task.exception() is None:
            self._compiles.discard(task)
        else:
            runner.kill()

    def _set_waiting(self, waiting: bool) -> None:
        if waiting != self._waiting:
            self._waiting = waiting
            self._on_wait(waiting)

    def _answered(self, test: str) -> str:
        self._handed.remove(test)
        self._progressed = True
        return test

    def _note_unloaded(self, path: str, result: Result, lasting: bool) -> None:
        if self._unsupported:
            result = Result(result.test, "unsupported", message=self._unsupported)
        self._progressed |= path not in self._work.unloaded
        self._work.unloaded[path] = result, lasting

    def _note_collected(self, files: dict[str, str]) -> None:
        work, self._known = self._work, files
        work.ledger.collected(files, list(work.unloaded.values()))
        if self._unsupported:
            for test in list(work.ledger.owed):
                work.ledger.add(Result(test, "unsupported", message=self._unsupported))
        if work.batches is None:
            work.batches, self._progressed = deque(work.split()), True
            work.listed.set()

    def _next_batch(self) -> list[str]:
        work, known = self._work, self._known or {}
        while work.batches:
            batch = [test for test in work.batches.popleft() if work.replays or test in work.ledger.owed]
            for test in batch:
                if test not in known:
                    self._progressed = True
                    reason = "a second process did not collect it; its id may differ from run to run"
                    work.deliver(Result(test, "not-run", message=reason), False)
            if batch := [test for test in batch if test in known]:
                self._handed += batch
                return batch
        return []

    def _account_for(self, runner: Child, code: int | None, orders: Orders, hung: bool) -> None:
        printed, busy = runner.printed(), self._busy_with
        if busy is not None:
            name, loading = busy["name"] or WHOLE_SUITE, busy["subject"] == "loading"
            if hung:
                seconds = max(self._timeout, _LEAST_LOADING_SECONDS if loading else 0)
                result = deaths.of_hang(name, seconds, printed, orders.evidence, self._stand_ins)
            else:
                result = deaths.of_death(name, code, printed, orders.evidence, self._stand_ins, loading)
            if loading:
                self._note_unloaded(busy["path"], result, lasting=False)
            else:
                self._answered(name)
                self._work.deliver(result, False)
        if self._known is None and "" in self._work.unloaded:  # nothing can be collected without it
            self._note_collected({})
            self._next_batch()
        elif not self._progressed and code is not None and (self._known is None or code > 0):
            raise NotRunError(f"pytest could not run: {_complaint(printed) or f'it {ending(code)}'}")


def _complaint(printed: str) -> str:
    lines = [line for line in printed.splitlines() if line.strip()]
    errors = [line for line in lines if "error:" in line.lower() and "usage:" not in line]
    return one_line((errors or lines or [""])[-1].partition("error: ")[2] or (errors or lines or [""])[-1])
