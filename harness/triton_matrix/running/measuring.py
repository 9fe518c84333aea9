"""Takes one cell through the steps of a run, from its first sample to its last record."""

import asyncio
import contextlib
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from triton_matrix.config.errors import NotRunError
from triton_matrix.plan import planning
from triton_matrix.plan.cells import Plan, PlannedCell
from triton_matrix.results.writing import ResultFile
from triton_matrix.running import assemblers, gpu_passes, lanes, passes, resuming, reuse, tracing
from triton_matrix.running.capacity import Capacity
from triton_matrix.running.cell_results import CellResults, Measured
from triton_matrix.running.company import Company
from triton_matrix.running.compile_queue import CompileQueue
from triton_matrix.running.scouting import WHOLE, Round, Scout
from triton_matrix.running.sightings import Sightings
from triton_matrix.running.work import Timeouts, Watch
from triton_matrix.running.workload import Workload
from triton_matrix.running.workplace import Workplace
from triton_matrix.selection import Selector, used_files
from triton_matrix.selection.data_files import DataFiles
from triton_matrix.selection.edits import Edits
from triton_matrix.selection.kernel_census import CensusTaker
from triton_matrix.selection.libraries import digests_of_loaded
from triton_matrix_probe.contract import steps
from triton_matrix_probe.contract.bounds import Bounds
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.messages import Orders
from triton_matrix_probe.contract.records import WHOLE_SUITE, Cell, Gpu, Kernel, Result

_Turn = tuple[str, Round]  # with a digest of the conditions


