"""Follows one runner from its start to its end: hands it tests, compiles for it, and keeps its time."""

import asyncio
import contextlib
import shutil
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import assert_never, cast

from triton_matrix.config.errors import NotRunError
from triton_matrix.running import deaths, reassembly
from triton_matrix.running.cell_results import Measured
from triton_matrix.running.company import Company
from triton_matrix.running.compile_clock import CompileClock
from triton_matrix.running.compile_queue import Asker, CompileQueue
from triton_matrix.running.work import Timeouts, Watch, Work
from triton_matrix.running.zygotes import Child, Connection, Zygote, listening
from triton_matrix_probe.contract import messages, steps
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.failures import Failure, ending, one_line, result_of, shorten, was_stopped
from triton_matrix_probe.contract.records import WHOLE_SUITE, Result

NOT_COLLECTED_AGAIN = "a second process did not collect it; its id may differ from run to run"

# Importing a large library can take longer than a short test timeout allows.
_LEAST_LOADING_SECONDS = 120
_STACK_DUMP_SECONDS = 2
_PYTEST_FINISHED = (0, 1)
_PYTEST_INTERNAL_ERROR = 3
_PYTEST_USAGE_ERROR = 4


class NotLoadedInCompanyError(Exception):
    """A file failed to load, perhaps only because another runner was at work."""


