"""Gives each compile to a worker, unless its outcome is cached or another worker is already at it."""

import asyncio
import base64
import shutil
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from triton_matrix.running.capacity import Capacity, Priority
from triton_matrix.running.compile_cache import CompileCache
from triton_matrix.running.deaths import fault_of_the_machine
from triton_matrix.running.shortages import shortage
from triton_matrix.running.zygotes import Child, Zygote
from triton_matrix_probe.contract import messages, steps
from triton_matrix_probe.contract.failures import Failure, ending, shorten, telling_line
from triton_matrix_probe.contract.messages import Built, Job, Outcome

_MOST_TRIES = 3


@dataclass(frozen=True)
class _Try:
    """One worker's go at a job."""

    outcome: Outcome
    unexplained: bool = False  # a failure for which the compiler gave no reason, so it counts only if it repeats


@dataclass(frozen=True)
class _IdleWorker:
    process: Child
    zygote: Zygote
    toolchain: str  # Triton remembers where its tools are, so a worker only gets jobs that agree on them


class CompileQueue:
    def __init__(self, cache: CompileCache, capacity: Capacity, timeout: float) -> None:
        self.done = 0
        self._cache = cache
        self._capacity = capacity
        self._timeout = timeout
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by key
        self._timed_out: dict[str, Outcome] = {}  # remembered for this run only
        self._idle: list[_IdleWorker] = []

    async def answer(self, zygote: Zygote, request: messages.Compile) -> messages.Compiled:
        key = request.key
        async with self._turns[key]:
            outcome = self._timed_out.get(key) or self._cache.get(key)
            if outcome is None:
                try:
                    outcome = await self._compile(zygote, request.job)
                    self._remember(key, outcome)
                except OSError as error:
                    outcome = Failure("host", f"{error.strerror}: {error.filename or 'the cache'}")
                self.done += 1
        binary_path = str(self._cache.path(outcome.binary)) if isinstance(outcome, Built) else ""
        return messages.Compiled(key, outcome, binary_path)

    async def _compile(self, zygote: Zygote, job: Job) -> Outcome:
        alone = False  # once the machine has failed it, as it does when memory runs out
        was_unexplained = False
        for number in range(_MOST_TRIES):
            async with self._capacity.compile_slot(lambda: Priority(steps.THE_REST), alone):
                this = await self._try(zygote, job, needs_fresh_worker=number > 0)
            if _is_failure(this.outcome, "host"):
                alone = True
            elif this.unexplained and not was_unexplained:
                was_unexplained = True
            else:
                return this.outcome
        assert isinstance(this.outcome, Failure)
        return replace(this.outcome, kind="host")

    async def _try(self, zygote: Zygote, job: Job, needs_fresh_worker: bool) -> _Try:
        used = None if needs_fresh_worker else self._take_idle_worker(zygote, job)
        worker = used or await self._fresh_worker(zygote)
        done = None
        try:
            async with worker.within(self._timeout):
                worker.send(job)
                done = cast(messages.JobDone | None, await worker.receive())
                if done is None:
                    return _after_death(await worker.exit_code(), worker.printed(), worker.directory.parent)
        except TimeoutError:
            return _Try(Failure("timeout", f"the compile did not end within {self._timeout:g} s"))
        finally:
            if done is None or done.retiring:
                _dismiss(worker)
            else:
                self._idle.append(_IdleWorker(worker, zygote, job.toolchain))
        if isinstance(done.outcome, Built):
            self._cache.put_binary(base64.b64decode(done.binary))
            return _Try(done.outcome)
        return _weighed(done.outcome, worker.directory.parent)

    def _remember(self, key: str, outcome: Outcome) -> None:
        if _is_failure(outcome, "timeout"):
            self._timed_out[key] = outcome
        elif not _is_failure(outcome, "host"):
            self._cache.put(key, outcome)

    def _take_idle_worker(self, zygote: Zygote, job: Job) -> Child | None:
        self._idle = [idle for idle in self._idle if not idle.process.ended.done()]
        for idle in reversed(self._idle):
            if idle.zygote is zygote and idle.toolchain == job.toolchain:
                self._idle.remove(idle)
                return idle.process
        return None

    async def _fresh_worker(self, zygote: Zygote) -> Child:
        if len(self._idle) >= self._capacity.cores:
            _dismiss(self._idle.pop(0).process)
        return await zygote.fork("worker")


def _after_death(code: int | None, printed: str, scratch: Path) -> _Try:
    if reason := fault_of_the_machine(code, printed, "a compile worker"):
        return _Try(Failure("host", reason, shorten(printed)))
    assert code is not None
    told = telling_line(printed)
    if code >= 0 and not told:
        return _Try(Failure("host", f"a compile worker {ending(code)}", shorten(printed)))
    return _weighed(Failure("crash", told or f"the compiler {ending(code)}", shorten(printed)), scratch)


def _weighed(failure: Failure, scratch: Path) -> _Try:
    if failure.kind == "host" or telling_line(f"{failure.message}\n{failure.log}"):
        return _Try(failure)
    if lacking := shortage(scratch):
        return _Try(Failure("host", f"{lacking} ({failure.message})", failure.log))
    return _Try(failure, unexplained=True)


def _dismiss(worker: Child) -> None:
    worker.kill()
    shutil.rmtree(worker.directory, ignore_errors=True)


def _is_failure(outcome: Outcome, kind: str) -> bool:
    return isinstance(outcome, Failure) and outcome.kind == kind
