"""The interpreter tier: each launch's Triton IR is executed on the CPU, and nothing is compiled for a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from triton_matrix_probe import attempt, fake_cuda, interpreter
from triton_matrix_probe.attempt.trace import Use
from triton_matrix_probe.compiler import sources
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.failures import NeedsRealGpu
from triton_matrix_probe.contract.messages import StandIns
from triton_matrix_probe.fake_cuda import driver
from triton_matrix_probe.fake_cuda.limits import Launch
from triton_matrix_probe.tiers import autotune
from triton_matrix_probe.tiers.executor import LauncherCall
from triton_matrix_probe.tiers.on_cpu import CpuExecutor
from triton_matrix_probe.unknowns import guesses


class Executor(CpuExecutor):
    tuning = autotune.Tuning.FIRST_THAT_FITS
    runs_ahead = True

    def stand_ins(self) -> StandIns:
        return replace(super().stand_ins(), kernel_folders=list(interpreter.__path__))

    def launch_early(self, kernel: PendingKernel, grid: Sequence[Any], stream: Any, arguments: Sequence[Any]) -> None:
        kernel.provisional()[grid](*arguments, stream=stream)

    def launch(self, call: LauncherCall) -> None:
        trace = attempt.current().trace
        if trace.trying is not None:
            interpret(call, (0, 0, 0))  # a trial needs only the front end, whose `static_assert` may rule it out
            return
        trace.launches += 1
        if call.kernel:
            trace.note(Use(call.kernel))
        interpret(call, accepted_grid(call))


def accepted_grid(call: LauncherCall) -> tuple[int, ...]:
    """Makes the call, and returns the programs that Triton's launcher asked the device for."""
    launches: list[Launch] = []
    driver.run_launcher(call.make, sources.tensors_among(call.arguments), launches.append)
    if not launches:
        return (0, 0, 0)
    return tuple(blocks // side for blocks, side in zip(launches[0].grid, launches[0].cluster))


def interpret(call: LauncherCall, grid: tuple[int, ...]) -> None:
    kernel = call.kernel
    if kernel is None:
        guesses.give_up("the interpreter needs a kernel's Python source")
    named = sources.named_arguments(kernel.src, call.arguments)
    try:
        with fake_cuda.real_values(sources.tensors_among(call.arguments)):
            interpreter.execute(kernel.src, kernel.target, kernel.options, grid, named)
    except NeedsRealGpu as refusal:
        guesses.note_refusal(str(refusal))
        raise
