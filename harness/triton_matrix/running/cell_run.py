"""Runs one cell in an environment that is ready."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from triton_matrix.config.errors import NotRunError
from triton_matrix.plan import planning, provenance
from triton_matrix.plan.cells import Device, Environment, Plan, PlannedCell
from triton_matrix.results.writing import ResultFile, ResultsFolder
from triton_matrix.running import assemblers, lanes, passes, reassembly, resuming, reuse, tracing, variables
from triton_matrix.running.capacity import Capacity
from triton_matrix.running.cell_results import CellResults
from triton_matrix.running.company import Company
from triton_matrix.running.compile_cache import CompileCache
from triton_matrix.running.compile_queue import CompileQueue
from triton_matrix.running.progress import Progress
from triton_matrix.running.supervisor import Timeouts
from triton_matrix.running.threads import in_thread
from triton_matrix.running.torch_compile_check import TorchCompileCheck
from triton_matrix.running.workplace import Workplace
from triton_matrix.selection import Selector, suite_version
from triton_matrix.selection.kernel_census import CensusTaker
from triton_matrix.selection.libraries import digests_of_loaded
from triton_matrix_probe.contract import tiers
from triton_matrix_probe.contract.bounds import Bounds
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.messages import Orders
from triton_matrix_probe.contract.records import WHOLE_SUITE, End, Gpu, Result

_BACKLOG_PER_CORE = 16


class CellRunner:
    """It holds what the cells of one command share."""

    def __init__(self, plan: Plan, caches: Path, scratch: Path, capacity: Capacity, progress: Progress) -> None:
        self._plan = plan
        self._scratch = scratch
        self._capacity = capacity
        self._progress = progress
        self._company = Company(scratch / "changed-something-shared")
        self._suite = suite_version.of(plan)
        self._selector = Selector(plan, progress.say)  # it reads the last results, before they are replaced
        self._census = CensusTaker(plan)
        self._torch_compile = TorchCompileCheck(plan)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._measured: defaultdict[str, list[tuple[Gpu, reuse.KnownResults]]] = defaultdict(list)
        self._unfinished: list[resuming.UnfinishedCell] = []
        self._free_gpus: dict[str, asyncio.Queue[Device]] = {}
        self.folder = ResultsFolder(plan.out, plan.changed_since)
        self.compiles = CompileQueue(CompileCache(caches / "store"), capacity, plan.compile_timeout)
        self.shown: list[CellResults] = []  # those that count toward the progress

    async def run(self, cell: PlannedCell, workplace: Workplace) -> None:
        environment = workplace.environment
        try:
            if obstacle := provenance.obstacle(cell, environment):
                raise NotRunError(obstacle)
            tools = await in_thread(partial(variables.of_tools, cell, environment, self._plan.cache))
        except NotRunError as error:
            if not await self._fall_back(cell, workplace, str(error)):
                self.write_not_run(cell, environment, str(error))
            return
        torch_compile = await self._torch_compile.outcome(cell, workplace, partial(self._run_folder, workplace))
        environment = replace(environment, torch_compile=torch_compile)
        file = (
            None
            if cell.tier.needs_device and self._plan.compile_only
            else self._open(cell, environment, workplace.libraries)
        )
        if cell.tier.needs_device and not self._plan.compiled_ahead:
            await self._compile_ahead(cell, workplace, tools)
        obstacle = await self._measure(cell, workplace, tools, file) if file else ""
        if obstacle and file and not file.lists_tests and await self._fall_back(cell, workplace, obstacle):
            self.folder.withdraw(file)

    def write_not_run(self, cell: PlannedCell, environment: Environment | None, reason: str) -> None:
        self._open(cell, environment, {}).append([Result(WHOLE_SUITE, "not-run", message=reason), End()])

    def close(self, run_has_ended: bool) -> None:
        for unfinished in self._unfinished:
            unfinished.close(run_has_ended)

    async def _fall_back(self, cell: PlannedCell, workplace: Workplace, obstacle: str) -> bool:
        if cell.fallback is None:
            return False
        self._progress.say(f"{planning.name_of(cell)}: {cell.fallback.place} takes its place, since {obstacle}")
        await self.run(cell.on_cpu(cell.fallback), workplace)
        return True

    async def _compile_ahead(self, cell: PlannedCell, workplace: Workplace, tools: dict[str, str]) -> None:
        """Runs the suite on a virtual twin of the GPU, so that the real one is held only to execute."""
        obstacle = await self._measure(replace(cell, tier=tiers.VIRTUAL), workplace, tools, file=None)
        if obstacle and self._plan.compile_only:
            self.write_not_run(cell, workplace.environment, obstacle)
        elif obstacle:
            self._progress.say(f"{planning.name_of(cell)}: nothing was compiled ahead, since {obstacle}")

    async def _measure(
        self, cell: PlannedCell, workplace: Workplace, tools: dict[str, str], file: ResultFile | None
    ) -> str:
        """Returns why the cell could not be run to its end, or ""."""
        orders = self._orders(cell, workplace.environment, tools)
        conditions = _conditions(cell, orders, workplace, self._plan)
        loaded_files = self._scratch / f"loaded-{conditions}"
        orders = replace(orders, loaded_files=str(loaded_files))
        # GPUs of one architecture take turns, since the first one's results may hold for the next.
        async with self._turns[conditions]:
            began = time.monotonic()
            unfinished = None
            if workplace.sources:
                bounds = self._bounds(conditions, workplace.sources)
                orders = replace(orders, bounds=str(bounds.directory))
                name = digest(conditions, cell.target, self._plan.shard, workplace.sources.digest)
                unfinished = self._unfinished_cell(name, bounds)
            results = CellResults(file, self._selector.choose, unfinished)
            if results.files is None:
                if not cell.tier.needs_device:
                    results.take_over(reuse.for_like_gpu(cell.target, self._measured[conditions]))
            elif kept := results.chosen - len(results.owed):
                plural = "" if kept == 1 else "s"
                self._progress.say(f"{planning.name_of(cell)}: resuming an interrupted run, with {kept} result{plural}")
            if file or self._plan.compile_only:
                self.shown.append(results)

            obstacle, gpus = "", lanes.Gpus(len(cell.executors), self._gpus_of(cell))
            try:
                if not results.complete:
                    await self._run_passes(results, orders, workplace, gpus)
                if cell.tier.needs_device and self._plan.trace_timeout:
                    results.traces = await self._tracer(results, orders, workplace, gpus).trace_all()
            except NotRunError as error:
                obstacle = str(error)
                results.give_up(obstacle)
            self._measured[conditions].append((cell.target, results.reusable))
            seconds = time.monotonic() - began
            census = self._census.take(results.kernel_files, _import_path(workplace))
            results.finish(seconds, gpus.seconds_held, self._plan, census, digests_of_loaded(loaded_files))
            if file and seconds > 1:
                self._progress.say(f"{planning.name_of(cell)}: {results.chosen} tests, {results.failed} failed")
            return obstacle

    def _setup(self, orders: Orders, workplace: Workplace) -> lanes.RunnerSetup:
        timeouts = Timeouts(test=self._plan.test_timeout, compile=self._plan.compile_timeout)
        return lanes.RunnerSetup(
            orders=orders, zygote=workplace.zygote, compiles=self.compiles, timeouts=timeouts, company=self._company
        )

    def _tracer(self, results: CellResults, orders: Orders, workplace: Workplace, gpus: lanes.Gpus) -> tracing.Tracer:
        return tracing.Tracer(
            results=results,
            setup=self._setup(orders, workplace),
            gpus=gpus,
            cores=lanes.Cores(self._capacity, workplace.rank),
            seconds=self._plan.trace_timeout,
            triton=workplace.environment.triton,
            find_assemblers=partial(assemblers.at_hand, workplace.environment.import_path, self._plan.cache),
        )

    async def _run_passes(self, results: CellResults, orders: Orders, workplace: Workplace, gpus: lanes.Gpus) -> None:
        setup = self._setup(orders, workplace)
        if orders.tier.needs_device:
            await passes.on_gpus(results, setup, gpus)
        else:
            await passes.on_cpu(results, setup, lanes.Cores(self._capacity, workplace.rank))

    async def _run_folder(self, workplace: Workplace, cell: PlannedCell, folder: Path, results: CellResults) -> None:
        """Runs tests of our own in place of the project's."""
        tools = await in_thread(partial(variables.of_tools, cell, workplace.environment, self._plan.cache))
        orders = replace(self._orders(cell, workplace.environment, tools), root=str(folder), pytest_args=[])
        await self._run_passes(results, orders, workplace, lanes.Gpus(0, self._gpus_of(cell)))

    def _orders(self, cell: PlannedCell, environment: Environment, tools: dict[str, str]) -> Orders:
        return Orders(
            target=cell.target,
            tier=cell.tier,
            root=str(self._plan.root),
            pytest_args=[*self._plan.paths, *self._plan.pytest_args],
            variables=variables.of_runner(cell.tier) | tools,
            triton_build=environment.triton_build,
            backlog=_BACKLOG_PER_CORE * self._plan.jobs,
            each_config=self._plan.each_config and cell.tier.compiles and cell.tier.computes_values,
            test_timeout=self._plan.test_timeout,
            builds_launchers=bool(cell.executors),
            card=cell.card,
            reassembly=reassembly.for_card(cell.card) if cell.card and cell.card.arch != cell.target.arch else None,
        )

    def _bounds(self, conditions: str, sources: resuming.Sources) -> Bounds:
        """GPUs that may take over each other's results share them."""
        bounds = Bounds(self._scratch / f"bounds-{conditions}")
        if not bounds.directory.exists():
            bounds.set(sources.paths)
        return bounds

    def _unfinished_cell(self, name: str, bounds: Bounds) -> resuming.UnfinishedCell | None:
        path = self._plan.cache / "unfinished" / name
        try:
            self._unfinished.append(resuming.UnfinishedCell(path, bounds))
        except OSError:  # it belongs to a run that is still going, or may
            return None
        return self._unfinished[-1]

    def _gpus_of(self, cell: PlannedCell) -> asyncio.Queue[Device]:
        free: asyncio.Queue[Device] = asyncio.Queue()
        for device in cell.executors:
            free.put_nowait(device)
        return self._free_gpus.setdefault(digest([device.visibility for device in cell.executors]), free)

    def _open(self, cell: PlannedCell, environment: Environment | None, libraries: Mapping[str, str]) -> ResultFile:
        about = provenance.describe(cell, self._plan, self._suite, environment)
        return self.folder.open(replace(about, libraries=libraries))


def _import_path(workplace: Workplace) -> list[str]:
    return [*workplace.variables.get("PYTHONPATH", "").split(os.pathsep), *workplace.environment.import_path]


def _conditions(cell: PlannedCell, orders: Orders, workplace: Workplace, plan: Plan) -> str:
    """A digest of what a result rests on, other than the project's files and the facts that it asks of the GPU."""
    executors = cell.executors if cell.tier.needs_device else ()
    return digest(
        workplace.environment.fingerprint,
        workplace.libraries,
        resuming.steady_variables(workplace.variables),
        (orders.tier, orders.root, orders.pytest_args, orders.variables, orders.each_config, orders.reassembly),
        (cell.target.vendor, cell.target.arch, cell.target.warp_size),
        [(device.gpu, device.driver) for device in executors[:1]],
        (plan.compile_timeout, plan.test_timeout),
    )
