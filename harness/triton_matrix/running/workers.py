"""Has a worker do a compile, and another if the first one's failure may be the machine's."""

import base64
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from triton_matrix.results.kernel_configs import config_text
from triton_matrix.running.capacity import Capacity, Priority
from triton_matrix.running.compile_cache import CompileCache
from triton_matrix.running.compile_clock import CompileClock
from triton_matrix.running.deaths import fault_of_the_machine
from triton_matrix.running.endless_compiles import EndlessCompiles
from triton_matrix.running.shortages import shortage
from triton_matrix.running.zygotes import Child, Zygote
from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.failures import Failure, ending, one_line, shorten, telling_line
from triton_matrix_probe.contract.messages import Built, Job, Outcome

_MOST_TRIES = 3
_SLOW_SECONDS = 8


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
    target: list[Any]  # It also keeps the fp8 conversions that it chose for the first GPU that it compiled for.


class Workers:
    def __init__(self, cache: CompileCache, capacity: Capacity, timeout: float, say: Callable[[str], None]) -> None:
        self.endless = EndlessCompiles(cache, timeout, say)
        self.timed_out = Failure("timeout", f"the compile did not end within {timeout:g} s")
        self._cache = cache
        self._capacity = capacity
        self._timeout = timeout
        self._say = say
        self._idle: list[_IdleWorker] = []

    async def compile(self, zygote: Zygote, request: messages.Compile, priority: Callable[[], Priority]) -> Outcome:
        alone = False  # once the machine has failed it, as it does when memory runs out
        was_unexplained = False
        for number in range(_MOST_TRIES):
            async with self._capacity.compile_slot(priority, alone):
                this = await self._try(zygote, request, needs_fresh_worker=number > 0)
            if is_failure(this.outcome, "host"):
                alone = True
            elif this.unexplained and not was_unexplained:
                was_unexplained = True
            else:
                return this.outcome
        assert isinstance(this.outcome, Failure)
        return replace(this.outcome, kind="host")

    async def _try(self, zygote: Zygote, request: messages.Compile, needs_fresh_worker: bool) -> _Try:
        job = request.job
        used = None if needs_fresh_worker else self._take_idle_worker(zygote, job)
        worker = used or await self._fresh_worker(zygote)
        clock, done, is_slow = CompileClock(worker, self._timeout), None, False

        def say_if_slow() -> None:
            nonlocal is_slow
            if not is_slow and clock.seconds >= min(_SLOW_SECONDS, self._timeout / 2):
                is_slow = True
                self._say(f"slow: the compile of {name_of(request)} has taken {clock.seconds:.0f} s so far")

        try:
            async with clock.running(say_if_slow):
                worker.send(job)
                done = cast(messages.JobDone | None, await worker.receive())
                if done is None:
                    return _after_death(await worker.exit_code(), worker.printed(), worker.directory.parent)
        except TimeoutError:
            self.endless.add(request.key, clock.cpu_seconds)
            return _Try(self.timed_out)
        finally:
            if done is None or done.retiring:
                _dismiss(worker)
            else:
                self._idle.append(_IdleWorker(worker, zygote, job.toolchain, job.target))
        if isinstance(done.outcome, Built):
            self._cache.put_binary(base64.b64decode(done.binary))
        if isinstance(done.outcome, Failure):
            return _weighed(done.outcome, worker.directory.parent)
        return _Try(done.outcome)

    def _take_idle_worker(self, zygote: Zygote, job: Job) -> Child | None:
        self._idle = [idle for idle in self._idle if not idle.process.ended.done()]
        for idle in reversed(self._idle):
            if idle.zygote is zygote and idle.toolchain == job.toolchain and idle.target == job.target:
                self._idle.remove(idle)
                return idle.process
        return None

    async def _fresh_worker(self, zygote: Zygote) -> Child:
        if len(self._idle) >= self._capacity.cores:
            _dismiss(self._idle.pop(0).process)
        return await zygote.fork("worker")


def name_of(request: messages.Compile) -> str:
    return one_line(f"{request.kernel} with {config_text(request.config)}")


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


def is_failure(outcome: Outcome, kind: str) -> bool:
    return isinstance(outcome, Failure) and outcome.kind == kind
