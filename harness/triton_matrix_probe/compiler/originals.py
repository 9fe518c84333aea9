"""Inductor compiles a copy of each kernel that a suite launches under `torch.compile`. This finds what it copied."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from triton.runtime.jit import JITFunction

from triton_matrix_probe.compiler import places


def of(function: Any) -> Any:
    """The `triton.jit` function that this one is a copy of, or else itself."""
    if not places.is_generated(function.fn.__code__.co_filename):
        return function
    return next((each for each in _given_to_dynamo() if each.src.strip() == function.src.strip()), function)


def _given_to_dynamo() -> Iterator[Any]:
    """The kernels, the latest first, and then the functions that they name."""
    module = sys.modules.get("torch._higher_order_ops.triton_kernel_wrap")
    kernels = list(module.kernel_side_table.id_to_kernel.values()) if module else []
    found = [_unwrapped(kernel) for kernel in reversed(kernels)]
    for function in found:  # which grows
        yield function
        named = map(function.fn.__globals__.get, function.fn.__code__.co_names)
        found += [each for each in named if isinstance(each, JITFunction) and not any(each is old for old in found)]


def _unwrapped(kernel: Any) -> Any:
    """Without its autotuner and heuristics."""
    return kernel if isinstance(kernel, JITFunction) else _unwrapped(kernel.fn)
