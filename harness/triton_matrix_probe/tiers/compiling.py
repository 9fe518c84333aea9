"""Takes over Triton's `compile`, so that a worker finishes each compile."""

from __future__ import annotations

import functools
from contextvars import ContextVar
from typing import Any

import triton
from triton.compiler import compiler

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.trace import Use
from triton_matrix_probe.compiler import errors
from triton_matrix_probe.compiler.pending_kernel import PendingKernel, tritons_own_compile
from triton_matrix_probe.tiers import launching
from triton_matrix_probe.tiers.executor import BaseExecutor

# While this is set, `compile` hands its job to a worker, and raises `StartedError`. So Triton keeps nothing of it.
only_starting: ContextVar[bool] = ContextVar("only_starting", default=False)


class StartedError(Exception):
    pass


def install(executor: BaseExecutor) -> None:
    @functools.wraps(tritons_own_compile)
    def compile(src: Any, target: Any = None, options: Any = None, **more: Any) -> Any:
        if not isinstance(src, compiler.ASTSource):
            return tritons_own_compile(src, target=target, options=options, **more)
        target = target or triton.runtime.driver.active.get_current_target()
        parsed = compiler.make_backend(target).parse_options(dict(options or {}, **src.parse_options()))
        kernel = PendingKernel(executor.host, executor.load, src, target, parsed)
        if only_starting.get():
            _hand_over(kernel, executor)
            raise StartedError
        if executor.runs_ahead:
            launching.let_run_ahead(kernel, executor)
        if executor.orders.tier.compiles:
            _start(kernel, executor)
        return kernel.handle if executor.runs_ahead else kernel.real()

    triton.compile = triton.compiler.compile = compiler.compile = compile
    launching.install(executor)


def note_compile(kernel: PendingKernel) -> None:
    """An autotuner answers for its configs as a group, when it launches them."""
    trace = attempt.current().trace
    if trace.tuning is None:
        step = trace.note(Use(kernel))
        if trace.careful:
            trace.raise_if_failed(step)


def _hand_over(kernel: PendingKernel, executor: BaseExecutor) -> None:
    kernel.start(stops_at_ptx=not executor.needs_binary(kernel), tuning=attempt.current().trace.tuning)


def _start(kernel: PendingKernel, executor: BaseExecutor) -> None:
    try:
        _hand_over(kernel, executor)
        if not executor.runs_ahead and (failure := kernel.compile_failure()):
            raise errors.exception_for(failure)
    except Exception:
        attempt.current().trace.note_raised(Use(kernel))
        raise
    note_compile(kernel)
