"""Runs backward passes as torch does for a GPU's tensors: on a thread of their own, and with gradients on the GPU.

That thread sees none of the caller's `threading.local` values, and its context variables only if that torch passes
them on. Triton keeps its allocator in one.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch

from triton_matrix_probe.fake_cuda import internals
from triton_matrix_probe.fake_cuda.marks import GPU, HOST, mark_of, state
from triton_matrix_probe.fake_cuda.operators import tensors_in
from triton_matrix_probe.fake_cuda.tensors import moved
from triton_matrix_probe.unknowns import guesses


class _Devices(NamedTuple):
    """Whether each of a custom function's tensors was on the GPU, by its position. None where that is not certain."""

    inputs: dict[int, bool | None]
    results: list[bool | None]


@functools.cache
def _device_thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "pt_autograd")


def _run(backward: Callable[[], Any], roots: Any, gradients: Any) -> Any:
    if internals.backward_pass() in (None, state.checked_pass):
        _doubt_first_gradients(roots, gradients)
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
    @functools.wraps(apply)
    def method(function: Any, *args: Any, **kwargs: Any) -> Any:
        results = apply(function, *args, **kwargs)
        if not internals.is_tracing():
            each_result = results if isinstance(results, tuple) else (results,)
            with internals.without_overrides():
                made = [each for each in tensors_in(each_result) if internals.is_made_by(function, each)]
                if made:
                    inputs = {at: _says_gpu(each) for at, each in enumerate(args) if isinstance(each, internals.Plain)}
                    made[0].grad_fn.virtual_devices = _Devices(inputs, [*map(_says_gpu, each_result)])
        return results

    return method


def _says_gpu(value: Any) -> bool | None:
    """None unless it is a tensor whose device is certain."""
    if not internals.holds_its_own_values(value):
        return None
    with internals.without_overrides():
        mark = mark_of(value)
    return None if mark.place_is_inferred else mark.gpu


def _checking_devices(apply: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(apply)
    def method(node: Any, *arguments: Any) -> Any:
        if internals.is_tracing():
            return apply(node, *arguments)
        devices = getattr(node, "virtual_devices", _Devices({}, []))
        is_boxed = len(arguments) == 1 and isinstance(arguments[0], list)
        given = arguments[0] if is_boxed else list(arguments)
        given[: len(devices.results)] = map(_brought_to, devices.results, given)
        are_placed = bool(devices.results) and all(map(_is_placed, devices.results, given))
        uses_gpu = any(devices.inputs.values()) or any(each.is_cuda for each in tensors_in(given))
        outer = state.checked_pass
        state.checked_pass = internals.backward_pass() if are_placed else None
        try:
            gradients = apply(node, given) if is_boxed else apply(node, *given)
        finally:
            state.checked_pass = outer
        if uses_gpu or are_placed:
            _check_gradients(node, gradients, devices.inputs if are_placed else {}, uses_gpu)
        return gradients

    return method


def _brought_to(on_gpu: bool | None, gradient: Any) -> Any:
    """Torch moves a gradient without dimensions to where it is needed, unseen. It may have been expanded since."""
    if on_gpu is None or type(gradient) not in internals.ORDINARY_TYPES:
        return gradient
    mark = mark_of(gradient)
    if mark.gpu == on_gpu or mark.unusual:
        return gradient
    distinct = gradient[tuple(slice(None) if step else slice(1) for step in gradient.stride())]
    return moved(distinct, on_gpu, non_blocking=on_gpu).expand(gradient.shape)


def _is_placed(on_gpu: bool | None, gradient: Any) -> bool:
    return gradient is None or (on_gpu is not None and _says_gpu(gradient) in (on_gpu, None))


def _check_gradients(node: Any, gradients: Any, inputs: dict[int, bool | None], uses_gpu: bool) -> None:
    """Each must be where its input is, unless it has no dimensions. Torch's message counts only the tensors."""
    each_gradient = gradients if isinstance(gradients, tuple) else (gradients,)
    for position, (gradient, is_needed) in enumerate(zip(each_gradient, node.needs_input_grad)):
        if not (is_needed and isinstance(gradient, internals.Plain) and gradient.dim()):
            continue
        expected, got = inputs.get(position), _says_gpu(gradient)
        if expected is not None and got is not None:
            if expected != got:
                right, wrong = (GPU, HOST) if expected else (HOST, GPU)
                raise RuntimeError(
                    f"Function {node.name()} returned an invalid gradient at index {list(inputs).index(position)}"
                    f" - expected device {right} but got {wrong}"
                )
        elif uses_gpu and expected is not False and gradient.is_cpu and not mark_of(gradient).place_is_inferred:
            guesses.note_unproven(f"{node.name()} returns a gradient on the CPU, and its input may be on the GPU")


def _doubt_first_gradients(roots: Any, gradients: Any) -> None:
    """CUDA refuses one on another device than its tensor. But an earlier pass may have moved it unseen."""
    for root, gradient in zip(roots, gradients):
        expected, got = _says_gpu(root), _says_gpu(gradient)
        if expected is not None and got is not None and expected != got and gradient.dim():
            guesses.note_unproven("a backward pass starts from a gradient that seems to be on the wrong device")


def _doubt_device(gradient: Any, expected: bool | None, reason: str) -> None:
    if expected is not None and _says_gpu(gradient) not in (expected, None):
        guesses.note_unproven(reason)


def _checking_hooks(register: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(register)
    def method(self: Any, hook: Callable[[Any], Any]) -> Any:
        @functools.wraps(hook)
        def checked(gradient: Any) -> Any:
            result = hook(gradient)
            if result is not None and not internals.is_tracing():
                _doubt_device(result, _says_gpu(gradient), "a hook seems to move a gradient to another device")
            return result

        return register(self, hook if internals.is_tracing() else checked)

    return method


def _set_attribute(self: Any, name: str, value: Any) -> None:
    """`grad` itself cannot become a property, since Dynamo would no longer know it."""
    if name == "grad" and value is not None and not (state.hidden or internals.is_tracing()):
        _doubt_device(value, _says_gpu(self), "it assigns a gradient that seems to be on the wrong device")
    super(torch.Tensor, self).__setattr__(name, value)


def _as_with_cudnn(layer: Callable[..., Any]) -> Callable[..., Any]:
    """Its recurrent layers have one derivative, and that only in training mode. So have MIOpen's."""

    def function(data: Any, *args: Any) -> Any:
        results = layer(data, *args)
        if internals.is_tracing() or not (data.is_cuda and torch.backends.cudnn.enabled):
            return results
        is_training = args[5 if isinstance(args[2], bool) else 6]  # packed sequences come with their lengths

        def doubt(gradients: Any) -> None:
            if torch.is_grad_enabled() or not is_training:
                guesses.note_unproven("cuDNN's recurrent layers have only a first derivative, and only in training")

        for each in results:
            if each.grad_fn:
                each.grad_fn.register_prehook(doubt)
        return results

    return function


def install() -> None:
    torch.Tensor.register_hook = _checking_hooks(torch.Tensor.register_hook)
    torch.Tensor.__setattr__ = _set_attribute
    internals.replace_recurrent_layers(_as_with_cudnn)
    internals.wrap_custom_forwards(_noting_devices)
    internals.wrap_custom_backwards(_checking_devices)
    internals.run_backward_through(_run)
    os.register_at_fork(after_in_child=_device_thread.cache_clear)
