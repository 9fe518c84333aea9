"""Where torch's CUDA kernels give other values than its CPU kernels, by a rule that a CPU can follow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.fake_cuda import arithmetic, internals
from triton_matrix_probe.fake_cuda.calls import Call, on_gpu
from triton_matrix_probe.fake_cuda.marks import state
from triton_matrix_probe.fake_cuda.operators import operator_for

_HALVES = (torch.float16, torch.bfloat16)
# A GPU saturates at the limits of the second, and then drops the upper bits.
_CAST_THROUGH = {
    **dict.fromkeys((torch.int8, torch.int16, torch.int32), torch.int32),
    **dict.fromkeys((torch.uint8, torch.int64), torch.int64),
}
_INVERTS_IN_FLOAT64 = torch.__version__ >= (2, 10)


def compute(call: Call) -> Any:
    """The CPU's operator still runs, to check the arguments and lay out the result."""
    op, args, kwargs = call.op, call.args, call.kwargs
    is_plain = not call.unusual and getattr(op.func, "namespace", "") == "aten"
    if is_plain and op.name == "sort":
        # CUDA's is stable unasked. For up to 32 elements it is not, and the order of its ties is not imitated.
        op = operator_for(torch.ops.aten.sort.values_stable if op.written else torch.ops.aten.sort.stable)
        args, kwargs = args[:1], {**dict(zip(("dim", "descending"), args[1:])), **kwargs, "stable": True}
    rule = _RULES.get(op.name.rstrip("_")) if is_plain else None
    values = rule(call) if rule else None  # first, since the operator may overwrite its operands
    result = arithmetic.compute(op, args, kwargs, call.seed)
    return result if values is None else result.copy_(values)


def _binary(call: Call) -> Any:
    """CUDA computes halves in float32. A scalar of the host gets there unrounded, and one on the GPU does not."""
    name, operands = call.op.name.rstrip("_"), call.args[:2]
    alpha = call.args[2] if len(call.args) > 2 else call.kwargs.get("alpha", 1)
    if alpha == 1 and all(isinstance(each, internals.Plain) and each.numel() != 1 for each in operands):
        return None
    if not all(isinstance(each, (internals.Plain, int, float)) and not _is_tiny(each) for each in operands):
        return None
    dtype, rounding = torch.result_type(*operands), call.kwargs.get("rounding_mode")
    if name == "div" and not (rounding or dtype.is_floating_point or dtype.is_complex):
        dtype = torch.get_default_dtype()
    inverts = name == "div" and rounding in (None, "trunc") and _is_hosts_scalar(operands[1])
    # On a GPU a kernel's division is such a product too. Where no compiled code runs, both stay exact, and so agree.
    inverts = inverts and attempt.current().tier.compiles
    if not (dtype.is_floating_point if inverts else dtype in _HALVES and not rounding):
        return None
    wide = torch.promote_types(dtype, torch.float32)
    a, b = (_scalar(each, wide) if _is_hosts_scalar(each) else each.to(dtype).to(wide) for each in operands)
    if inverts:
        divisor = _scalar(operands[1], torch.float64) if _INVERTS_IN_FLOAT64 and not rounding else b
        quotient = a * divisor.reciprocal().to(wide)
        return (quotient.trunc() if rounding else quotient).to(dtype)
    return getattr(torch, name)(a, b, **({} if alpha == 1 else {"alpha": alpha})).to(dtype)


def _is_tiny(operand: Any) -> bool:
    return isinstance(operand, internals.Plain) and operand.is_floating_point() and operand.element_size() == 1


def _is_hosts_scalar(operand: Any) -> bool:
    return not isinstance(operand, internals.Plain) or not (operand.dim() or on_gpu(operand))


def _scalar(operand: Any, dtype: Any) -> Any:
    return torch.ones((), dtype=torch.float64, device="cpu").mul_(operand).to(dtype)


def _converted(call: Call) -> Any:
    return _cast(call.args[0], call.kwargs.get("dtype"))


def _copied(call: Call) -> Any:
    target, source = call.args[:2]
    return _cast(source, target.dtype) if on_gpu(target) else None


def _cast(source: Any, dtype: Any) -> Any:
    """A copy between the host and the GPU is cast by the host."""
    through = _CAST_THROUGH.get(dtype)
    if through is None or not isinstance(source, internals.Plain) or not source.is_floating_point():
        return None
    if not source.numel() or not on_gpu(source) or state.hidden:  # as during a move
        return None
    numbers, limits = source if source.dtype == torch.float64 else source.float(), torch.iinfo(through)
    bound = -float(limits.min)
    if numbers.abs().max() < bound:
        return None
    for_nan = limits.min if source.dtype == torch.float64 or through == torch.int64 else 0
    whole = numbers.to(through).masked_fill_(numbers >= bound, limits.max).masked_fill_(numbers <= -bound, limits.min)
    return whole.masked_fill_(numbers.isnan(), for_nan)


# Each gives the result's values, or None if they are the CPU's.
_RULES: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(("add", "sub", "rsub", "mul", "div"), _binary),
    "_to_copy": _converted,
    "copy": _copied,
}
