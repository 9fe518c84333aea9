"""Kernels that a library registers for CUDA through `torch.library`. Torch would not pick them for these tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.fake_cuda import composites, internals
from triton_matrix_probe.fake_cuda.marks import GPU, HOST, mark_of, names_gpu, state
from triton_matrix_probe.fake_cuda.operators import Operator, tensors_in

_COMPOSITE = "CompositeImplicitAutograd"

# The CUDA kernels that have been registered for torch's own operators. Some may have gone with their libraries.
_of_torchs: set[str] = set()


def replaces(op: Operator, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether such a kernel takes this call from torch's own."""
    if _is_replaced(op):
        return _is_for_gpu(args, kwargs)
    if not (op.is_built_from_others and _of_torchs and _is_for_gpu(args, kwargs)):
        return False
    return any(map(internals.is_registered, _of_torchs)) and any(
        map(_is_replaced, composites.parts_of(op, args, kwargs))
    )


def _is_replaced(op: Operator) -> bool:
    return internals.is_registered(op.cuda_registration) or _zeroes_by_filling(op)


def _zeroes_by_filling(op: Operator) -> bool:
    """On a GPU, torch's own `zero_` calls `fill_`. Every benchmark of Triton's goes that way."""
    if op.name != "zero_" or internals.is_registered(op.cuda_registration):
        return False
    return internals.is_registered(internals.cuda_registration(torch.ops.aten.fill_.Scalar))


def run(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    if _zeroes_by_filling(op):
        return internals.call_backend(torch.ops.aten.fill_.Scalar, "CUDA", (args[0], 0), {})
    if not _is_replaced(op):
        return composites.run_in_parts(op, args, kwargs)
    if kwargs.get("device") == HOST and _copies_options(kwargs):
        kwargs = {**kwargs, "device": GPU}
    return internals.call_backend(op.func, "CUDA", args, kwargs)


def _copies_options(kwargs: dict[str, Any]) -> bool:
    """Torch's C++ code asks for another tensor's device, which it takes for the CPU. Unlike Python, it never pins."""
    return "pin_memory" not in kwargs


def _is_for_gpu(args: Any, kwargs: dict[str, Any]) -> bool:
    if state.hidden:
        return False
    tensors, device = tensors_in([*args, *kwargs.values()]), kwargs.get("device")
    if names_gpu(device) or any(mark_of(each).gpu for each in tensors):
        return True
    return not tensors and device == HOST and _copies_options(kwargs) and state.last_on_gpu


def _autograd_kernel(func: Any) -> Callable[..., Any]:
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_for_gpu(args, kwargs):
            return internals.call_cuda_autograd(func, args, kwargs)
        return internals.call_shared_autograd(func, keys, args, kwargs)

    return kernel


def _is_composite_but_for_cuda(func: Any) -> bool:
    return internals.is_registered(internals.cuda_registration(func)) and internals.has_kernel(func, _COMPOSITE)


def _unless_replaced(func: Any, shortcut: Callable[..., Any]) -> Callable[..., Any]:
    registration = internals.cuda_registration(func)

    @functools.wraps(shortcut)
    def function(*args: Any, **kwargs: Any) -> Any:
        replaced = internals.is_registered(registration) and _is_for_gpu(args, kwargs)
        return (getattr(internals.native_functions, shortcut.__name__) if replaced else shortcut)(*args, **kwargs)

    return function


def install() -> None:
    # `reading` answers these without passing the dispatcher, unless all values are computed.
    for name in () if attempt.current().tier.computes_values else ("equal", "allclose"):
        function = _unless_replaced(internals.find_operator("aten", name), getattr(torch, name))
        setattr(torch, name, function)
        setattr(torch.Tensor, name, function)
    register = torch.library.Library.impl

    @functools.wraps(register)
    def impl(self: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        """Autograd comes before the dispatch mode, and takes composite operators apart. So it has to be told too."""
        register(self, op_name, fn, dispatch_key, **options)
        key = dispatch_key or self.dispatch_key
        func = internals.find_operator(self.ns, op_name) if key in ("CUDA", "AutogradCUDA", _COMPOSITE, "") else None
        if func is not None and key == "CUDA" and self.ns == "aten":
            _of_torchs.add(internals.cuda_registration(func))
        if func is not None and (key == "AutogradCUDA" or _is_composite_but_for_cuda(func)):
            internals.add_cpu_autograd_kernel(self, func, _autograd_kernel(func))

    torch.library.Library.impl = impl
