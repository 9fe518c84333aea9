"""Runs backward passes as torch does for a GPU's tensors: on a thread of their own, and with gradients on the GPU.

That thread sees none of the caller's `threading.local` values, and its context variables only if that torch passes
them on. Triton keeps its allocator in one.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import internals
from triton_matrix_probe.fake_cuda.calls import on_gpu
from triton_matrix_probe.fake_cuda.marks import mark_of, state
from triton_matrix_probe.fake_cuda.operators import tensors_in
from triton_matrix_probe.unknowns import guesses


@functools.cache
def _device_thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "pt_autograd")


def _run(backward: Callable[[], Any], roots: Any) -> Any:
    if not internals.backward_changes_thread() or not any(mark_of(each).gpu for each in tensors_in(roots)):
        return backward()
    torch_state, own_state = internals.thread_state(), dict(vars(state))

    def as_the_caller() -> Any:
        vars(state).clear()
        vars(state).update(own_state)
        with torch_state:
            return backward()

    running = _device_thread().submit(as_the_caller)
    try:
        error = running.exception()
        if error is None:
            return running.result()
        # Without the pool's frame, which would be reported as the place of an error that the engine raises.
        raise error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
    finally:
        if not running.done():  # the caller was interrupted, and later passes must not queue behind this one
            _device_thread.cache_clear()


def _checking_devices(apply: Callable[..., Any]) -> Callable[..., Any]:
    """Torch moves some gradients between devices unseen. But one that says that it is on the GPU is no such stray."""

    @functools.wraps(apply)
    def method(node: Any, *given: Any) -> Any:
        if internals.is_tracing() or not _all_say_gpu(tensors_in(given)):
            return apply(node, *given)
        outer, state.checked_pass = state.checked_pass, internals.backward_pass()
        try:
            gradients = apply(node, *given)
        finally:
            state.checked_pass = outer
        _check_gradients(node, gradients if isinstance(gradients, tuple) else (gradients,))
        return gradients

    return method


def _all_say_gpu(tensors: list[Any]) -> bool:
    return bool(tensors) and all(type(each) is torch.Tensor and mark_of(each).gpu for each in tensors)


def _check_gradients(node: Any, gradients: tuple[Any, ...]) -> None:
    """One without dimensions may be on any device. The device of an input is known only if that is a leaf."""
    wanted = [each for each, is_wanted in zip(gradients, node.needs_input_grad) if is_wanted]
    takers = [(index, taker) for index, (taker, _) in enumerate(node.next_functions) if taker is not None]
    for gradient, (index, taker) in zip(wanted, takers):
        if type(gradient) is not torch.Tensor or on_gpu(gradient) or not gradient.dim():
            continue
        leaf = getattr(taker, "variable", None)
        if type(leaf) not in internals.ORDINARY_TYPES or len(wanted) != len(takers):
            guesses.note_unproven(f"{node.name()} returns a gradient on the CPU, and its input may be on the GPU")
        elif mark_of(leaf).gpu:
            raise RuntimeError(
                f"Function {node.name()} returned an invalid gradient at index {index}"
                " - expected device cuda:0 but got cpu"
            )


def install() -> None:
    internals.wrap_custom_backwards(_checking_devices)
    internals.run_backward_through(_run)
    os.register_at_fork(after_in_child=_device_thread.cache_clear)
