"""The virtual tier: each launch is compiled and checked against the target's limits, and nothing is executed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from triton.runtime.jit import JITFunction

from triton_matrix_probe import attempt, fake_cuda
from triton_matrix_probe.attempt.trace import Step, Use
from triton_matrix_probe.compiler import errors, sources
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.fake_cuda import driver
from triton_matrix_probe.tiers import autotune, compiling
from triton_matrix_probe.tiers.on_cpu import CpuExecutor

_tritons_own_run = JITFunction.run


class Executor(CpuExecutor):
    tuning = autotune.Tuning.COMPILE_ALL

    def prepare(self) -> None:
        super().prepare()
        JITFunction.run = _run_with_unknown_scalars

    def launch(self, kernel: PendingKernel, grid: Sequence[Any], stream: Any, arguments: Sequence[Any]) -> None:
        trace = attempt.current().trace
        tensors = list(sources.tensors_among(arguments))
        refusal = driver.check_launch(grid, tensors)
        use = Use(kernel, launched=True, refusal=refusal, without_scratch=driver.missing_allocator())
        step = trace.note(use)
        if trace.trying is not None and step.tuner is not None:
            _try_config(use, step)
            return
        trace.launches += 1
        if trace.careful or refusal:
            trace.raise_if_failed(step)
        _forget_what_it_writes(step, [tensor for _, tensor in tensors])


def _try_config(use: Use, step: Step) -> None:
    """The autotuner's trial of a config waits for its compile only if the suite would get to see the error."""
    if autotune.shows_errors_to_the_suite(step.tuner):
        failure = use.failure()
        if failure and step.drops(failure):
            raise errors.exception_for(failure)


def _forget_what_it_writes(step: Step, tensors: Sequence[Any]) -> None:
    """A real autotuner could have picked any of the step's configs, so what any of them writes becomes unknown."""
    of_configs = [use.kernel.writes for use in step.uses if use.launched]
    written = []
    for writes in of_configs:
        if writes.pointers and len(writes.pointers) == len(tensors):
            written += [tensor for tensor, is_written in zip(tensors, writes.pointers) if is_written]
        else:
            written += tensors
    fake_cuda.launched(written, anywhere=any(writes.anywhere for writes in of_configs))


def _run_with_unknown_scalars(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    """Triton specialises a kernel on its arguments, so each unknown number is first given a value to stand for it."""
    variable = {parameter.name for parameter in self.params if not parameter.is_constexpr}

    def known(name: str, value: Any) -> Any:
        return fake_cuda.kernel_argument(value, constexpr=name not in variable)

    surplus = args[len(self.arg_names) :]  # for Triton to complain of
    args = (*map(known, self.arg_names, args), *surplus)
    kwargs = {name: known(name, value) for name, value in kwargs.items()}
    kernel = _tritons_own_run(self, *args, grid=grid, warmup=warmup, **kwargs)
    if warmup and isinstance(kernel, PendingKernel):
        compiling.note_compile(kernel)
        attempt.current().trace.launches += 1  # it shows as much as a launch does here
    return kernel
