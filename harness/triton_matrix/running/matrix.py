"""Runs a plan: all its cells at once, as far as cores, memory and GPUs allow."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import triton_matrix
from triton_matrix.config import credentials
from triton_matrix.config.errors import NotRunError
from triton_matrix.environments import subprocesses as installers
from triton_matrix.plan import project
from triton_matrix.plan.cells import Environment, EnvironmentSpec, Plan, PlannedCell, Prepare
from triton_matrix.results.loading import SUPERSEDED_FOLDER
from triton_matrix.running import resuming, variables
from triton_matrix.running.capacity import Capacity
from triton_matrix.running.cell_run import CellRunner
from triton_matrix.running.progress import Progress
from triton_matrix.running.threads import in_thread
from triton_matrix.running.workplace import Workplace, scratch_directory
from triton_matrix.running.zygotes import PROBE
from triton_matrix.selection.libraries import Libraries

_TICK_SECONDS = 0.25
_BUILDS_AT_ONCE = 2


def run(plan: Plan, prepare: Prepare) -> list[Path]:
    """Returns the result files. Whatever ends it early, what they hold by then stands."""
    _learn_credentials(plan)
    try:
        with scratch_directory(plan.cache) as scratch:
            return asyncio.run(_Run(plan, prepare, scratch).all_cells())
    except OSError as error:
        raise NotRunError(f"cannot write {error.filename or 'the results'}: {error.strerror}") from None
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
    def __init__(self, plan: Plan, prepare: Prepare, scratch: Path) -> None:
        self._plan = plan
        self._prepare = prepare
        self._scratch = scratch
        self._caches = plan.cache if plan.use_cache else scratch
        self._progress = Progress()
        self._capacity = Capacity(plan.jobs)
        self._cells = CellRunner(plan, self._caches, scratch, self._capacity, self._progress)
        self._libraries = Libraries(plan)
        self._builds = asyncio.Semaphore(_BUILDS_AT_ONCE)
        self._building: list[str] = []
        self._workplaces: list[Workplace] = []
        self._source_digests: dict[tuple[Path, ...], asyncio.Task[resuming.Sources | None]] = {}
        self._cells_done = 0

    async def all_cells(self) -> list[Path]:
        groups: defaultdict[tuple[EnvironmentSpec, str], list[PlannedCell]] = defaultdict(list)
        for cell in self._plan.cells:
            groups[cell.environment, repr(sorted(cell.variables.items()))].append(cell)
        ticker = asyncio.create_task(self._tick())
        has_ended = False
        try:
            await asyncio.gather(*(self._run_group(cells, rank) for rank, cells in enumerate(groups.values())))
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
        return sorted(self._cells.folder.files)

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
            environment = await self._build(spec)
        except NotRunError as error:
            for cell in runnable:
                self._not_run(cell, str(error))
            return
        given = variables.of_zygote(environment, cells[0].variables, self._caches / "triton", self._plan.cache)
        sources = await self._digest_of_sources(spec, given)
        libraries = await in_thread(partial(self._libraries.digests, spec, environment, given.get("PYTHONPATH", "")))
        workplace = Workplace(environment, given, sources, libraries, self._scratch, self._capacity, rank)
        self._workplaces.append(workplace)
        await asyncio.gather(*(self._run_cell(cell, workplace) for cell in runnable))
        workplace.close()

    async def _build(self, spec: EnvironmentSpec) -> Environment:
        async with self._builds:
            self._building.append(spec.name)
            try:
                return await in_thread(partial(self._prepare, spec))
            finally:
                self._building.remove(spec.name)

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
            self._progress.show(self._status())

    def _status(self) -> str:
        tests = sum(results.chosen - len(results.owed) for results in self._cells.shown)
        failed = sum(results.failed for results in self._cells.shown)
        parts = [f"{self._cells_done}/{len(self._plan.cells)} cells", f"{tests} tests", f"{failed} failed"]
        parts.append(f"{self._cells.compiles.done} compiles")
        if self._building:
            parts.append(f"building {' and '.join(self._building)}")
        return ", ".join(parts)
