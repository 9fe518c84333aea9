"""Runs a plan: all its cells at once, as far as cores, memory and GPUs allow."""

import asyncio
import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from triton_matrix.config.errors import NotRunError
from triton_matrix.environments import subprocesses as installers
from triton_matrix.plan import planning, provenance
from triton_matrix.plan.cells import Device, Environment, EnvironmentSpec, Plan, PlannedCell
from triton_matrix.results.loading import SUPERSEDED_FOLDER
from triton_matrix.results.writing import Output, ResultFile
from triton_matrix.running import passes, variables
from triton_matrix.running.capacity import Capacity
from triton_matrix.running.cell_results import Ledger
from triton_matrix.running.compile_cache import Store
from triton_matrix.running.compile_queue import Compiler
from triton_matrix.running.journal import Journal, steady_variables
from triton_matrix.running.progress import Progress
from triton_matrix.running.workplace import Workplace, scratch_directory
from triton_matrix.running.zygotes import PROBE
from triton_matrix.selection import Selector, suite_version
from triton_matrix_probe.contract import tiers
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.orders import Orders
from triton_matrix_probe.contract.records import WHOLE_SUITE, End, Result

Prepare = Callable[[EnvironmentSpec], Environment]
T = TypeVar("T")

_TICK_SECONDS = 0.25
_BUILDS_AT_ONCE = 2
_BACKLOG_PER_CORE = 16


def run(plan: Plan, prepare: Prepare) -> list[Path]:
    """Returns the result files. Whatever ends it early, what they hold by then stands."""
    try:
        with scratch_directory(plan.cache) as scratch:
            return asyncio.run(_Run(plan, prepare, scratch).all_cells())
    except OSError as error:
        raise NotRunError(f"cannot write {error.filename or 'the results'}: {error.strerror}") from None
    finally:
        installers.stop_all()


