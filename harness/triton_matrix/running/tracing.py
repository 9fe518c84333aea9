"""Finds the stage at which a test's values go wrong on a real GPU: in `ptxas`, in Triton, or in the source.

One test of each cause is run again, alone and with the configs that failed, in ways that each leave a stage out. The
CPU goes first, so the GPU is taken only for what the CPU cannot tell.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from triton_matrix.config.errors import NotRunError
from triton_matrix.running import gpu_passes, lanes, passes, reassembly, variables
from triton_matrix.running.cell_results import CellResults, Measured
from triton_matrix.running.threads import in_thread
from triton_matrix.running.workload import Workload
from triton_matrix_probe.contract import tiers
from triton_matrix_probe.contract.messages import Orders, Reassembly
from triton_matrix_probe.contract.records import Gpu, Kernel, Result

_TRACED_KINDS = ("mismatch", "device-fault")
_MOST_CAUSES = 32  # in a cell
_MOST_OTHER_ASSEMBLERS = 2
_LONGEST_QUOTE = 120
# Some faults show in only half of all processes, so one pass on a GPU says little.
_PASSES_TO_BELIEVE = 5
_UNOPTIMISED = "--opt-level=0"
_UNFUSED = "--fmad=false"


@dataclass(frozen=True)
class Finding:
    text: str
    is_the_cards: bool = False  # the fault is in machine code that the target would not run


@dataclass(frozen=True)
class Rerun:
    """How a test ended when it was run again."""

    result: Result
    kernels: Sequence[Kernel] = ()
    ptxas_versions: Set[str] = frozenset()

    @property
    def race(self) -> str:
        """One that the emulator only warns of. Slower code may well hide it."""
        return next((warning for warning in self.result.warnings if warning.startswith("Race: ")), "")

    @property
    def passed(self) -> bool:
        return self.result.status == "pass" and self.result.counts and not self.race

    @property
    def went_wrong(self) -> bool:
        return self.result.kind in (*_TRACED_KINDS, "race")

    @property
    def miscompiled(self) -> list[str]:
        """The emulator marks a kernel if the test then passes on the interpreter, and that kernel differs first."""
        return [kernel.name for kernel in self.kernels if self.went_wrong and kernel.outcome == self.result.kind]

    def explains(self, failure: Result) -> bool:
        """A bad access or a race may lead to anything. Wrong values explain only the same check's failure."""
        is_same_check = (self.result.kind, self.result.location) == (failure.kind, failure.location)
        return self.went_wrong and (self.result.kind != "mismatch" or is_same_check)

    def ending(self, where: str) -> str:
        if self.passed:
            return f"it passes {where}"
        if self.result.status == "pass" and self.race:
            return f"it passes {where} with a warning ({self.race})"
        if self.went_wrong:
            quote = ": ".join(filter(None, [self.result.location, self.result.message[:_LONGEST_QUOTE]]))
            return f"it fails {where} ({quote})"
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

    async def trace_all(self) -> dict[str, Finding]:
        """What was found, for each test that failed by its values or by a fault."""
        causes = self._causes()
        left_out = Finding(f"not traced: only {_MOST_CAUSES} causes in a cell are")
        found = {failure.test: left_out for cause in causes[_MOST_CAUSES:] for failure in cause}
        for of_cause in await asyncio.gather(*map(self._trace_cause, causes[:_MOST_CAUSES])):
            found |= of_cause
        return found

    def _causes(self) -> list[list[Result]]:
        """Such failures have one cause if they launch the same kernels. The largest comes first."""
        known = self.results.reusable
        causes = defaultdict(list)
        for result in known.results.values():
            if result.kind in _TRACED_KINDS:
                names = frozenset(known.kernels[kernel].name for kernel in result.kernels)
                causes[result.kind, names or result.test.partition("[")[0]].append(result)
        return sorted(causes.values(), key=len, reverse=True)

    async def _trace_cause(self, failures: list[Result]) -> dict[str, Finding]:
        quickest, *others = sorted(failures, key=lambda failure: failure.seconds)
        is_nvidia = self.setup.orders.target.vendor in tiers.EMULATOR.vendors
        finding = await (self._trace(quickest) if is_nvidia else self._trace_without_ptx(quickest))
        if others:
            finding = replace(finding, text=f"{finding.text} (by {quickest.test.rpartition('::')[2]})")
        found = {failure.test: finding for failure in failures}
        if others and finding.is_the_cards:
            # That takes a verdict away, so each must show that it has no other fault.
            for rerun in await self._rerun(others, self._gpu_orders(self._unoptimised(), seed=0)):
                if not rerun.passed:
                    found[rerun.result.test] = Finding(f"not traced: {rerun.ending('with ptxas unoptimised')}")
        return found

    async def _trace(self, failure: Result) -> Finding:
        unoptimised = self._unoptimised()
        # It has the kernels assembled for the GPU's turn as well.
        emulated = await self._on_cpu(failure, tiers.EMULATOR, unoptimised)
        if names := emulated.miscompiled:
            evidence = "it passes on the interpreter, but not on the emulator"
            return Finding(f"Triton {self.triton} compiles {names[0]} wrongly: {evidence}")
        endings = [emulated.ending("on the emulator")]
        wrong_on_cpu = False
        if emulated.went_wrong:
            interpreted = await self._on_cpu(failure, tiers.INTERPRETER, None)
            endings.append(interpreted.ending("on the interpreter"))
            wrong_on_cpu = interpreted.explains(failure)
        on_gpu = await self._on_gpu(failure, unoptimised, _PASSES_TO_BELIEVE if emulated.passed or wrong_on_cpu else 1)
        if emulated.passed and on_gpu.passed:
            return await self._blame_ptxas(failure)
        if wrong_on_cpu and on_gpu.went_wrong:
            evidence = "it fails on the interpreter, on the emulator, and with ptxas unoptimised"
            return Finding(f"the kernel or the test is wrong: {evidence}")
        return Finding(f"not traced: {'; '.join([*endings, on_gpu.ending('with ptxas unoptimised')])}")

    async def _trace_without_ptx(self, failure: Result) -> Finding:
        interpreted = await self._on_cpu(failure, tiers.INTERPRETER, None)
        if interpreted.explains(failure):
            return Finding("the kernel or the test is wrong: it fails on the interpreter too")
        ending = interpreted.ending("on the interpreter")
        return Finding(f"not traced: {ending}, and only NVIDIA's code can be emulated")

    async def _blame_ptxas(self, failure: Result) -> Finding:
        """Only if the test still fails when nothing but the optimisation differs from the run that passed."""
        optimised = await self._on_gpu(failure, self._plain_assembly())
        if not optimised.went_wrong:
            return Finding(f"not traced: {optimised.ending('when it is run alone')}")
        # Any `ptxas` may fuse a product and a sum, for any GPU. Neither unoptimised code nor the emulator does.
        unfused = await self._on_gpu(failure, replace(self._plain_assembly(), flag=_UNFUSED))
        if not unfused.went_wrong:
            ending = unfused.ending("when ptxas fuses no product with a sum")
            return Finding(f"not traced: {ending}, so the test may ask for more than PTX promises")
        target, versions = self.setup.orders.target, optimised.ptxas_versions
        text = " ".join(["probably ptxas", *sorted(versions)])
        is_the_cards = self._card.arch != target.arch
        if is_the_cards:
            text += f", in its code for the {self._card.id}, so a real {target.id} may be spared"
        others = await self._try_other_assemblers(failure, versions)
        return Finding(f"{text}: it passes with ptxas unoptimised, and on the emulator; {others}", is_the_cards)

    async def _try_other_assemblers(self, failure: Result, tried: Set[str]) -> str:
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

    @property
    def _card(self) -> Gpu:
        return self.setup.orders.card or self.setup.orders.target

    def _plain_assembly(self) -> Reassembly:
        return reassembly.for_card(self._card)

    def _unoptimised(self) -> Reassembly:
        return replace(self._plain_assembly(), flag=_UNOPTIMISED)

    def _gpu_orders(self, how: Reassembly, seed: int) -> Orders:
        """The tier that borrows a GPU can load other binaries than Triton's, and keeps them out of every cache."""
        return replace(self.setup.orders, tier=tiers.OTHER_GPU, card=self._card, reassembly=how, seed=seed)

    async def _on_cpu(self, failure: Result, tier: tiers.Tier, how: Reassembly | None) -> Rerun:
        orders = self.setup.orders
        own = {**orders.variables, **variables.of_runner(tier)}
        (rerun,) = await self._rerun([failure], replace(orders, tier=tier, variables=own, card=None, reassembly=how))
        return rerun

    async def _on_gpu(self, failure: Result, how: Reassembly, times: int = _PASSES_TO_BELIEVE) -> Rerun:
        """The first of that many runs that does not pass, or else the last.

        Every step has the same seeds, or a test that fails for some random inputs would tell two apart by chance.
        """
        for seed in range(times):
            (rerun,) = await self._rerun([failure], self._gpu_orders(how, seed))
            if not rerun.passed:
                break
        return rerun

    async def _rerun(self, failures: Sequence[Result], orders: Orders) -> list[Rerun]:
        tests = [failure.test for failure in failures]
        orders = replace(
            orders,
            only_files=sorted({(self.results.files or {})[test] for test in tests}),
            choices=[choice for failure in failures for choice in failure.choices],
            test_timeout=self.seconds,
            each_config=False,
            builds_launchers=False,
            bounds="",
        )
        timeouts = replace(self.setup.timeouts, test=self.seconds)
        watch = replace(self.setup.watch, workload=Workload())  # the cell's own tests have all been counted
        setup = replace(self.setup, orders=orders, timeouts=timeouts, watch=watch)
        ended: dict[str, Result] = {}

        def note(measured: Measured) -> None:
            ended[measured.result.test] = measured.result

        results = CellResults(None, lambda files: [test for test in files if test in tests], None, note)
        obstacle = "the test was not collected"
        try:
            if orders.tier.needs_device:
                await gpu_passes.once_on_a_gpu(results, setup, self.gpus)
            else:
                await passes.on_cpu(results, setup, self.cores)
        except NotRunError as error:
            obstacle = str(error)
        again = [ended.get(test) or Result(test, "not-run", message=obstacle) for test in tests]
        return [Rerun(result, results.kernels_of(result), results.ptxas_versions) for result in again]
