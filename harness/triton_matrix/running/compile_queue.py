"""Gives each compile to a worker, unless its outcome is stored or another worker is about to reach it.

A worker asks before each late stage. So configs, tests, GPUs and runs whose IR becomes equal share the rest.
"""

import asyncio
import base64
import contextlib
import shutil
from dataclasses import dataclass, field

from triton_matrix.running.capacity import Capacity
from triton_matrix.running.compile_cache import Outcome, Store
from triton_matrix.running.deaths import fault_of_the_machine
from triton_matrix.running.zygotes import Child, Message, Zygote
from triton_matrix_probe.contract.failures import Failure, ending, shorten, telling_line

_MOST_TRIES = 3


@dataclass
class _Try:
    """One worker's go at a job."""

    reached: list[tuple[str, str, float]] = field(default_factory=list)  # two keys, and the seconds spent by then
    depth_matters: int = 0  # to this many of those, which are then stored under their second key
    outcome: Outcome | None = None
    wait_for: asyncio.Event | None = None
    retry: bool = False
    alone: bool = False


class Compiler:
    def __init__(self, store: Store, capacity: Capacity, timeout: float) -> None:
        self.done = 0
        self._store = store
        self._capacity = capacity
        self._timeout = timeout
        self._claims: dict[str, asyncio.Event] = {}
        self._timed_out: dict[str, Outcome] = {}  # remembered for this run only
        self._idle: list[tuple[tuple[Zygote, str], Child]] = []

    async def outcome(self, zygote: Zygote, key: str, job: Message) -> Outcome:
        while claim := self._claims.get(key):
            await claim.wait()
        found = self._known(key)
        if found is None:
            self._claims[key] = asyncio.Event()
            try:
                found = await self._compile(zygote, key, job)
            except OSError as error:
                found = _failed(Failure("host", f"{error.strerror}: {error.filename or 'the cache'}"))
            finally:
                self._claims.pop(key).set()
            self.done += 1
        return {**found, "binary": str(self._store.path(found["binary"]))} if "binary" in found else found

    def _known(self, *keys: str) -> Outcome | None:
        return next(filter(None, (self._timed_out.get(key) or self._store.get(key) for key in keys)), None)

    async def _compile(self, zygote: Zygote, key: str, job: Message) -> Outcome:
        tries, alone, fresh = 0, False, False
        while True:
            this = _Try()
            try:
                async with self._capacity.compile_slot(alone):
                    await self._try(this, zygote, job, fresh)
                if this.wait_for:
                    await this.wait_for.wait()
                    shared, exact, seconds = this.reached[-1]
                    this.outcome = _later_by(self._known(shared, exact), seconds)
                tries += this.retry
                if this.outcome and (not this.retry or tries == _MOST_TRIES):
                    self._remember(key, this, this.outcome)
                    return this.outcome
                alone, fresh = alone or this.alone, this.retry
            finally:
                for shared, _, _ in this.reached[: -1 if this.wait_for else None]:
                    self._claims.pop(shared).set()

    async def _try(self, this: _Try, zygote: Zygote, job: Message, fresh: bool) -> None:
        worker, fresh = await self._worker(zygote, job, fresh)
        try:
            async with worker.within(self._timeout):
                worker.send(**job)
                while (message := await worker.receive()) and message["subject"] != "finished":
                    self._answer(this, worker, message)
                if message is None:
                    _explain_death(this, await worker.exit_code(), worker.printed(), fresh)
        except TimeoutError:
            message = None
            this.outcome = _failed(Failure("timeout", f"the compile did not end within {self._timeout:g} s"))
        except BaseException:
            _dismiss(worker)
            raise
        if message is None or message["retiring"]:
            _dismiss(worker)
        else:
            self._idle.append(((zygote, job["toolchain"]), worker))
        if message and (outcome := message["outcome"]):
            if "binary" in outcome:
                outcome["binary"] = self._store.put_binary(base64.b64decode(outcome["binary"]))
            this.outcome = outcome
            this.retry = this.alone = _kind(outcome) == "host"

    def _answer(self, this: _Try, worker: Child, message: Message) -> None:
        if message["subject"] == "read-depth":
            this.depth_matters = len(this.reached)
            return
        shared, exact = message["keys"]
        this.reached.append((shared, exact, message["seconds"]))
        this.wait_for = self._claims.get(shared)
        if not this.wait_for:
            self._claims[shared] = asyncio.Event()
            this.outcome = _later_by(self._known(shared, exact), message["seconds"])
        worker.send(go_on=not this.wait_for and not this.outcome)

    def _remember(self, key: str, this: _Try, outcome: Outcome) -> None:
        """Under the job's key, and under that of each stage it came through."""
        entries = {key: outcome}
        borrowed_depth = outcome.get("depth_matters", False)
        for index, (shared, exact, seconds) in enumerate(this.reached):
            matters = borrowed_depth or index < this.depth_matters
            entries[exact if matters else shared] = {**(_later_by(outcome, -seconds) or {}), "depth_matters": matters}
        if _kind(outcome) == "timeout":
            self._timed_out |= entries
        elif _kind(outcome) != "host":
            for name, entry in entries.items():
                self._store.put(name, entry)

    async def _worker(self, zygote: Zygote, job: Message, fresh: bool) -> tuple[Child, bool]:
        """Triton remembers where its tools are, so a worker only gets jobs that agree on them."""
        self._idle = [(kind, worker) for kind, worker in self._idle if not worker.ended.done()]
        for entry in reversed(self._idle):
            if not fresh and entry[0] == (zygote, job["toolchain"]):
                self._idle.remove(entry)
                return entry[1], False
        if len(self._idle) >= self._capacity.cores:
            _dismiss(self._idle.pop(0)[1])
        return await zygote.fork("worker"), True


def _explain_death(this: _Try, code: int | None, printed: str, fresh: bool) -> None:
    if reason := fault_of_the_machine(code, printed, "a compile worker"):
        this.outcome, this.retry, this.alone = _failed(Failure("host", reason, shorten(printed))), True, True
        return
    assert code is not None
    told = telling_line(printed)
    this.outcome = _failed(Failure("crash", told or f"the compiler {ending(code)}", shorten(printed)))
    this.retry = not told and not fresh  # an earlier job may have damaged the worker's memory


def _dismiss(worker: Child) -> None:
    worker.kill()
    with contextlib.suppress(OSError):
        shutil.rmtree(worker.directory)


def _failed(failure: Failure) -> Outcome:
    return {"failure": vars(failure)}


def _kind(outcome: Outcome) -> str:
    return str(outcome.get("failure", {}).get("kind", ""))


def _later_by(outcome: Outcome | None, seconds: float) -> Outcome | None:
    if outcome is None or "seconds" not in outcome:
        return outcome
    return {**outcome, "seconds": round(outcome["seconds"] + seconds, 3)}
