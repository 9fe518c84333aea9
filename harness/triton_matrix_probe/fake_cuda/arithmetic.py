"""Runs an operator for real, on the CPU, in the GPU's stead."""

from __future__ import annotations

import re
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import internals, shapes
from triton_matrix_probe.fake_cuda.operators import MATMULS, Operator, tensors_in
from triton_matrix_probe.unknowns.nested import replaced

_CPU_LACKS = re.compile(
    r"not implemented for|not supported on CPU|only supported|CPU.*(support|backend)|ZeroDivisionError"
)
# A GPU keeps their means and deviations in float32, and a CPU in the input's dtype.
_KEEP_STATISTICS = frozenset(
    ["native_layer_norm", "native_layer_norm_backward", "native_batch_norm", "native_batch_norm_backward"]
)


class CpuLacksError(Exception):
    """A GPU may well run this operator on these arguments, but the CPU cannot."""


def compute(op: Operator, args: Any, kwargs: dict[str, Any], seed: int | None, for_host: bool = False) -> Any:
    if not for_host and has_wider_statistics(op, args):
        return _in_float32(op, args, kwargs)
    if seed is None:
        return _compute(op, args, kwargs)
    host_state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        return _compute(op, args, kwargs)
    finally:
        torch.default_generator.set_state(host_state)


def has_wider_statistics(op: Operator, args: Any) -> bool:
    """On a GPU, and in torch's shape functions. So the host's cannot be deferred."""
    return op.name in _KEEP_STATISTICS and _is_narrow(args[0])


def rehearse(op: Operator, args: Any, kwargs: dict[str, Any]) -> None:
    """Raises what the operator does for arguments of these shapes and dtypes."""
    args, kwargs = replaced((args, kwargs), internals.Plain, torch.zeros_like)
    op.call(*args, **kwargs)


def _compute(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    if op.name in MATMULS and _is_narrow(args[0]) and args[0].numel() > 1024:
        # A GPU accumulates in float32 too, and most CPUs are a hundred times slower without.
        return _in_float32(op, args, kwargs)
    try:
        return op.call(*args, **kwargs)
    except RuntimeError as error:
        if not isinstance(error, NotImplementedError) and not _CPU_LACKS.search(str(error)):
            raise
    try:
        return _in_float32(op, args, kwargs)
    except (RuntimeError, shapes.NoShapeRuleError) as error:
        raise CpuLacksError(f"torch cannot compute {op.func} on a CPU for these arguments") from error


def _is_narrow(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() and tensor.element_size() < 4)


def _in_float32(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    prediction = shapes.predict(op, args, kwargs)

    def widened(tensor: Any) -> Any:
        return tensor.float() if _is_narrow(tensor) or op.name == "histc" else tensor

    wide_args, wide_kwargs = replaced((args, kwargs), internals.Plain, widened)
    formula: Any = _scaled_mm if op.name == "_scaled_mm" else op.call
    made = formula(*wide_args, **wide_kwargs)
    if isinstance(made, tuple):  # in which either side may have None for a gradient that nothing needs
        wanted = [each for each, layout in zip(made, prediction.results) if layout is not None]
        made = [torch.empty(0) if each is None else each for each in wanted]
    results = iter(tensors_in([made]))
    inputs = tensors_in([args, list(kwargs.values())])
    if op.name in _KEEP_STATISTICS:  # the running ones are changed, but not returned
        for target, wide in zip(op.targets(args, kwargs), op.targets(wide_args, wide_kwargs)):
            target.resize_(wide.shape).copy_(wide)

    def narrowed(layout: shapes.Layout) -> Any:
        target = layout.allocate() if layout.argument is None else inputs[layout.argument].resize_(layout.size)
        result = next(results, None)
        # The CPU leaves out, or leaves empty, some results that nothing needs.
        return target.zero_() if result is None or not result.numel() else target.copy_(result)

    return replaced(prediction.results, shapes.Layout, narrowed)


def _scaled_mm(a: Any, b: Any, scale_a: Any, scale_b: Any, bias: Any = None, *_: Any, **__: Any) -> Any:
    product = (a * scale_a) @ (b * scale_b)
    return product if bias is None else product + bias