class _Run:
    def __init__(self, plan: Plan, prepare: Prepare, scratch: Path) -> None:
        self._plan = plan
        self._prepare = prepare
        self._scratch = scratch
        self._caches = plan.cache if plan.use_cache else scratch
        self._suite = suite_version.examine(plan)
        self._progress = Progress()
        self._selector = Selector(plan, self._progress.say)  # it reads the last results, before they are replaced
        self._output = Output(plan)
        self._capacity = Capacity(plan.jobs)
        self._compiler = Compiler(Store(self._caches / "store"), self._capacity, plan.compile_timeout)
        self._builds = asyncio.Semaphore(_BUILDS_AT_ONCE)
        self._building: list[str] = []
        self._workplaces: list[Workplace] = []
        self._ledgers: list[Ledger] = []
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._free_gpus: dict[str, asyncio.Queue[Device]] = {}
        self._stamps: dict[str, str] = {}
        self._cells_done = 0
        # Verdicts depend on this code too.
        self._code = _code_digest([*PROBE.rglob("*.py"), *PROBE.glob("*.json"), *Path(__file__).parent.glob("*.py")])

    async def all_cells(self) -> list[Path]:
        groups: defaultdict[tuple[EnvironmentSpec, str], list[PlannedCell]] = defaultdict(list)
        for cell in self._plan.cells:
            groups[cell.environment, repr(sorted(cell.variables.items()))].append(cell)
        ticker = asyncio.create_task(self._tick())
        try:
            await asyncio.gather(*(self._group(cells, rank) for rank, cells in enumerate(groups.values())))
        finally:
            ticker.cancel()
            for workplace in self._workplaces:
                workplace.close()
            self._progress.clear()
        if self._output.set_aside:
            where = self._plan.out / SUPERSEDED_FOLDER
            self._progress.say(
                f"moved {self._output.set_aside} result files of another suite or environment to {where}"
            )
        return sorted(self._output.files)

    async def _group(self, cells: Sequence[PlannedCell], rank: int) -> None:
        """Cells that can share a zygote."""
        plan, spec = self._plan, cells[0].environment
        absent = [cell for cell in cells if cell.tier.needs_device and not cell.executors and not plan.compile_only]
        for cell in absent:
            self._not_run(cell, None, f"this machine has no {cell.target.id}")
        cells = [cell for cell in cells if cell not in absent]
        if not cells:
            return
        try:
            async with self._builds:
                self._building.append(spec.name)
                try:
                    environment = await _in_thread(partial(self._prepare, spec))
                finally:
                    self._building.remove(spec.name)
        except NotRunError as error:
            for cell in cells:
                self._not_run(cell, None, str(error))
            return
        given = variables.of_zygote(environment, cells[0].variables, self._caches / "triton", plan.cache)
        workplace = Workplace(environment, given, self._scratch, self._capacity, rank)
        self._workplaces.append(workplace)
        await asyncio.gather(*(self._cell(cell, workplace) for cell in cells))
        workplace.close()

    async def _cell(self, cell: PlannedCell, workplace: Workplace) -> None:
        environment = workplace.environment
        try:
            if obstacle := provenance.obstacle(cell, environment):
                raise NotRunError(obstacle)
            linker = await _in_thread(partial(variables.of_linker, cell, environment, self._plan.cache))
        except NotRunError as error:
            self._not_run(cell, environment, str(error))
            return
        if not cell.tier.needs_device:
            await self._measure(cell, workplace, linker, self._open(cell, environment))
        else:
            file = None if self._plan.compile_only else self._open(cell, environment)
            await self._measure(replace(cell, tier=tiers.VIRTUAL), workplace, linker, None)
            if file:
                await self._measure(cell, workplace, linker, file)
        self._cells_done += 1

    async def _measure(
        self, cell: PlannedCell, workplace: Workplace, linker: dict[str, str], file: ResultFile | None
    ) -> None:
        orders = self._orders(cell, workplace.environment, linker)
        key = self._journal_key(cell, orders, workplace)
        # GPUs of one architecture take turns, since the first one's results may hold for the next.
        async with self._turns[key]:
            began, held = time.monotonic(), 0.0
            journal = Journal(self._caches / "journal" / key, cell.target, self._stamps)
            ledger = Ledger(file, journal, self._selector.choose)
            self._ledgers += [ledger] * bool(file or self._plan.compile_only)
            setting = passes.Setting(
                orders=orders,
                ledger=ledger,
                zygote=workplace.zygote,
                compiler=self._compiler,
                capacity=self._capacity,
                timeout=self._plan.test_timeout,
                rank=workplace.rank,
            )
            try:
                if ledger.files is not None and not ledger.owed:
                    pass
                elif cell.tier.needs_device:
                    held = await passes.on_gpus(setting, cell.executors, self._gpus_like(cell))
                else:
                    await passes.on_cpu(setting)
            except NotRunError as error:
                ledger.give_up(str(error))
                if not file and self._plan.compile_only:
                    self._not_run(replace(cell, tier=tiers.HARDWARE), workplace.environment, str(error))
                elif not file:
                    self._progress.say(f"{planning.name_of(cell)}: nothing was compiled ahead, since {error}")
            finally:
                journal.close()
            ledger.finish(time.monotonic() - began, held, self._plan)
            if cell.tier.needs_device:
                journal.forget()  # what hardware did is only good for resuming
            if file and time.monotonic() - began > 1:
                self._progress.say(f"{planning.name_of(cell)}: {ledger.chosen} tests, {ledger.failed} failed")

    def _orders(self, cell: PlannedCell, environment: Environment, linker: dict[str, str]) -> Orders:
        return Orders(
            gpu=cell.target,
            evidence=cell.tier.evidence,
            root=str(self._plan.root),
            pytest_args=[*self._plan.paths, *self._plan.pytest_args],
            variables=variables.of_runner(cell) | linker,
            triton_build=digest(environment.triton_build, self._code),
            backlog=_BACKLOG_PER_CORE * self._plan.jobs,
            each_config=self._plan.each_config and cell.tier.needs_device,
            builds_launchers=bool(cell.executors),
        )

    def _journal_key(self, cell: PlannedCell, orders: Orders, workplace: Workplace) -> str:
        return digest(
            self._code,
            self._suite.snapshot,
            workplace.environment.fingerprint,
            steady_variables(workplace.variables),
            (orders.evidence, orders.root, orders.pytest_args, orders.variables, orders.each_config),
            (cell.target.vendor, cell.target.arch, cell.target.warp_size),
            [(device.gpu, device.driver) for device in cell.executors[:1] if cell.tier.needs_device],
            (self._plan.compile_timeout, self._plan.test_timeout),
        )

    def _gpus_like(self, cell: PlannedCell) -> asyncio.Queue[Device]:
        if cell.target.id not in self._free_gpus:
            self._free_gpus[cell.target.id] = asyncio.Queue()
            for device in cell.executors:
                self._free_gpus[cell.target.id].put_nowait(device)
        return self._free_gpus[cell.target.id]

    def _open(self, cell: PlannedCell, environment: Environment | None) -> ResultFile:
        return self._output.open(provenance.describe(cell, self._plan, self._suite.version, environment))

    def _not_run(self, cell: PlannedCell, environment: Environment | None, reason: str) -> None:
        self._open(cell, environment).append([Result(WHOLE_SUITE, "not-run", message=reason), End()])
        self._cells_done += 1

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._capacity.admit()
            for workplace in self._workplaces:
                workplace.limit_output()
            tests = sum(ledger.chosen - len(ledger.owed) for ledger in self._ledgers)
            failed = sum(ledger.failed for ledger in self._ledgers)
            status = f"{self._cells_done}/{len(self._plan.cells)} cells, {tests} tests, {failed} failed"
            building = f", building {' and '.join(self._building)}" if self._building else ""
            self._progress.show(f"{status}, {self._compiler.done} compiles{building}")


def _code_digest(files: Sequence[Path]) -> str:
    return digest(*(file.read_text(encoding="utf-8") for file in sorted(files)))


async def _in_thread(function: Callable[[], T]) -> T:
    """Unlike `asyncio.to_thread`, it does not keep Ctrl-C waiting for an installer."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def work() -> None:
        try:
            settle = partial(future.set_result, function())
        except Exception as error:
            settle = partial(future.set_exception, error)
        with contextlib.suppress(RuntimeError):  # the run has ended
            loop.call_soon_threadsafe(lambda: future.done() or settle())

    threading.Thread(target=work, daemon=True).start()
    return await future
