"""Receives every operator that torch runs, and sends it the way that its kind has to go."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.fake_cuda import attention, capture, internals, reading, refusals, registered, shapes
from triton_matrix_probe.fake_cuda.calls import MASKS, Call, refuse_mixed_devices
from triton_matrix_probe.fake_cuda.evaluation import compute, compute_anyway, defer, run
from triton_matrix_probe.fake_cuda.marks import mark_of, state
from triton_matrix_probe.fake_cuda.operators import Operator, operator_for, tensors_in
from triton_matrix_probe.unknowns import guesses
from triton_matrix_probe.unknowns.nested import replaced


def handle(mode: Any, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
    op, kwargs = operator_for(func), kwargs or {}
    if internals.modes_below():  # those are torch's tracers, and their tensors are not real
        return func(*args, **kwargs)
    if types and any(kind not in internals.ORDINARY_TYPES for kind in types):
        return NotImplemented  # the subclass goes first, and comes back with ordinary tensors
    if registered.replaces(op, args, kwargs):
        with internals.reentered(MODE):
            return registered.run(op, args, kwargs)
    if state.captured is not None:
        capture.check(op, args, kwargs)
    if op.name in _WATCHED:
        return _WATCHED[op.name](_ROUTES[op.route], op, args, kwargs)
    return _ROUTES[op.route](op, args, kwargs)


def run_torchs_own(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Whatever has been registered in its place."""
    op = operator_for(func)
    return _ROUTES[op.route](op, args, kwargs)


def _take_part(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """The values or indices of a sparse tensor have a storage of their own."""
    part = op.call(*args, **kwargs)
    whole, mark = mark_of(args[0]), mark_of(part)
    if whole.gpu and not (whole.place_is_inferred or mark.gpu):
        mark.gpu, mark.unknown, mark.inexact = True, whole.unknown, whole.inexact and part.is_floating_point()
    return part


def _decompose(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    with internals.reentered(MODE):
        if op.func is attention.OPERATOR:  # which gets here whole in inference mode
            return attention.run(args, kwargs)
        return internals.decompose(op.func, args, kwargs)


def _run_python_kernel(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """A custom operator's body is host code like any other, and may launch kernels."""
    tensors = tensors_in([*args, *kwargs.values()])
    if any(each.is_meta for each in tensors):
        return op.call(*args, **kwargs)
    gpu = any(mark_of(each).gpu for each in tensors) or not (tensors or internals.has_kernel(op.func, "CPU"))
    with internals.reentered(MODE):
        return internals.call_backend(op.func, "CUDA" if gpu else "CPU", args, kwargs)


def _run_on_values(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """An operator whose result's shape, or Python value, depends on the values of its arguments."""
    if op.name in ("bincount", "nonzero") and mark_of(args[0]).gpu:
        refusals.check(Call(op, args, kwargs))
    if attempt.current().tier.computes_values or any(mark_of(each).unusual for each in tensors_in(args)):
        return compute_anyway(Call(op, args, kwargs))
    if op.name == "_local_scalar_dense":
        return reading.scalar_for_torch(args[0])
    if op.name in ("equal", "allclose"):
        return bool(reading.agree(op.call, *args, **kwargs))
    if op.name == "index":
        return run(op, (args[0], _without_masks(args[0], args[1])), kwargs)
    if op.name == "masked_select" and not kwargs:
        refuse_mixed_devices(args)
        source, mask = torch.broadcast_tensors(*map(torch.atleast_1d, args))
        return _run_on_values(operator_for(torch.ops.aten.index.Tensor), (source, [mask]), {})
    if kwargs.get("output_size") is not None:
        return run(op, args, kwargs)
    call = Call(op, args, kwargs)
    if reading.available(call.read, sizes=True):
        return compute(call)
    if op.name == "nonzero" and not kwargs:
        size = (reading.count_nonzero(args[0]), args[0].dim())
        layout = shapes.Layout(size, (1, max(size[0], 1)), torch.int64, size[0] * size[1] * 8, None)
        return defer(call, shapes.Prediction(layout, [layout]), unknown=True)
    call.args = replaced(args, internals.Plain, reading.stand_in)
    return compute(call, unknown=True)


def _without_masks(source: Any, indices: list[Any]) -> list[Any]:
    """Positions in place of masks, so that the values of the masks are needed and those of the source are not."""
    positions: list[Any] = []
    for index in indices:
        if index is None or index.dtype not in MASKS:
            positions.append(index)
            continue
        first_axis = len(positions)
        if index.shape != source.shape[first_axis : first_axis + index.dim()]:
            raise IndexError(
                f"The shape of the mask {list(index.shape)} does not match the tensor {list(source.shape)}"
            )
        positions += _run_on_values(operator_for(torch.ops.aten.nonzero.default), (index,), {}).unbind(1)
    return positions


def _set_storage(route: Callable[..., Any], op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    marks = [mark_of(each) for each in tensors_in(args)]
    if len({mark.gpu for mark in marks if not mark.place_is_inferred}) > 1 and not state.hidden:
        guesses.note_unproven("it sets a tensor to the storage of one on another device")
    return route(op, args, kwargs)


_WATCHED: dict[str, Callable[..., Any]] = {
    "set_": _set_storage,
    "_safe_softmax": attention.note_weights,
    "_softmax_backward_data": attention.note_derivative,
}
_ROUTES: dict[str, Callable[[Operator, Any, dict[str, Any]], Any]] = {
    "view": lambda op, args, kwargs: op.call(*args, **kwargs),
    "part": _take_part,
    "composite": _decompose,
    "python": _run_python_kernel,
    "reads values": _run_on_values,
    "compute": run,
}
MODE = internals.dispatch_mode(handle)
