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

from triton_matrix_probe.fake_cuda import internals
from triton_matrix_probe.fake_cuda.marks import GPU, HOST, mark_of, state
from triton_matrix_probe.fake_cuda.operators import tensors_in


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


def _noting_devices(apply: Callable[..., Any]) -> Callable[..., Any]:
    """Only a function whose results are all on the GPU is sure to be given its gradients there."""

    @functools.wraps(apply)
    def method(function: Any, *args: Any, **kwargs: Any) -> Any:
        results = apply(function, *args, **kwargs)
        if not internals.is_tracing():
            outputs = [each for each in tensors_in([results]) if internals.is_made_by(function, each)]
            if outputs and all(map(_says_gpu, outputs)):
                inputs = {at: _says_gpu(each) for at, each in enumerate(args) if isinstance(each, internals.Plain)}
                outputs[0].grad_fn.virtual_inputs_on_gpu = inputs
        return results

    return method


def _says_gpu(value: Any) -> bool | None:
    """None unless it is an ordinary tensor whose device is certain."""
    if type(value) not in internals.ORDINARY_TYPES or mark_of(value).place_is_inferred:
        return None
    return mark_of(value).gpu


def _checking_devices(apply: Callable[..., Any]) -> Callable[..., Any]:
    """Torch moves some gradients between devices unseen, so a function is checked only if none of its own strayed."""

    @functools.wraps(apply)
    def method(node: Any, *given: Any) -> Any:
        inputs_on_gpu = getattr(node, "virtual_inputs_on_gpu", None)
        if inputs_on_gpu is None or internals.is_tracing() or not all(map(_says_gpu, tensors_in(given))):
            return apply(node, *given)
        outer, state.checked_pass = state.checked_pass, internals.backward_pass()
        try:
            gradients = apply(node, *given)
        finally:
            state.checked_pass = outer
        _check_gradients(node, gradients if isinstance(gradients, tuple) else (gradients,), inputs_on_gpu)
        return gradients

    return method


def _check_gradients(node: Any, gradients: tuple[Any, ...], inputs_on_gpu: dict[int, bool | None]) -> None:
    """Each must be where its input is, unless it has no dimensions. Torch's message counts only the tensors."""
    for index, (position, on_gpu) in enumerate(inputs_on_gpu.items()):
        gradient: Any = gradients[position] if position < len(gradients) else None
        gradient_on_gpu = _says_gpu(gradient)
        is_elsewhere = on_gpu is not None and gradient_on_gpu is not None and on_gpu != gradient_on_gpu
        if node.needs_input_grad[position] and is_elsewhere and gradient.dim():
            expected, got = (GPU, HOST) if on_gpu else (HOST, GPU)
            raise RuntimeError(
                f"Function {node.name()} returned an invalid gradient at index {index}"
                f" - expected device {expected} but got {got}"
            )


def install() -> None:
    internals.wrap_custom_forwards(_noting_devices)
    internals.wrap_custom_backwards(_checking_devices)
    internals.run_backward_through(_run)
    os.register_at_fork(after_in_child=_device_thread.cache_clear)
