"""The operators that make the host wait for the GPU, which it may not while a graph is captured."""

from __future__ import annotations

from typing import Any

import torch

from triton_matrix_probe.fake_cuda import streams
from triton_matrix_probe.fake_cuda.calls import MASKS, fills_through_a_mask, is_hosts_own, on_gpu
from triton_matrix_probe.fake_cuda.marks import mark_of, state
from triton_matrix_probe.fake_cuda.operators import Operator, tensors_in
from triton_matrix_probe.unknowns import guesses

_PUTS = ("index_put", "index_put_")
_TAKE_A_NUMBER = ("masked_fill", "masked_fill_", "index_fill", "index_fill_")
_RANGE_CHECKS = ("min", "max", "aminmax")


def check(op: Operator, args: Any, kwargs: dict[str, Any]) -> None:
    for tensor in _waited_for(op, args, kwargs):
        streams.wait_for(tensor)
    if not state.hidden and any(map(_is_surely_on_gpu, tensors_in(args))) and _may_wait(op, args, kwargs):
        guesses.note_unproven(f"{op.name} may wait for the GPU or copy from the CPU while a graph is captured")
    if op.name != "_local_scalar_dense":
        state.last_captured = op.name


def _is_surely_on_gpu(tensor: Any) -> bool:
    mark = mark_of(tensor)
    return mark.gpu and not mark.place_is_inferred


def _blocks(args: Any, kwargs: dict[str, Any]) -> bool:
    return not (args[2] if len(args) > 2 else kwargs.get("non_blocking"))


def _waited_for(op: Operator, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The tensors that the host may have to wait for: those that decide a size, or that it copies to or from."""
    if op.name == "copy_":
        pair = tensors_in(args)
        return pair if _blocks(args, kwargs) and any(each.dim() and not on_gpu(each) for each in pair) else []
    if op.name == "index" or op.name in _PUTS:
        indices = tensors_in(args[1])
        if any(each.dim() and each.numel() and not on_gpu(each) for each in indices):
            return [args[0]]  # they are copied to its device, as is a list
        return [] if fills_through_a_mask(op, args, kwargs) else [each for each in indices if each.dtype in MASKS]
    decides_a_size = op.route == "reads values" and torch.Tag.dynamic_output_shape in op.func.tags
    return tensors_in(args) if decides_a_size and kwargs.get("output_size") is None else []


def _may_wait(op: Operator, args: Any, kwargs: dict[str, Any]) -> bool:
    """Where releases of torch differ, or its C++ code may take another way for a real GPU's tensors."""
    if op.name == "copy_":
        on_host = [each for each in tensors_in(args) if each.numel() and not on_gpu(each)]
        return any(_blocks(args, kwargs) or not mark_of(each).pinned for each in on_host)
    if op.name in _PUTS:
        return not (on_gpu(args[2]) or fills_through_a_mask(op, args, kwargs))
    if op.name == "where":
        return any(map(is_hosts_own, tensors_in(args)))
    if op.name in _TAKE_A_NUMBER:
        return isinstance(args[-1], torch.Tensor) and _is_surely_on_gpu(args[-1])
    if op.name == "histc":  # without a range, it reads that of the values
        low, high = (*args[2:], 0, 0)[:2]
        return bool(low == high)
    if op.name == "_local_scalar_dense":  # only on a CPU does torch check the range of indices, as for `one_hot`
        return state.last_captured not in _RANGE_CHECKS
    return op.name == "_linalg_check_errors"