@dataclass(frozen=True, kw_only=True)
class Shared:
    """What the cells of one command share."""

    plan: Plan
    scratch: Path
    capacity: Capacity
    compiles: CompileQueue
    company: Company
    selector: Selector
    census: CensusTaker
    data: DataFiles
    edits: Callable[[], Edits]  # the first call starts watching
    sightings: Sightings
    say: Callable[[str], None]
    scouting: asyncio.Event = field(default_factory=asyncio.Event)  # set once the run begins with samples
    turns: defaultdict[_Turn, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    measured: defaultdict[_Turn, list[tuple[Gpu, reuse.KnownResults]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def setup(self, orders: Orders, workplace: Workplace, watch: Watch) -> lanes.RunnerSetup:
        return lanes.RunnerSetup(
            orders=orders,
            zygote=workplace.zygote,
            compiles=self.compiles,
            timeouts=Timeouts(test=self.plan.test_timeout, compile=self.plan.compile_timeout),
            company=self.company,
            watch=watch,
        )


class Measurement:
    def __init__(
        self,
        cell: PlannedCell,
        about: Cell,
        orders: Orders,
        workplace: Workplace,
        gpus: lanes.Gpus,
        file: ResultFile | None,
        shared: Shared,
    ) -> None:
        """One that only compiles ahead of a real GPU has no `file`."""
        self.cell = cell
        self.file = file
        self.obstacle = ""  # why it could not be run to its end
        self.is_finished = False
        self.workload = Workload()
        self._about = about
        self._workplace = workplace
        self._gpus = gpus
        self._shared = shared
        self._plan = shared.plan
        self._conditions = _conditions(cell, orders, workplace, shared.plan, is_ahead=file is None)
        self._orders = replace(orders, loaded_files=str(shared.scratch / f"loaded-{self._conditions}"))
        self._began: float | None = None
        self._unfinished: resuming.UnfinishedCell | None = None
        # A run that may stop early would use up what an interrupted full run has left.
        if workplace.sources and not self._plan.may_stop_early:
            self._make_resumable(workplace.sources)
        self.results = CellResults(file, shared.selector.choose, self._unfinished, self._note_result)
        self.scout = Scout(self.results, shared.selector.choose, self._run, self._announce, cell.target)
        if kept := self.results.chosen - len(self.results.owed):
            self._say(f"resuming an interrupted run, with {kept} result{'' if kept == 1 else 's'}")

    async def look(self, step: int) -> None:
        """Runs a step's sample for a run that may stop early, so that its results may be all that there is."""
        if self.obstacle or self.results.complete:
            return
        # Without a budget the second step is sure to end, so the first can only tell of causes sooner.
        try:
            async with self._scouting_beside(self.scout.herald(), [steps.FIRST_OF_EACH]):
                await self.scout.look(step)
            if self.scout.found_it_unsupported:  # which holds for all its tests, and takes no time
                await self._run(self.results, WHOLE)
            elif self.file:
                await self.scout.confirm()
        except NotRunError as error:
            self._give_up(str(error))

    async def run_the_rest(self) -> None:
        if self.obstacle:
            return
        try:
            async with self._scouting_beside(self.scout, steps.SAMPLED):
                await self._run(self.results, WHOLE)
            if self.cell.tier.needs_device and self._plan.trace_timeout:
                await self._trace()
        except NotRunError as error:
            self._give_up(str(error))

    def finish(self) -> None:
        """Its tests have all been run, or the rest are left out."""
        results = self.results
        if not results.complete and not self.obstacle:
            self.scout.store(run_has_ended=True)
        self.is_finished = True
        seconds = time.monotonic() - self._began if self._began else 0
        census = self._shared.census.take(results.kernel_files, _import_path(self._workplace))
        used = used_files.listed_in([Path(self._orders.loaded_files)])
        libraries = digests_of_loaded(used) | self._shared.data.digests(used)
        used_by_any_cell = used_files.listed_in(self._shared.scratch.glob("loaded-*"))
        if self.file and (edited := self._shared.edits().so_far(used_by_any_cell)):
            reason = f"{edited[0]} was edited during the run, so its results may be of either version; run it again"
            self.file.append([Result(WHOLE_SUITE, "not-run", message=reason)])
        results.finish(seconds, self._gpus.seconds_held, self._plan, census, libraries)
        if self.file and seconds > 1:
            self._say(f"{results.chosen} tests, {len(results.failed)} failed")

    def close(self, run_has_ended: bool) -> None:
        if not self.is_finished and run_has_ended:
            self.finish()
        elif not self.is_finished:
            self.scout.store(run_has_ended=False)
        if self._unfinished:
            self._unfinished.close(run_has_ended)

    @contextlib.asynccontextmanager
    async def _scouting_beside(self, scout: Scout, earlier_steps: Sequence[int]) -> AsyncIterator[None]:
        """Runs the earlier steps' samples meanwhile, once that pays. The later step's work then waits for them."""

        async def look_once_it_pays() -> None:
            await self._shared.scouting.wait()
            with contextlib.suppress(NotRunError):  # the later step will meet that too
                for step in earlier_steps:
                    if self.workload.has_tests_left and not scout.found_it_unsupported:
                        await scout.look(step)

        # Under a budget the steps have come in order. Where kernels are executed, a sample would double the cost.
        # A pass that only compiles ahead reports no cause, early or late.
        if self._plan.budget is not None or self.cell.tier.computes_values or not self.file:
            yield
            return
        looking = asyncio.create_task(look_once_it_pays())
        try:
            yield
        finally:
            if not looking.cancel() and not looking.cancelled():
                looking.result()

    async def _run(self, results: CellResults, this: Round) -> None:
        """GPUs of one architecture take turns, since the first one's results may hold for the next."""
        shared, target, turn = self._shared, self.cell.target, (self._conditions, this)
        async with shared.turns[turn]:
            self._began = self._began or time.monotonic()
            if not self.cell.tier.needs_device:
                results.take_over(reuse.for_like_gpu(target, shared.measured[turn]))
            try:
                if not results.complete:
                    await self._run_passes(results, this)
            finally:
                if not results.is_unsupported or this is WHOLE:
                    shared.measured[turn].append((target, results.reusable))

    async def _run_passes(self, results: CellResults, this: Round) -> None:
        if self.cell.tier.needs_device:
            self._gpus.count = len(self.cell.executors)
            await gpu_passes.on_gpus(results, self._setup(this), self._gpus)
        elif self.file:
            await passes.on_cpu(results, self._setup(this), self._cores(this.step))
        else:
            await passes.ahead(results, self._setup(this), self._cores(this.step))

    def _setup(self, this: Round) -> lanes.RunnerSetup:
        sources = self._workplace.sources
        last_step = steps.EACH_VALUE if self._plan.quick else steps.THE_REST
        watch = Watch(
            step=this.step,
            workload=self.workload if this.step == last_step else Workload(),
            on_fatal_compile=partial(self._shared.sightings.of_compile, self._about),
            project=digest(self._conditions, sources.digest if sources else self._shared.scratch),
            has_a_budget=self._plan.budget is not None,
        )
        orders = replace(self._orders, sample=this.configs, lead_up=this.lead_up)
        return self._shared.setup(orders, self._workplace, watch)

    def _cores(self, step: int) -> lanes.Cores:
        return lanes.Cores(self._shared.capacity, self._workplace.rank, step)

    async def _trace(self) -> None:
        environment = self._workplace.environment
        tracer = tracing.Tracer(
            results=self.results,
            setup=self._setup(WHOLE),
            gpus=self._gpus,
            cores=self._cores(steps.THE_REST),
            seconds=self._plan.trace_timeout,
            triton=environment.triton,
            find_assemblers=partial(assemblers.at_hand, environment.import_path, self._plan.cache),
        )
        found = await tracer.trace_all()
        self.results.traces = {test: finding.text for test, finding in found.items()}
        self.results.cards_failures = [test for test, finding in found.items() if finding.is_the_cards]
        self.results.failed.difference_update(self.results.cards_failures)

    def _make_resumable(self, sources: resuming.Sources) -> None:
        # GPUs that may take over each other's results share their bounds.
        bounds = Bounds(self._shared.scratch / f"bounds-{self._conditions}")
        if not bounds.directory.exists():
            bounds.set(sources.paths)
        self._orders = replace(self._orders, bounds=str(bounds.directory))
        name = digest(self._conditions, self.cell.target, self._plan.shard, sources.digest)
        with contextlib.suppress(OSError):  # it belongs to a run that is still going, or may
            self._unfinished = resuming.UnfinishedCell(self._plan.cache / "unfinished" / name, bounds)

    def _give_up(self, obstacle: str) -> None:
        self.obstacle = obstacle
        self.scout.store_failures()
        self.results.give_up(obstacle)

    def _note_result(self, measured: Measured) -> None:
        if measured.result.status == "fail":
            self._announce(measured.result, self.results.kernels_of(measured.result), is_certain=True)

    def _announce(self, result: Result, kernels: Sequence[Kernel], is_certain: bool) -> None:
        if self.file:
            self._shared.sightings.of_result(self._about, result, kernels, is_certain)

    def _say(self, line: str) -> None:
        self._shared.say(f"{planning.name_of(self.cell)}: {line}")


def _import_path(workplace: Workplace) -> list[str]:
    return [*workplace.variables.get("PYTHONPATH", "").split(os.pathsep), *workplace.environment.import_path]


def _conditions(cell: PlannedCell, orders: Orders, workplace: Workplace, plan: Plan, is_ahead: bool) -> str:
    """A digest of what a result rests on, other than the project's files and the facts that it asks of the GPU."""
    executors = cell.executors if cell.tier.needs_device else ()
    return digest(
        workplace.environment.fingerprint,
        workplace.libraries,
        resuming.steady_variables(workplace.variables),
        (orders.tier, orders.root, orders.pytest_args, orders.variables, orders.each_config, orders.reassembly),
        (cell.target.vendor, cell.target.arch, cell.target.warp_size),
        [(device.gpu, device.driver) for device in executors[:1]],
        (plan.compile_timeout, plan.test_timeout, is_ahead, orders.spot_checks, orders.assembles_all),
    )
