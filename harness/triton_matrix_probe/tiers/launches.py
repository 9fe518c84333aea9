"""Takes over Triton's `compile`, and says what a launch means in each tier."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import triton
from triton.compiler import compiler
from triton.runtime.jit import JITFunction

from triton_matrix_probe import fake_cuda
from triton_matrix_probe.attempt import trace
from triton_matrix_probe.attempt.trace import Use
from triton_matrix_probe.compiler import errors, sources
from triton_matrix_probe.compiler.pending_kernel import PendingKernel, tritons_own_compile
from triton_matrix_probe.contract.host_link import Host
from triton_matrix_probe.fake_cuda import driver
from triton_matrix_probe.tiers import autotune

_tritons_own_run = JITFunction.run


def install(host: Host) -> None:
    evidence = host.orders.evidence
    launch = {"compiled": _launch_virtually, "interpreted": _interpret, "hardware": _launch_for_real}[evidence]

    @functools.wraps(tritons_own_compile)
    def compile(src: Any, target: Any = None, options: Any = None, **more: Any) -> Any:
        if not isinstance(src, compiler.ASTSource):
            return tritons_own_compile(src, target=target, options=options, **more)
        target = target or triton.runtime.driver.active.get_current_target()
        parsed = compiler.make_backend(target).parse_options(dict(options or {}, **src.parse_options()))
        kernel = PendingKernel(host, src, target, parsed, launch)
        if evidence != "interpreted":
            try:
                kernel.start()
            except Exception:
                step, failure = trace.current.note(Use(kernel)), kernel.compile_failure()
                step.raised |= not (trace.current.trying is not None and failure and step.drops(failure))
                raise
            _compiled(kernel)
        return kernel

    triton.compile = triton.compiler.compile = compiler.compile = compile
    if evidence == "compiled":
        JITFunction.run = _run_with_unknown_scalars


def _compiled(kernel: PendingKernel) -> None:
    """An autotuner answers for its configs as a group, when it launches them."""
    now = trace.current
    if now.tuning is None:
        step = now.note(Use(kernel))
        if now.careful:
            now.raise_if_failed(step)


def _run_with_unknown_scalars(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    fixed = {parameter.name for parameter in self.params if parameter.is_constexpr}
    args = (
        *(fake_cuda.kernel_argument(value, name in fixed) for name, value in zip(self.arg_names, args)),
        *args[len(self.arg_names) :],
    )
    variable = set(self.arg_names) - fixed
    kwargs = {name: fake_cuda.kernel_argument(value, name not in variable) for name, value in kwargs.items()}
    kernel = _tritons_own_run(self, *args, grid=grid, warmup=warmup, **kwargs)
    if warmup and isinstance(kernel, PendingKernel):
        _compiled(kernel)
        trace.current.launches += 1  # it is as much evidence as a launch is here
    return kernel


def _launch_virtually(kernel: PendingKernel, grid: Sequence[Any], stream: Any, arguments: Sequence[Any]) -> None:
    now = trace.current
    tensors = list(_tensors(arguments))
    use = Use(kernel, True, driver.check_launch(grid, tensors), driver.missing_allocator())
    step = now.note(use)
    if now.trying is not None and step.tuner is not None:
        if autotune.shows_errors_to_the_suite(step.tuner) and (failure := use.failure()) and step.drops(failure):
            raise errors.exception_for(failure)
        return
    now.launches += 1
    if now.careful or use.refusal:
        now.raise_if_failed(step)
    found = [each.kernel.writes for each in step.uses if each.launched]
    written = [
        tensor
        for index, (_, tensor) in enumerate(tensors)
        if any(not each.pointers or len(each.pointers) != len(tensors) or each.pointers[index] for each in found)
    ]
    fake_cuda.launched(written, any(each.anywhere for each in found))


def _interpret(kernel: PendingKernel, grid: Sequence[Any], stream: Any, arguments: Sequence[Any]) -> None:
    from triton_matrix_probe import interpreter  # the only part of the probe that needs numpy

    now = trace.current
    tensors = list(_tensors(arguments))
    named = sources.named_arguments(kernel.src, arguments)
    if now.trying is not None:
        grid = (0, 0, 0)  # only the front end, whose `static_assert` may rule the config out
    else:
        now.launches += 1
        now.note(Use(kernel))
        if refusal := driver.check_launch(grid, tensors):
            raise errors.exception_for(refusal)
        grid = tuple(map(operator.index, grid))
    with fake_cuda.real_values([tensor for _, tensor in tensors]):
        interpreter.execute(kernel.src, kernel.target, kernel.options, grid, named)


def _launch_for_real(kernel: PendingKernel, grid: Sequence[Any], stream: Any, arguments: Sequence[Any]) -> None:
    now = trace.current
    now.note(Use(kernel, True))
    if failure := kernel.load_failure():
        raise errors.exception_for(failure)
    if now.trying is None:
        now.launches += 1
    elif now.choice_is_forced:
        return  # the choice is made; all that matters is that this config loads
    kernel.real()[grid](*arguments, stream=stream)


def _tensors(arguments: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """In the order of the kernel's pointers, each with the position of the argument that holds it."""
    for position, argument in enumerate(arguments):
        if isinstance(argument, torch.Tensor):
            yield position, argument
        elif isinstance(argument, tuple):
            yield from ((position, tensor) for _, tensor in _tensors(argument))
        elif isinstance(base := getattr(argument, "base", None), torch.Tensor):  # a descriptor, or a reinterpretation
            yield position, base


def interpreter_is_on() -> bool:
    """Whether the suite has switched on Triton's own interpreter, which no launch of ours would pass through."""
    return os.environ.get("TRITON_INTERPRET", "0").lower() in ("1", "true", "on", "yes")
