"""What the tiers without a GPU share: a fake CUDA, and doubt about whatever only a real GPU could tell."""

from __future__ import annotations

import doctest
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from _pytest.doctest import MultipleDoctestFailures
from triton.backends import backends

from triton_matrix_probe import attempt, fake_cuda, unknowns
from triton_matrix_probe.attempt import Attempt, FinishedAttempt, Observation
from triton_matrix_probe.attempt.guess_log import Doubt
from triton_matrix_probe.compiler import places
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.failures import Failure, NeedsRealGpu, chain, describe, one_line, result_of
from triton_matrix_probe.contract.messages import StandIns
from triton_matrix_probe.contract.records import Result
from triton_matrix_probe.fake_cuda import device, driver, dynamo, inductor
from triton_matrix_probe.tiers import autotune, canary, compiling
from triton_matrix_probe.tiers.executor import BaseExecutor, RunOnce
from triton_matrix_probe.unknowns.exploration import Exploration
from triton_matrix_probe.unknowns.outcomes import Outcome, needs_hardware

# These name a driver or a vendor's tools, so they hold in any exception of a chain, even in an assertion.
# Words that a suite's own assertion might use belong with `needs_hardware`.
_NEEDS_A_GPU = re.compile(
    r"Found no NVIDIA driver|No (CUDA|HIP) GPUs are available|not compiled with CUDA|no CUDA-capable device"
    r"|CUDA driver version is insufficient|cudaErrorInsufficientDriver"
    r"|libcu(da|blas|dart|dnn)\w*\.so|libamdhip64|AmdSmiLibraryException"
    r"|CUDA_HOME|ProcessGroupNCCL"
)
# Another attempt at the test gives the result.
_SET_ASIDE = Doubt("a guess was wrong")


class CpuExecutor(BaseExecutor):
    tuning: autotune.Tuning

    def stand_ins(self) -> StandIns:
        return StandIns(operator_folders=[*fake_cuda.__path__, *unknowns.__path__])

    def prepare(self) -> None:
        target = self.orders.target
        torch.set_num_threads(1)  # the other cores are compiling
        device.pretend(target)
        try:
            if self.orders.tier.compiles:
                canary.check_builds(target, real=False)
        finally:
            # Even for an unsupported GPU the tests are listed, and their files may ask for a GPU as they load.
            if target.vendor != "intel":
                fake_cuda.install()
                inductor.install(os.path.join(self.orders.scratch, "inductor"))
                if target.vendor in backends:
                    driver.install(self.orders.builds_launchers)
        compiling.install(self)
        autotune.install(self.tuning)
        canary.check_compiler(target, _launch_canary)

    def doubt_about_import(self, error: BaseException) -> str:
        return _needs_a_gpu(error) or needs_hardware(error)

    def load(self, kernel: PendingKernel) -> Failure | None:
        return driver.load(kernel)

    def run_test(self, test: str, run_once: RunOnce) -> list[FinishedAttempt]:
        """Where unknown values steer the host code, runs it down more than one way."""
        exploration = Exploration()
        made: list[tuple[FinishedAttempt, Outcome]] = []
        doubt = None
        while not doubt and (guess_log := exploration.next_attempt()) is not None:
            this = self.new_attempt(guess_log=guess_log)
            fake_cuda.start_afresh(test)
            seen = run_once(this)
            finished, outcome = FinishedAttempt(seen.result, this.trace), exploration.conclude(guess_log, seen.error)
            is_judged = seen.result.status in ("pass", "fail") or seen.expected_to_fail or guess_log.undecidable
            # Other guesses would not change a skip that no guess led to, or a fault of the machine.
            if seen.result.status == "not-run" or not (is_judged or outcome.culprits or made):
                return [finished]
            made.append((finished, outcome))
            if reason := _beyond_a_cpu(this, seen):
                doubt = Doubt(reason)
        if doubt := doubt or exploration.doubt(seen.expected_to_fail):
            doubt = replace(doubt, location=doubt.location or seen.result.location or self._first_launch(this))
            return [_doubted(each, doubt) for each, _ in made]
        return [_doubted(each, _SET_ASIDE) if exploration.is_set_aside(outcome) else each for each, outcome in made]

    def _first_launch(self, this: Attempt) -> str:
        step = next(iter(this.trace.steps.values()), None)
        return places.location(*step.called_at, self.orders.root) if step else ""

    def begin_call(self) -> None:
        """Only a test's own launches may run ahead of the compiler. Other tests share what a fixture returns."""
        trace = attempt.current().trace
        trace.careful = self.orders.careful
        trace.survives_crashes = True

    def end_call(self) -> None:
        """Nothing is still running."""

    def settle(self, attempts: Sequence[FinishedAttempt]) -> list[Result] | None:
        results = []
        for each in attempts:
            result = self._with_compiles(each)
            if result is None and not self.orders.careful:
                return None
            # A careful runner misses an error only if another exception cut an autotuner short. That one stands.
            results.append(result or each.result)
        return _doubt_one_sided_failures(results)

    def _with_compiles(self, finished: FinishedAttempt) -> Result | None:
        """None if the attempt carried on past an error that a real GPU would have raised."""
        seen = finished.result
        for step in finished.trace.steps.values():
            failure = step.blame()
            if failure and not failure.catchable:
                location = places.location(*step.called_at, self.orders.root)
                result = replace(result_of(failure), test=seen.test, location=location)
                return replace(result, launches=seen.launches, seconds=seen.seconds)
            if failure and not step.raised:
                return None
            if failure and dynamo.quotes(seen, failure):
                quoted = result_of(failure)
                seen = replace(seen, status=quoted.status, kind=quoted.kind, message=quoted.message)
        return seen


