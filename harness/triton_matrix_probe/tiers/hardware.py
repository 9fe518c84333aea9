"""The hardware tier: the workers' binaries are loaded and launched on the real GPU."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt import FinishedAttempt
from triton_matrix_probe.attempt.trace import Trace, Use
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.failures import Failure, describe
from triton_matrix_probe.contract.messages import StandIns
from triton_matrix_probe.contract.records import Result
from triton_matrix_probe.fake_cuda import device, driver
from triton_matrix_probe.tiers import autotune, canary, choices, compiling, each_config
from triton_matrix_probe.tiers.executor import BaseExecutor, LauncherCall, RunOnce

OUT_OF_MEMORY = re.compile(r"(?i)out of memory|ALLOC_FAILED|OUT_OF_DEVICE_MEMORY")
# What a process takes that torch's allocator does not count: the context, and the libraries' code and workspaces.
_OWN_OVERHEAD = 2 << 30


class Executor(BaseExecutor):
    @property
    def device_type(self) -> str:
        return "xpu" if self.orders.target.vendor == "intel" else "cuda"

    @property
    def gpu(self) -> Any:
        """torch's module for the device, such as `torch.cuda`."""
        return getattr(torch, self.device_type)

    def stand_ins(self) -> StandIns:
        return StandIns()

    def prepare(self) -> None:
        device.pretend(self.orders.target)  # for its limits, which `load` checks
        canary.check_builds(self.orders.target, real=True)
        compiling.install(self)
        autotune.install(autotune.Tuning.TIME_ALL)
        canary.check_compiler(self.orders.target, self._run_canary)

    def doubt_about_import(self, error: BaseException) -> str:
        return ""

    def load(self, kernel: PendingKernel) -> Failure | None:
        return driver.load(kernel)

    def launch(self, call: LauncherCall) -> None:
        trace = attempt.current().trace
        if call.kernel:
            trace.note(Use(call.kernel, launched=True))
        if trace.trying is None:
            trace.launches += 1
        elif trace.choice_is_forced:
            return  # the choice is made, so all that matters of a trial is that its config loads
        self.execute(call)

    def execute(self, call: LauncherCall) -> None:
        call.make()

    def run_test(self, test: str, run_once: RunOnce) -> list[FinishedAttempt]:
        run_with = functools.partial(self.attempt_once, run_once)
        return each_config.try_all(run_with) if self.orders.each_config else [run_with({})]

    def attempt_once(self, run_once: RunOnce, forced: each_config.Choices) -> FinishedAttempt:
        this = self.new_attempt(trace=Trace(forced=forced))
        result = run_once(this).result
        if result.status == "fail":
            result = replace(result, choices=choices.made_in(this.trace))
        return self._examine(FinishedAttempt(result, this.trace))

    def begin_call(self) -> None:
        """Every launch waits for its compile, as it does under plain pytest."""

    def end_call(self) -> None:
        self.gpu.synchronize()  # or a fault would surface in the next test

    def settle(self, attempts: Sequence[FinishedAttempt]) -> list[Result]:
        return [each.result for each in attempts]

    def _run_canary(self, kernel: Any) -> Any:
        if not self.gpu.is_available():
            raise RuntimeError(f"torch {torch.__version__} finds no GPU; its build may not suit this GPU or its driver")
        source = torch.arange(64.0, device=self.device_type)
        target = torch.zeros_like(source)
        launched = kernel[(1,)](source, target)
        if not torch.equal(target, source + 1):
            raise RuntimeError("it gives wrong values")
        return launched

    def _examine(self, finished: FinishedAttempt) -> FinishedAttempt:
        """Asks the GPU how it is after an attempt. Some errors stay with the process for good."""
        result = finished.result
        try:
            self.gpu.synchronize()
        except RuntimeError as error:
            if not OUT_OF_MEMORY.search(str(error)):
                if result.status == "fail":
                    result = replace(result, kind="device-fault", message=_drivers_words(error))
                return replace(finished, result=result, device_lost=True)
        if result.status == "fail" and OUT_OF_MEMORY.search(result.message) and self._filled_by_others():
            message = "another process has filled the GPU's memory"
            return replace(finished, result=replace(result, status="not-run", kind=None, message=message))
        return finished

    def _filled_by_others(self) -> bool:
        try:
            free, total = self.gpu.mem_get_info()
        except RuntimeError:
            return True
        return bool(total - free - self.gpu.memory_reserved() > _OWN_OVERHEAD)


def _drivers_words(error: RuntimeError) -> str:
    """torch and Triton wrap them differently, and which of the two sees a fault first is chance."""
    return describe(error).partition(": ")[2]
