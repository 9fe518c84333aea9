"""The virtual tier: each launch is compiled and checked against the target's limits, and nothing is executed.

A launch seldom waits for its compile. Triton's launcher is run at once, on a provisional kernel, so that a wrong
argument or grid is raised in its place. What only the binary can tell is checked when the compile has ended.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from triton.runtime.jit import JITFunction

from triton_matrix_probe import attempt, fake_cuda
from triton_matrix_probe.attempt import FinishedAttempt
from triton_matrix_probe.attempt.trace import Use
from triton_matrix_probe.compiler import sources
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.compiler.writes import Writes
from triton_matrix_probe.contract.records import Result
from triton_matrix_probe.fake_cuda import driver, limits
from triton_matrix_probe.tiers import autotune, compiling, later_configs, launching, spot_launches
from triton_matrix_probe.tiers.executor import LauncherCall
from triton_matrix_probe.tiers.on_cpu import CpuExecutor
from triton_matrix_probe.unknowns import instruments

_tritons_own_run = JITFunction.run


class Executor(CpuExecutor):
    tuning = autotune.Tuning.COMPILE_ALL
    runs_ahead = True

    def prepare(self) -> None:
        super().prepare()
        JITFunction.run = _run_with_unknown_scalars

    def needs_binary(self, kernel: PendingKernel) -> bool:
        return self.orders.assembles_all or not later_configs.can_stop_at_ptx(kernel)

    def launch_early(self, kernel: PendingKernel, grid: Sequence[Any], stream: Any, arguments: Sequence[Any]) -> None:
        trace = attempt.current().trace
        step = trace.step_tuning(kernel)
        is_trial = step is not None and trace.trying is not None
        is_watched = launching.has_hooks() or (step is not None and autotune.shows_errors_to_the_suite(step.tuner))
        must_wait = self.orders.careful or is_watched or (trace.careful and not is_trial)
        if kernel.lacks_binary and self.needs_binary(kernel):  # Triton has kept it from a launch that did not.
            kernel.add_binary()

        if not must_wait and not _depends_on_its_compile(kernel):
            trace.launched_provisionally.add(kernel)
            kernel.provisional()[grid](*arguments, stream=stream)
        elif step is not None and is_trial and not is_watched:
            trace.note(Use(kernel, launched=True))
            step.put_off.append(functools.partial(_launch_if_it_loads, kernel, grid, stream, arguments))
        else:
            self._launch_once_compiled(kernel, grid, stream, arguments)

    def _launch_once_compiled(
        self, kernel: PendingKernel, grid: Sequence[Any], stream: Any, arguments: Sequence[Any]
    ) -> None:
        trace = attempt.current().trace
        step = trace.step_tuning(kernel)
        is_trial = step is not None and trace.trying is not None
        can_do_without_binary = step is not None and is_trial and step.has_a_fit()
        if kernel.lacks_binary and not can_do_without_binary and not kernel.load_failure():
            kernel.add_binary()
        if kernel.compile_failure() or (step is not None and not is_trial and kernel.load_failure()):
            # The test may yet go on: past an abort, or with another config than the one that we picked unseen.
            self.launch(LauncherCall(kernel, arguments, make=lambda: None))
            if step is not None and is_trial:
                autotune.raise_if_dropped(step, kernel.compile_failure())
        else:
            kernel.as_compiled()[grid](*arguments, stream=stream)

    def launch(self, call: LauncherCall) -> None:
        trace = attempt.current().trace
        tensors = sources.tensors_among(call.arguments)
        step = trace.note(Use(call.kernel, launched=True)) if call.kernel else None
        if call.kernel and step is not None and step.tuner is not None and trace.trying is not None:
            try:
                self._run_launcher(call, tensors)
            except Exception:
                call.kernel.add_binary()  # If `ptxas` refuses it, a real autotuner drops it before this launch.
                refusal = call.kernel.compile_failure()
                if not (refusal and step.drops(refusal)):
                    raise
            return
        trace.launches += 1
        if call.kernel and call.kernel.prints:
            instruments.note_missed_print()
        has_waited = step is not None and step.tuner is None and call.kernel not in trace.launched_provisionally
        if step is not None and (trace.careful or has_waited):
            trace.raise_if_failed(step)
        self._run_launcher(call, tensors)
        # A real autotuner could have picked any of the step's configs.
        writes = [use.kernel.writes for use in step.uses if use.launched] if step else [Writes(anywhere=True)]
        _forget_what_it_writes(writes, tensors)

    def _run_launcher(self, call: LauncherCall, tensors: Sequence[Any]) -> None:
        accepted: list[limits.Launch] = []
        driver.run_launcher(call.make, tensors, accepted.append)
        if accepted and call.kernel and self.orders.spot_checks and not attempt.current().in_child:
            spot_launches.note(call.kernel, call.arguments, accepted[0])

    def settle(self, attempts: Sequence[FinishedAttempt]) -> list[Result] | None:
        provisional = (kernel for each in attempts for kernel in each.trace.launched_provisionally)
        if any(kernel.differs_from_provisional(launching.fields_read) for kernel in provisional):
            return None
        return super().settle(attempts)


def _depends_on_its_compile(kernel: PendingKernel) -> bool:
    """Whether what the compile finds is likely to change the launch. `settle` catches the cases that this misses."""
    options = kernel.options
    return bool(
        kernel.uses_descriptors
        or options.num_ctas > 1
        or getattr(options, "launch_cooperative_grid", False)
        or options.num_warps * kernel.target.warp_size > limits.MOST_THREADS
    )


def _launch_if_it_loads(kernel: PendingKernel, grid: Sequence[Any], stream: Any, arguments: Sequence[Any]) -> None:
    if not kernel.load_failure():
        kernel.as_compiled()[grid](*arguments, stream=stream)


def _forget_what_it_writes(of_configs: Sequence[Writes], tensors: Sequence[Any]) -> None:
    written, anywhere = [], any(writes.anywhere for writes in of_configs)
    for writes in of_configs:
        if writes.pointers is not None and len(writes.pointers) == len(tensors):
            written += [tensor for tensor, is_written in zip(tensors, writes.pointers) if is_written]
        else:  # Some pointers may have come as numbers, or from objects that only wrap a tensor.
            written += tensors
            anywhere = anywhere or writes.pointers is None or len(writes.pointers) > len(tensors)
    fake_cuda.launched(written, anywhere)


def _run_with_unknown_scalars(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    """Triton specialises a kernel on its arguments, so each unknown number is first given a value to stand for it."""
    variable = {parameter.name for parameter in self.params if not parameter.is_constexpr}

    def known(name: str, value: Any) -> Any:
        return fake_cuda.kernel_argument(value, constexpr=name not in variable)

    surplus = args[len(self.arg_names) :]  # for Triton to complain of
    args = (*map(known, self.arg_names, args), *surplus)
    kwargs = {name: known(name, value) for name, value in kwargs.items()}
    kernel = _tritons_own_run(self, *args, grid=grid, warmup=warmup, **kwargs)
    if warmup and not compiling.only_starting.get() and (pending := launching.kernel_behind(kernel)):
        compiling.note_compile(pending)
        attempt.current().trace.launches += 1  # it shows as much as a launch does here
    return kernel