def _launch_canary(kernel: Any) -> Any:
    source, target = torch.zeros(64, device="cuda"), torch.zeros(64, device="cuda")
    return kernel[(1,)](source, target)


def _doubted(finished: FinishedAttempt, doubt: Doubt) -> FinishedAttempt:
    result = replace(finished.result, status="inconclusive", kind=None)
    return replace(finished, result=replace(result, message=one_line(doubt.reason), location=doubt.location))


def _beyond_a_cpu(this: Attempt, seen: Observation) -> str:
    """Why a machine without the GPU cannot know how this test ends, or ""."""
    error, launched = seen.error, this.trace.launches > 0
    if os.environ.get("TRITON_INTERPRET", "0").lower() in ("1", "true", "on", "yes"):
        return "the suite sets TRITON_INTERPRET itself, so its kernels were not compiled"
    if error is not None and (reason := _needs_a_gpu(error) or dynamo.doubt(error)):
        return reason
    if not launched:
        return ""
    if isinstance(error, (doctest.DocTestFailure, MultipleDoctestFailures)) and not this.tier.computes_values:
        return "the doctest's output may show values that no kernel computed"
    if seen.expected_to_fail and error is None:
        return "it is marked xfail and did not fail, but a real GPU may yet fail it"
    if not this.tier.compiles and str(error).startswith("DID NOT RAISE"):
        return "it expects an error, which may be one that only a GPU's compiler raises"
    return ""


def _needs_a_gpu(error: BaseException) -> str:
    for link in chain(error):
        if isinstance(link, NeedsRealGpu):
            return str(link)
        if _NEEDS_A_GPU.search(describe(link)):
            return f"it needs a real GPU's driver or tools: {describe(link)}"
    return ""


def _doubt_one_sided_failures(results: list[Result]) -> list[Result]:
    """A kernel that only some guesses at unknown values lead to may never be launched on a real GPU."""
    fatal = [result for result in results if result.kind in ("crash", "timeout")]
    if not fatal or all(result in fatal or result.message == _SET_ASIDE.reason for result in results):
        return results
    message = f"unknown values decide whether it launches a kernel that fails: {fatal[0].message}"
    seconds = sum(result.seconds for result in results)
    return [replace(fatal[0], status="inconclusive", kind=None, message=message, seconds=seconds)]
