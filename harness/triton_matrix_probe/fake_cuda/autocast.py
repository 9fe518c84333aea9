"""CUDA's autocast rules. Torch's own leave these tensors alone, since they are really on the CPU."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import internals
from triton_matrix_probe.fake_cuda.operators import MATMULS, tensors_in
from triton_matrix_probe.unknowns.nested import replaced

# Torch says which operators have a rule, but not which rule. Those not named here run in float32.
_WIDEST = {
    "addcdiv",
    "addcmul",
    "atan2",
    "bilinear",
    "cross",
    "dot",
    "vdot",
    "grid_sampler",
    "index_put",
    "tensordot",
    "scatter_add",
}
_NARROW = MATMULS | {"addr", "matmul", "einsum", "linear", "prelu", "chain_matmul", "linalg_multi_dot", "linalg_vecdot"}
_NARROW_FAMILIES = ("conv", "attention", "_cell", "_rnn")


def _is_eligible(tensor: Any) -> bool:
    return bool(tensor.is_cuda and tensor.is_floating_point() and tensor.dtype != torch.float64)


def _dtype_for(name: str, tensors: list[Any]) -> Any:
    narrow = torch.get_autocast_dtype("cuda")
    if name in _WIDEST:
        return torch.float32 if any(each.dtype == torch.float32 for each in tensors) else narrow
    return narrow if name in _NARROW or any(family in name for family in _NARROW_FAMILIES) else torch.float32


def _kernel_for(func: Any) -> Callable[..., Any]:
    name = internals.schema(func).name.rpartition("::")[2]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        eligible = [each for each in tensors_in([*args, *kwargs.values()]) if _is_eligible(each)]
        if eligible and name == "binary_cross_entropy":
            raise RuntimeError("torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.")
        dtype = _dtype_for(name, eligible)
        with internals.without_autocast():
            if not any(isinstance(each, torch.dtype) for each in (*args, *kwargs.values())):
                args, kwargs = replaced(
                    (args, kwargs), internals.Plain, lambda x: x.to(dtype) if _is_eligible(x) else x
                )
            return func(*args, **kwargs)

    return kernel


def install() -> None:
    enter = torch.autocast.__enter__
    # Few suites use autocast, so the rules are registered when one does.
    register = functools.cache(lambda: internals.replace_autocast_kernels(_kernel_for))

    @functools.wraps(enter)
    def enter_with_rules(self: Any) -> Any:
        register()
        return enter(self)

    torch.autocast.__enter__ = enter_with_rules
