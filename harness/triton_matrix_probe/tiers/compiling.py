"""Takes over Triton's `compile`, so that a worker finishes each compile and the tier's executor gets each launch."""

from __future__ import annotations

import functools
from typing import Any

import triton
from triton.compiler import compiler

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.trace import Use
from triton_matrix_probe.compiler.pending_kernel import PendingKernel, tritons_own_compile
from triton_matrix_probe.tiers.executor import BaseExecutor


def install(executor: BaseExecutor) -> None:
    @functools.wraps(tritons_own_compile)
    def compile(src: Any, target: Any = None, options: Any = None, **more: Any) -> Any:
        if not isinstance(src, compiler.ASTSource):
            return tritons_own_compile(src, target=target, options=options, **more)
        target = target or triton.runtime.driver.active.get_current_target()
        parsed = compiler.make_backend(target).parse_options(dict(options or {}, **src.parse_options()))
        kernel = PendingKernel(executor.host, executor, src, target, parsed)
        if executor.orders.tier.compiles:
            _start(kernel)
        return kernel

    triton.compile = triton.compiler.compile = compiler.compile = compile


def note_compile(kernel: PendingKernel) -> None:
    """An autotuner answers for its configs as a group, when it launches them."""
    trace = attempt.current().trace
    if trace.tuning is None:
        step = trace.note(Use(kernel))
        if trace.careful:
            trace.raise_if_failed(step)


def _start(kernel: PendingKernel) -> None:
    try:
        kernel.start()
    except Exception:
        trace = attempt.current().trace
        step, failure = trace.note(Use(kernel)), kernel.compile_failure()
        caught_by_autotuner = trace.trying is not None and failure is not None and step.drops(failure)
        if not caught_by_autotuner:
            step.raised = True
        raise
    note_compile(kernel)
