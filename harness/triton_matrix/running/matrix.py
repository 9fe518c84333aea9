"""Runs a plan: all its cells at once, as far as cores, memory and GPUs allow."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import triton_matrix
from triton_matrix.config import credentials
from triton_matrix.config.errors import NotRunError
from triton_matrix.environments import subprocesses as installers
from triton_matrix.plan import project
from triton_matrix.plan.cells import EnvironmentSpec, Plan, PlannedCell, Prepare
from triton_matrix.results.loading import SUPERSEDED_FOLDER
from triton_matrix.running import resuming, signals, variables
from triton_matrix.running.builds import Builds
from triton_matrix.running.capacity import Capacity
from triton_matrix.running.cell_run import CellRunner
from triton_matrix.running.company import Company
from triton_matrix.running.compile_cache import CompileCache
from triton_matrix.running.compile_queue import CompileQueue
from triton_matrix.running.measuring import Shared
from triton_matrix.running.progress import Progress
from triton_matrix.running.sightings import NameCauses, Sightings
from triton_matrix.running.status import Status
from triton_matrix.running.threads import in_thread
from triton_matrix.running.workplace import Workplace, scratch_directory
from triton_matrix.running.zygotes import PROBE
from triton_matrix.selection import Selector
from triton_matrix.selection.data_files import DataFiles
from triton_matrix.selection.edits import Edits
from triton_matrix.selection.kernel_census import CensusTaker
from triton_matrix.selection.libraries import Libraries
from triton_matrix_probe.contract import steps

_TICK_SECONDS = 0.25


def run(
    plan: Plan,
    prepare: Prepare,
    name_causes: NameCauses = lambda *_: {},
    on_interruption: Callable[[list[Path]], None] = lambda _: None,
) -> list[Path]:
    """Returns the result files. Whatever ends it early, what they hold by then stands."""
    _learn_credentials(plan)
    whole = None
    try:
        with scratch_directory(plan.cache) as scratch:
            whole = _Run(plan, prepare, scratch, name_causes)
            asyncio.run(whole.all_cells())
            return whole.files
    except OSError as error:
        raise NotRunError(f"cannot write {error.filename or 'the results'}: {error.strerror}") from None
    except (KeyboardInterrupt, SystemExit):
        on_interruption(whole.files if whole else [])
        raise
    finally:
        installers.stop_all()


def _learn_credentials(plan: Plan) -> None:
    credentials.learn([*plan.pytest_args, *plan.requirements])
    for cell in plan.cells:
        spec = cell.environment
        credentials.learn(
            [spec.triton_requirement, *spec.requirements, *(f"index={each.url}" for each in spec.indexes)]
        )
        credentials.learn([f"{name}={value}" for name, value in cell.variables.items()])


class _Run:
    def __init__(self, plan: Plan, prepare: Prepare, scratch: Path, name_causes: NameCauses) -> None:
        self._plan = plan
        self._scratch = scratch
        self._caches = plan.cache if plan.use_cache else scratch
        self._progress = Progress()
        self._capacity = Capacity(plan.jobs)
        say = self._progress.say
        self._shared = Shared(
            plan=plan,
            scratch=scratch,
            capacity=self._capacity,
            compiles=CompileQueue(CompileCache(self._caches / "store"), self._capacity, plan.compile_timeout, say),
            company=Company(scratch / "changed-something-shared"),
            selector=Selector(plan, say),  # it reads the last results, before they are replaced
            census=CensusTaker(plan),
            data=DataFiles(plan),
            edits=cache(partial(Edits, plan)),
            sightings=Sightings(name_causes, say),
            say=say,
        )
        self._cells = CellRunner(self._shared)
        self._status = Status(len(plan.cells), self._shared.compiles, plan.budget)
        self._libraries = Libraries(plan)
        self._builds = Builds(prepare, say)
        self._workplaces: list[Workplace] = []
        self._source_digests: dict[tuple[Path, ...], asyncio.Task[resuming.Sources | None]] = {}
        self._cells_done = 0

    @property
    def files(self) -> list[Path]:
        return sorted(self._cells.folder.files)

    async def all_cells(self) -> None:
        groups: defaultdict[tuple[EnvironmentSpec, str], list[PlannedCell]] = defaultdict(list)
        for cell in self._plan.cells:
            groups[cell.environment, repr(sorted(cell.variables.items()))].append(cell)
        if self._plan.budget is not None:
            self._shared.scouting.set()
        ticker = asyncio.create_task(self._tick())
        has_ended = False
        try:
            work = asyncio.gather(*(self._run_group(cells, rank) for rank, cells in enumerate(groups.values())))
            with signals.termination_between_tasks():
                await self._within_budget(work)
            has_ended = True
        finally:
            ticker.cancel()
            for workplace in self._workplaces:
                workplace.close()
            self._cells.close(has_ended)
            self._progress.clear()
        if moved := self._cells.folder.set_aside:
            where = self._plan.out / SUPERSEDED_FOLDER
            self._progress.say(f"moved {moved} result files of another suite, library or environment to {where}")

    async def _within_budget(self, work: Awaitable[object]) -> None:
        try:
            async with asyncio.timeout(self._plan.budget) as budget:
                await work
        except TimeoutError:
            if not budget.expired():
                raise
            self._progress.say("the budget is used up")

    async def _run_group(self, cells: Sequence[PlannedCell], rank: int) -> None:
        """Cells of one environment and with the same variables, which can share a zygote."""
        runnable = []
        for cell in cells:
            if reason := cell.why_not_run(self._plan.compile_only):
                self._not_run(cell, reason)
            else:
                runnable.append(cell)
        if not runnable:
            return
        spec = cells[0].environment
        try:
            environment = await self._builds.prepare(spec)
        except NotRunError as error:
            for cell in runnable:
                self._not_run(cell, str(error))
            return
        given = variables.of_zygote(environment, cells[0].variables, self._caches / "triton", self._plan.cache)
        sources = await self._digest_of_sources(spec, given)
        libraries = await in_thread(partial(self._libraries.digests, spec, environment, given.get("PYTHONPATH", "")))
        self._shared.edits()  # watched only from now, since the project's build may stamp a version into its code
        workplace = Workplace(environment, given, sources, libraries, self._scratch, self._capacity, rank, self._step)
        self._workplaces.append(workplace)
        await asyncio.gather(*(self._run_cell(cell, workplace) for cell in runnable))
        workplace.close()

    def _step(self) -> int:
        return steps.FIRST_OF_EACH if self._shared.scouting.is_set() else steps.THE_REST

    async def _digest_of_sources(self, spec: EnvironmentSpec, given: Mapping[str, str]) -> resuming.Sources | None:
        """Of all the files that must be unchanged for an interrupted run to resume. None if it shall not."""
        plan = self._plan
        if not plan.use_cache:
            return None
        tests = [Path(os.path.normpath(plan.root / path.partition("::")[0])) for path in plan.paths]
        outside = [path if path.is_dir() else path.parent for path in tests if not path.is_relative_to(plan.root)]
        libraries = [path for path in map(project.local_path, spec.requirements or plan.requirements) if path]
        importable = [Path(entry) for entry in given.get("PYTHONPATH", "").split(os.pathsep) if entry]
        own_code = [Path(triton_matrix.__file__).parent, PROBE]
        places = tuple(dict.fromkeys([plan.root, *outside, *libraries, *importable, *own_code]))
        if places not in self._source_digests:
            read = partial(resuming.digest_of_files, places, leaving_out=[plan.out, plan.cache])
            self._source_digests[places] = asyncio.create_task(in_thread(read))
        return await self._source_digests[places]

    async def _run_cell(self, cell: PlannedCell, workplace: Workplace) -> None:
        await self._cells.run(cell, workplace)
        self._cells_done += 1

    def _not_run(self, cell: PlannedCell, reason: str) -> None:
        self._cells.write_not_run(cell, None, reason)
        self._cells_done += 1

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._capacity.admit()
            for workplace in self._workplaces:
                workplace.limit_output()
            self._begin_scouting_if_it_pays()
            shown = [each for each in self._cells.measurements if each.file or self._plan.compile_only]
            builds = (f"{name}: {activity}" for name, activity in self._builds.activities.items())
            self._progress.show("; ".join([self._status.line(shown, self._cells_done), *builds]))

    def _begin_scouting_if_it_pays(self) -> None:
        """What one cell has shown of the suite holds for the others."""
        scouting, seconds = self._shared.scouting, self._shared.compiles.seconds_per_compile
        if not scouting.is_set() and any(each.workload.is_large(seconds) for each in self._cells.measurements):
            scouting.set()
