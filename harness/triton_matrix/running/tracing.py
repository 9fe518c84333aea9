"""Finds the stage at which a test's values go wrong on a real GPU: in `ptxas`, in Triton, or in the source.

One test of each cause is run again, alone and with the configs that failed, in ways that each leave a stage out. The
CPU goes first, so the GPU is taken only for what the CPU cannot tell.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from triton_matrix.config.errors import NotRunError
from triton_matrix.running import lanes, passes, reassembly, variables
from triton_matrix.running.cell_results import CellResults, Measured
from triton_matrix.running.threads import in_thread
from triton_matrix.running.workload import Workload
from triton_matrix_probe.contract import tiers
from triton_matrix_probe.contract.messages import Orders, Reassembly
from triton_matrix_probe.contract.records import Result

_TRACED_KINDS = ("mismatch", "device-fault")
_MOST_CAUSES = 32  # in a cell
_MOST_OTHER_ASSEMBLERS = 2
_LONGEST_QUOTE = 120
# Some faults show in only half of all processes, so one pass on a GPU says little.
_PASSES_TO_BELIEVE = 5


class Rerun(CellResults):
    """The results of running one test again."""

    def __init__(self, test: str) -> None:
        super().__init__(None, lambda files: [test] if test in files else [], None)
        self.result = Result(test, "not-run", message="the test was not collected")

    def add(self, measured: Measured) -> None:
        if measured.result.test in self.owed:
            self.result = measured.result
        super().add(measured)

    @property
    def passed(self) -> bool:
        return self.result.status == "pass" and self.result.counts

    @property
    def went_wrong(self) -> bool:
        return self.result.kind in (*_TRACED_KINDS, "race")

    @property
    def miscompiled(self) -> list[str]:
        """The emulator marks a kernel if the test then passes on the interpreter, and that kernel differs first."""
        kernels = self.reusable.kernels.values() if self.went_wrong else ()
        return [kernel.name for kernel in kernels if kernel.outcome == self.result.kind]

    def ending(self, where: str) -> str:
        if self.passed:
            return f"it passes {where}"
        if self.went_wrong:
            return f"it fails {where} ({self.result.message[:_LONGEST_QUOTE]})"
        return f"it has no verdict {where} ({self.result.message or 'no kernel was launched'})"


@dataclass(frozen=True, kw_only=True)
class Tracer:
    """For one cell."""

    results: CellResults
    setup: lanes.RunnerSetup
    gpus: lanes.Gpus
    cores: lanes.Cores
    seconds: float  # for each run of a test
    triton: str
    find_assemblers: Callable[[], Mapping[str, str]]  # a program for each version, the newest first

    async def trace_all(self) -> dict[str, str]:
        """What was found, for each test that failed by its values or by a fault."""
        causes = self._causes()
        found = await asyncio.gather(*map(self._trace_cause, causes[:_MOST_CAUSES]))
        found += [f"not traced: only {_MOST_CAUSES} causes in a cell are"] * (len(causes) - len(found))
        return {failure.test: text for cause, text in zip(causes, found, strict=True) for failure in cause}

    def _causes(self) -> list[list[Result]]:
        """Such failures have one cause if they launch the same kernels. The largest comes first."""
        known = self.results.reusable
        causes = defaultdict(list)
        for result in known.results.values():
            if result.kind in _TRACED_KINDS:
                names = frozenset(known.kernels[kernel].name for kernel in result.kernels)
                causes[result.kind, names or result.test.partition("[")[0]].append(result)
        return sorted(causes.values(), key=len, reverse=True)

    async def _trace_cause(self, failures: list[Result]) -> str:
        quickest = min(failures, key=lambda failure: failure.seconds)
        is_nvidia = self.setup.orders.target.vendor in tiers.EMULATOR.vendors
        text = await (self._trace(quickest) if is_nvidia else self._trace_without_ptx(quickest))
        return text if len(failures) == 1 else f"{text} (by {quickest.test.rpartition('::')[2]})"

    async def _trace(self, failure: Result) -> str:
        unoptimised = replace(self._plain_assembly(), unoptimised=True)
        # It has the kernels assembled for the GPU's turn as well.
        emulated = await self._on_cpu(failure, tiers.EMULATOR, unoptimised)
        if names := emulated.miscompiled:
            evidence = "it passes on the interpreter, but not on the emulator"
            return f"Triton {self.triton} compiles {names[0]} wrongly: {evidence}"
        endings = [emulated.ending("on the emulator")]
        wrong_on_cpu = False
        if emulated.went_wrong:
            interpreted = await self._on_cpu(failure, tiers.INTERPRETER, None)
            endings.append(interpreted.ending("on the interpreter"))
            wrong_on_cpu = interpreted.went_wrong
        on_gpu = await self._on_gpu(failure, unoptimised, _PASSES_TO_BELIEVE if emulated.passed or wrong_on_cpu else 1)
        if emulated.passed and on_gpu.passed:
            return await self._blame_ptxas(failure)
        if wrong_on_cpu and on_gpu.went_wrong:
            evidence = "it fails on the interpreter, on the emulator, and with ptxas unoptimised"
            return f"the kernel or the test is wrong: {evidence}"
        return f"not traced: {'; '.join([*endings, on_gpu.ending('with ptxas unoptimised')])}"

    async def _trace_without_ptx(self, failure: Result) -> str:
        interpreted = await self._on_cpu(failure, tiers.INTERPRETER, None)
        if interpreted.went_wrong:
            return "the kernel or the test is wrong: it fails on the interpreter too"
        return f"not traced: {interpreted.ending('on the interpreter')}, and only NVIDIA's code can be emulated"

    async def _blame_ptxas(self, failure: Result) -> str:
        """Only if the test still fails when nothing but the optimisation differs from the run that passed."""
        optimised = await self._on_gpu(failure, self._plain_assembly())
        if not optimised.went_wrong:
            return f"not traced: {optimised.ending('when it is run alone')}"
        orders, versions = self.setup.orders, optimised.ptxas_versions
        text = " ".join(["probably ptxas", *sorted(versions)])
        if orders.card and orders.card.arch != orders.target.arch:
            text += f", in its code for the {orders.card.id}, so a real {orders.target.id} may be spared"
        others = await self._try_other_assemblers(failure, versions)
        return f"{text}: it passes with ptxas unoptimised, and on the emulator; {others}"

    async def _try_other_assemblers(self, failure: Result, tried: set[str]) -> str:
        at_hand = await in_thread(self.find_assemblers)
        also_wrong = []
        for version in [version for version in at_hand if version not in tried][:_MOST_OTHER_ASSEMBLERS]:
            rerun = await self._on_gpu(failure, replace(self._plain_assembly(), ptxas=at_hand[version]))
            if rerun.passed:
                return f"ptxas {version} mends it"
            if rerun.went_wrong:
                also_wrong.append(version)
        if also_wrong:
            return f"ptxas {' or '.join(also_wrong)} does not mend it"
        return "no other ptxas that can build it is at hand"

    def _plain_assembly(self) -> Reassembly:
        return reassembly.for_card(self.setup.orders.card or self.setup.orders.target)

    async def _on_cpu(self, failure: Result, tier: tiers.Tier, how: Reassembly | None) -> Rerun:
        orders = self.setup.orders
        own = {**orders.variables, **variables.of_runner(tier)}
        return await self._rerun(failure, replace(orders, tier=tier, variables=own, card=None, reassembly=how))

    async def _on_gpu(self, failure: Result, how: Reassembly, times: int = _PASSES_TO_BELIEVE) -> Rerun:
        """The first of that many runs that does not pass, or else the last.

        The tier that borrows a GPU can load other binaries than Triton's, and keeps them out of every cache.
        """
        orders = self.setup.orders
        orders = replace(orders, tier=tiers.OTHER_GPU, card=orders.card or orders.target, reassembly=how)
        for _ in range(times):
            rerun = await self._rerun(failure, orders)
            if not rerun.passed:
                break
        return rerun

    async def _rerun(self, failure: Result, orders: Orders) -> Rerun:
        orders = replace(
            orders,
            only_files=[(self.results.files or {})[failure.test]],
            choices=failure.choices,
            test_timeout=self.seconds,
            each_config=False,
            builds_launchers=False,
            bounds="",
        )
        timeouts = replace(self.setup.timeouts, test=self.seconds)
        watch = replace(self.setup.watch, workload=Workload())  # the cell's own tests have all been counted
        setup = replace(self.setup, orders=orders, timeouts=timeouts, watch=watch)
        rerun = Rerun(failure.test)
        try:
            if orders.tier.needs_device:
                await passes.once_on_a_gpu(rerun, setup, self.gpus)
            else:
                await passes.on_cpu(rerun, setup, self.cores)
        except NotRunError as error:
            rerun.result = Result(failure.test, "not-run", message=str(error))
        return rerun
