"""Runs one cell in an environment that is ready."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from triton_matrix.config.errors import NotRunError
from triton_matrix.plan import planning, provenance
from triton_matrix.plan.cells import Device, Environment, PlannedCell
from triton_matrix.results.writing import ResultFile, ResultsFolder
from triton_matrix.running import lanes, passes, reassembly, variables
from triton_matrix.running.cell_results import CellResults
from triton_matrix.running.measuring import Measurement, Shared
from triton_matrix.running.scouting import OUT_OF_TIME
from triton_matrix.running.threads import in_thread
from triton_matrix.running.torch_compile_check import TorchCompileCheck
from triton_matrix.running.work import Watch
from triton_matrix.running.workplace import Workplace
from triton_matrix.selection import suite_version
from triton_matrix_probe.contract import steps, tiers
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.messages import Orders
from triton_matrix_probe.contract.records import WHOLE_SUITE, Cell, End, Result

_BACKLOG_PER_CORE = 16


class CellRunner:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._plan = plan = shared.plan
        self._suite = suite_version.of(plan)
        self._torch_compile = TorchCompileCheck(plan)
        self._free_gpus: dict[str, asyncio.Queue[Device]] = {}
        self._begun: set[int] = set()  # the `id` of each cell that has a file, or another in its place
        self.folder = ResultsFolder(plan.out, plan.changed_since, plan.may_stop_early)
        self.measurements: list[Measurement] = []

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
        about = self._describe(cell, replace(environment, torch_compile=torch_compile), workplace.libraries)
        measurements = self._begin(cell, about, workplace, tools)
        for step in self._steps_to_stop_at():
            for measurement in measurements:
                await measurement.look(step)
        for measurement in measurements:
            if not self._plan.quick:
                await measurement.run_the_rest()
            measurement.finish()
            if measurement.obstacle:
                await self._answer_for(measurement, cell, workplace)
            elif measurement.file and cell.fallback:
                # Owning a card must hide nothing: it runs one config, and operators of torch that the target lacks.
                await self.run(cell.on_cpu(cell.fallback), workplace)

    def write_not_run(self, cell: PlannedCell, environment: Environment | None, reason: str) -> None:
        self._write_whole(cell, environment, Result(WHOLE_SUITE, "not-run", message=reason))

    def close(self, run_has_ended: bool) -> None:
        """Stores what is known of the cells that the budget or an interruption has cut short."""
        for measurement in self.measurements:
            measurement.close(run_has_ended)
        reason = OUT_OF_TIME if run_has_ended else "the run was interrupted"
        for cell in self._plan.cells:
            if id(cell) not in self._begun and self._stores(cell):
                self._write_whole(cell, None, Result(WHOLE_SUITE, "not-run", message=reason, sampled=run_has_ended))

    def _begin(self, cell: PlannedCell, about: Cell, workplace: Workplace, tools: dict[str, str]) -> list[Measurement]:
        """A cell that needs a GPU runs first on a virtual twin, so that the real one is held only to execute."""
        self._begun.add(id(cell))
        files: list[tuple[PlannedCell, ResultFile | None]] = []
        if cell.tier.needs_device and not self._plan.compiled_ahead:
            files.append((replace(cell, tier=tiers.VIRTUAL), None))
        if self._stores(cell):
            files.append((cell, self.folder.open(about)))
        measurements = []
        for each, file in files:
            orders = self._orders(each, workplace.environment, tools)
            named = replace(about, evidence=each.tier.evidence)
            measurements.append(Measurement(each, named, orders, workplace, self._gpus_of(each), file, self._shared))
        self.measurements += measurements
        return measurements

    def _steps_to_stop_at(self) -> Sequence[int]:
        """Those whose samples may be all that the run gets to."""
        if self._plan.budget is not None:
            return steps.SAMPLED
        return [steps.EACH_VALUE] if self._plan.quick else []

    def _stores(self, cell: PlannedCell) -> bool:
        return not (cell.tier.needs_device and self._plan.compile_only)

    async def _answer_for(self, failed: Measurement, cell: PlannedCell, workplace: Workplace) -> None:
        if failed.file:
            if not failed.file.lists_tests and await self._fall_back(cell, workplace, failed.obstacle):
                self.folder.withdraw(failed.file)
        elif self._plan.compile_only:
            self.write_not_run(cell, workplace.environment, failed.obstacle)
        else:
            self._shared.say(f"{planning.name_of(cell)}: nothing was compiled ahead, since {failed.obstacle}")

    async def _fall_back(self, cell: PlannedCell, workplace: Workplace, obstacle: str) -> bool:
        if cell.fallback is None:
            return False
        self._shared.say(f"{planning.name_of(cell)}: {cell.fallback.place} takes its place, since {obstacle}")
        await self.run(cell.on_cpu(cell.fallback), workplace)
        self._begun.add(id(cell))  # only now, or a run that stops before the other has a file would show neither
        return True

    async def _run_folder(self, workplace: Workplace, cell: PlannedCell, folder: Path, results: CellResults) -> None:
        """Runs tests of our own in place of the project's, on a CPU. The cell's first step waits for them."""
        tools = await in_thread(partial(variables.of_tools, cell, workplace.environment, self._plan.cache))
        orders = replace(self._orders(cell, workplace.environment, tools), root=str(folder), pytest_args=[])
        setup = self._shared.setup(orders, workplace, Watch(step=steps.FIRST_OF_EACH))
        await passes.on_cpu(results, setup, lanes.Cores(self._shared.capacity, workplace.rank, steps.FIRST_OF_EACH))

    def _orders(self, cell: PlannedCell, environment: Environment, tools: dict[str, str]) -> Orders:
        only_compiles_ahead = bool(cell.executors) or self._plan.compile_only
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
            assembles_all=self._plan.assemble_all or only_compiles_ahead,
            spot_checks=self._plan.spot_checks and cell.target.vendor == "nvidia" and not only_compiles_ahead,
            builds_launchers=bool(cell.executors),
            card=cell.card,
            reassembly=reassembly.for_card(cell.card) if cell.card and cell.card.arch != cell.target.arch else None,
        )

    def _gpus_of(self, cell: PlannedCell) -> lanes.Gpus:
        devices = digest([device.visibility for device in cell.executors])
        if devices not in self._free_gpus:
            self._free_gpus[devices] = asyncio.Queue()
            for device in cell.executors:
                self._free_gpus[devices].put_nowait(device)
        return lanes.Gpus(len(cell.executors), self._free_gpus[devices])

    def _write_whole(self, cell: PlannedCell, environment: Environment | None, result: Result) -> None:
        self._begun.add(id(cell))
        self.folder.open(self._describe(cell, environment, {})).append([result, End()])

    def _describe(self, cell: PlannedCell, environment: Environment | None, libraries: Mapping[str, str]) -> Cell:
        return replace(provenance.describe(cell, self._plan, self._suite, environment), libraries=libraries)