class Supervisor:
    def __init__(
        self,
        work: Work,
        zygote: Zygote,
        compiles: CompileQueue,
        timeouts: Timeouts,
        company: Company,
        watch: Watch,
        on_wait: Callable[[bool], None],
    ) -> None:
        self._work = work
        self._zygote = zygote
        self._compiles = compiles
        self._test_seconds = timeouts.test
        self._compile_seconds = timeouts.compile
        self._loading_seconds = max(timeouts.test, _LEAST_LOADING_SECONDS)
        self._company = company
        self._watch = watch
        self._began = time.monotonic()
        self._on_wait = on_wait

        self._stand_ins = messages.StandIns()
        self._unsupported = ""  # why, if the cell is
        self._listed: Mapping[str, str] | None = None  # the tests that this runner collected
        self._unanswered: list[str] = []
        self._replayed: set[str] = set()  # those among them that had a result when they were handed out
        self._busy_with: messages.Loading | messages.Running | None = None  # which is to blame if it dies now
        self._compile_tasks: set[asyncio.Task[None]] = set()
        self._seconds_left = self._loading_seconds
        # The processes that its tests start are heard too, since they compile.
        self._inbox: asyncio.Queue[tuple[Connection, messages.FromRunner | None]] = asyncio.Queue()
        self._readers: dict[Connection, asyncio.Task[None]] = {}
        self._lowering: dict[Connection, messages.Lowering] = {}  # what each one's front end is at work on
        self._front_end_clock: CompileClock | None = None
        self._waiting: set[Connection] = set()
        self._ran_past_an_error = False
        self._tried_other_guesses = False
        self._after_other_guesses: set[str] = set()  # the tests that began with what those had left
        self._steered_files: set[str] = set()  # those in which other guesses have led a test another way
        self._after_other_ways: set[str] = set()  # their later tests, which made no such guesses themselves
        self._has_retired = False  # it ended between two files, and has reported all that it ran
        self._progressed = False

    async def run(self, orders: messages.Orders) -> bool:
        """Returns whether the runner got anywhere. What it leaves unanswered goes back to the work."""
        self._orders = orders
        runner = await self._zygote.fork("runner")
        try:
            orders = replace(orders, scratch=str(runner.directory), broken_files=list(self._work.not_loaded))
            try:
                async with listening(runner, self._hear):
                    self._hear(runner)
                    runner.send(orders)
                    await self._listen(runner)
                self._account_for_exit(runner, await runner.exit_code(), orders)
            except TimeoutError:
                runner.signal(messages.WHERE_ARE_YOU)
                await asyncio.wait([runner.ended], timeout=_STACK_DUMP_SECONDS)
                self._account_for_hang(runner, orders)
        finally:
            runner.kill()
            for process, reader in self._readers.items():
                self._set_waiting(process, False)
                reader.cancel()
                process.close()
            for task in self._compile_tasks:
                task.cancel()
            shutil.rmtree(runner.directory, ignore_errors=True)
        await asyncio.wait([runner.ended], timeout=self._test_seconds)  # only then is a real GPU free again
        if self._unanswered and self._work.batches is not None:
            self._work.batches.appendleft(self._unanswered)
        return self._progressed

    def _hear(self, process: Connection) -> None:
        async def read() -> None:
            try:
                while message := await process.receive():
                    self._inbox.put_nowait((process, cast(messages.FromRunner, message)))
            finally:
                self._inbox.put_nowait((process, None))

        self._readers[process] = asyncio.create_task(read())

    async def _listen(self, runner: Child) -> None:
        """Until the runner ends. It raises TimeoutError if the runner hangs."""
        while True:
            since = time.monotonic()
            async with self._clock(runner):
                process, message = await self._inbox.get()
                if message is None and process is runner:
                    await self._readers[runner]
                    await runner.exit_code()
                    for task in filter(asyncio.Task.done, self._compile_tasks):
                        task.result()  # raises what made `_compile_ended` kill the runner
                    return
            if not self._waiting and not self._lowering:
                self._seconds_left -= time.monotonic() - since
            if message is None:
                self._forget(process)
            else:
                self._handle(runner, process, message)

    def _forget(self, process: Connection) -> None:
        self._set_waiting(process, False)
        self._lowering.pop(process, None)
        del self._readers[process]
        process.close()

    def _clock(self, runner: Child) -> AbstractAsyncContextManager[object]:
        if self._lowering and not self._waiting:
            self._front_end_clock = CompileClock(runner, self._compile_seconds)
            return self._front_end_clock.running()
        return asyncio.timeout(None if self._waiting else self._seconds_left)

    def _handle(self, runner: Child, process: Connection, message: messages.FromRunner) -> None:
        work = self._work
        match message:
            case messages.StandIns():
                self._stand_ins = message
            case messages.Unsupported():
                self._unsupported = message.reason
            case messages.CannotRun():
                raise NotRunError(message.reason)
            case messages.Loading():
                self._busy_with, self._seconds_left = message, self._loading_seconds
            case messages.NotLoaded():
                self._busy_with = None
                work.results.note_facts(message.facts)
                self._note_not_loaded(message.path, Measured(message.result))
            case messages.Listed():
                self._busy_with = None
                work.results.note_facts(message.facts)
                self._note_listed(message.files, message.cases)
                self._watch.workload.note_start(work.results.owed, time.monotonic() - self._began)
            case messages.WantsTests():
                batch = self._next_batch()
                replayed = [test for test in batch if test not in work.results.owed]
                self._replayed.update(replayed)
                runner.send(messages.NextTests(batch, replayed))
            case messages.Running():
                self._note_attempt(message)
                self._busy_with, self._seconds_left = message, self._test_seconds
            case messages.Ran():
                if isinstance(self._busy_with, messages.Running):
                    self._note_ran(self._busy_with.test, message)
                self._busy_with, self._seconds_left = None, self._loading_seconds
            case messages.Lowering(kernel=""):
                self._lowering.pop(process, None)
            case messages.Lowering():
                self._lowering[process], self._front_end_clock = message, None
                if self._compiles.endless.has(digest(self._watch.project, message.key), message.kernel):
                    raise TimeoutError
            case messages.Recall():
                process.send(messages.Recalled(self._compiles.cache.get_lowered(message.key)))
            case messages.Remember():
                with contextlib.suppress(OSError):  # The front end will just run again.
                    self._compiles.cache.put(message.key, message.lowered)
            case messages.Compile():
                test = self._busy_with.test if isinstance(self._busy_with, messages.Running) else ""
                # A GPU is idle while its runner waits, and a test may give its child only so long.
                is_urgent = self._orders.tier.needs_device or process is not runner
                task = asyncio.create_task(self._compile(process, message, test, is_urgent))
                task.add_done_callback(lambda done: self._compile_ended(runner, done))
                self._compile_tasks.add(task)
            case messages.Waiting():
                self._set_waiting(process, message.waits)
            case messages.Reported():
                self._note_reported(message)
            case messages.Void():
                self._ran_past_an_error = True
                self._make_void(message.test, message.error)
            case messages.PytestEnded():
                self._has_retired = message.exit_code in _PYTEST_FINISHED and self._busy_with is None
                if message.exit_code == _PYTEST_USAGE_ERROR:  # the arguments are to blame, and no file
                    self._busy_with = None
                elif message.exit_code == _PYTEST_INTERNAL_ERROR and self._unanswered:
                    # Between two tests, it arose in reporting the oldest that has no result.
                    self._busy_with = self._busy_with or messages.Running(self._unanswered[0])
                    log = shorten(runner.printed())
                    self._blame(
                        Result(
                            "", "not-run", message="pytest, a plugin or triton-matrix had an internal error", log=log
                        )
                    )
                    self._busy_with = None
            case _:
                assert_never(message)

    async def _compile(self, process: Connection, request: messages.Compile, test: str, is_urgent: bool) -> None:
        results, watch = self._work.results, self._watch
        asker = Asker(
            zygote=self._zygote,
            target=self._orders.target,
            step=steps.FIRST_OF_EACH if is_urgent else watch.step,
            on_miss=partial(watch.workload.note_compile, test),
        )
        compiled = await reassembly.answer(self._compiles, asker, request, self._orders, results.ptxas_versions)
        process.send(compiled)
        failure = None if request.job.spot_check else compiled.outcome
        if isinstance(failure, Failure) and failure.kind in ("crash", "timeout") and test in results.owed:
            results.suspect(test, failure.message)
            watch.on_fatal_compile(test, request, failure)

    def _compile_ended(self, runner: Child, task: asyncio.Task[None]) -> None:
        if task.cancelled() or task.exception() is None:
            self._compile_tasks.discard(task)
        else:
            runner.kill()  # it would wait for ever

    def _set_waiting(self, process: Connection, waits: bool) -> None:
        before = bool(self._waiting)
        self._waiting = self._waiting | {process} if waits else self._waiting - {process}
        if bool(self._waiting) != before:
            self._on_wait(waits)

    def _answered(self, test: str) -> None:
        self._unanswered.remove(test)
        self._progressed = True

    def _make_void(self, test: str, error: str = "") -> None:
        self._answered(test)
        if test in self._work.results.owed:
            self._work.void.add(test)
            self._work.on_void(test, error)

    def _note_attempt(self, attempt: messages.Running) -> None:
        if attempt == self._busy_with:
            self._tried_other_guesses |= attempt.test in self._work.results.owed
        elif self._tried_other_guesses:
            self._after_other_guesses.add(attempt.test)

    def _note_ran(self, test: str, ran: messages.Ran) -> None:
        file = (self._listed or {})[test]
        self._watch.workload.note_ended(test)
        if test in self._replayed:
            self._answered(test)
        elif ran.took_other_ways:
            self._steered_files.add(file)
        elif file in self._steered_files:
            self._after_other_ways.add(test)

    def _note_reported(self, report: messages.Reported) -> None:
        """A runner that has run past an error goes on, but only to get the later tests' kernels compiled."""
        work, result = self._work, report.result
        if self._ran_past_an_error:
            self._make_void(result.test, result.message if result.status == "fail" else "")
            return
        work.results.note_facts(report.facts)
        work.results.add_kernels(report.kernels)
        suspects = {"fail": self._after_other_guesses, "pass": self._after_other_ways}
        if result.test in suspects.get(result.status, ()) and not work.is_final:
            self._make_void(result.test)
        else:
            self._answered(result.test)
            work.deliver(Measured(result))

    def _note_not_loaded(self, path: str, measured: Measured) -> None:
        if self._unsupported:
            measured = replace(measured, result=Result(measured.result.test, "unsupported", message=self._unsupported))
        is_first_listing = self._work.results.files is None and not self._work.alone
        if is_first_listing and measured.result.kind == "import" and self._company.may_collide():
            raise NotLoadedInCompanyError
        if path not in self._work.not_loaded:
            self._progressed = True
        self._work.not_loaded[path] = measured

    def _note_listed(self, files: Mapping[str, str], cases: Mapping[str, Sequence[int]]) -> None:
        work = self._work
        self._listed = files
        work.results.note_tests(files, list(work.not_loaded.values()), cases)
        if self._unsupported:
            work.results.is_unsupported = True
            for test in list(work.results.owed):
                work.results.add(Measured(Result(test, "unsupported", message=self._unsupported)))
        if work.batches is None:
            work.batches = deque(work.make_batches())
            self._progressed = True
        work.listed.set()

    def _next_batch(self) -> list[str]:
        work = self._work
        while work.remains:
            batch = []
            for test in work.take_batch():
                if test not in work.results.owed and not work.repeats_finished_tests:
                    continue
                if test in (self._listed or {}):
                    batch.append(test)
                else:
                    self._progressed = True
                    work.deliver(Measured(Result(test, "not-run", message=NOT_COLLECTED_AGAIN)))
            if batch:
                self._unanswered += batch
                return batch
        return []

    def _account_for_exit(self, runner: Child, code: int | None, orders: messages.Orders) -> None:
        printed = runner.printed()
        if not self._has_retired:
            self._void_what_was_hasty(orders)
        if code and code < 0 and not was_stopped(code):
            self._repeat_what_crashed()
        if self._busy_with is not None:
            loading = isinstance(self._busy_with, messages.Loading)
            self._blame(deaths.of_death(code, printed, orders.tier, self._stand_ins, loading))
        self._list_nothing_if_the_suite_cannot_load()
        pytest_gave_up = code is not None and (self._listed is None or code > 0)
        if pytest_gave_up and not self._progressed:
            raise NotRunError(f"pytest could not run: {_complaint(printed) or f'it {ending(code or 0)}'}")

    def _account_for_hang(self, runner: Child, orders: messages.Orders) -> None:
        self._void_what_was_hasty(orders)
        if len(self._lowering) == 1 and self._front_end_clock:
            [lowering] = self._lowering.values()
            self._compiles.endless.add(digest(self._watch.project, lowering.key), self._front_end_clock.cpu_seconds)
        if self._busy_with is not None and self._lowering:
            kernel = min(lowering.kernel for lowering in self._lowering.values())
            message = f"the compile of {kernel} did not end within {self._compile_seconds:g} s"
            self._blame(result_of(Failure("timeout", message, shorten(runner.printed()))))
        elif self._busy_with is not None:
            seconds = self._loading_seconds if isinstance(self._busy_with, messages.Loading) else self._test_seconds
            self._blame(deaths.of_hang(seconds, runner.printed(), orders))
        self._list_nothing_if_the_suite_cannot_load()

    def _void_what_was_hasty(self, orders: messages.Orders) -> None:
        """A runner that did not wait for its compiles may have died or hung of running past an error."""
        if self._unanswered and orders.tier.compiles and not orders.careful and not self._work.is_final:
            self._busy_with = None
            for test in list(self._unanswered):
                self._make_void(test)

    def _repeat_what_crashed(self) -> None:
        """The signal of a crash can be sent from outside too, so it counts only if it comes again."""
        work = self._work
        match self._busy_with:
            case messages.Loading(path=path) if path not in work.crashed_once:
                work.crashed_once.add(path)
                self._busy_with, self._progressed = None, True
            case messages.Running() if not work.is_final:  # on a GPU, every failure is repeated
                self._busy_with = None
                for test in list(self._unanswered):
                    self._make_void(test)

    def _blame(self, result: Result) -> None:
        """A dead runner could not say which facts of the GPU it had read, so its result holds for this cell alone."""
        match self._busy_with:
            case messages.Loading(name=name, path=path):
                self._note_not_loaded(path, Measured(replace(result, test=name or WHOLE_SUITE), reusable=False))
            case messages.Running(test=test):
                self._answered(test)
                self._work.deadly.add(test)
                self._work.deliver(Measured(replace(result, test=test), reusable=False))

    def _list_nothing_if_the_suite_cannot_load(self) -> None:
        if self._listed is None and "" in self._work.not_loaded:  # no path: it is the whole suite that failed
            self._note_listed({}, {})
            self._next_batch()
            self._progressed = True


def _complaint(printed: str) -> str:
    """What pytest had against its arguments or settings."""
    lines = [line for line in printed.splitlines() if line.strip()]
    errors = [line for line in lines if "error:" in line.lower() and "usage:" not in line]
    last = (errors or lines or [""])[-1]
    return one_line(last.partition("error: ")[2] or last)
