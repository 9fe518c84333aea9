"""Operators that torch's C++ code builds from others, as `clone` from `copy_`.

The CPU computes one in a single step. It is taken apart only if a library has replaced one of its parts.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import internals, shapes
from triton_matrix_probe.fake_cuda.marks import GPU, HOST
from triton_matrix_probe.fake_cuda.operators import Operator, operator_for
from triton_matrix_probe.unknowns.nested import replaced


def parts_of(op: Operator, args: Any, kwargs: dict[str, Any]) -> list[Operator]:
    """Found by running it on tensors that have no memory."""
    parts: list[Operator] = []

    def note(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        part = operator_for(func)
        parts.append(part)
        if part.is_built_from_others:
            return _through(note, part, args, kwargs)
        return part.call(*args, **kwargs)

    internals.prefer_native_meta_kernels()
    # The operator raises again when it is really run, if its arguments are to blame.
    with contextlib.suppress(RuntimeError, IndexError, ValueError, TypeError):
        args, kwargs = replaced((args, kwargs), internals.Plain, shapes.on_meta)
        _through(note, op, args, {**kwargs, "device": torch.device("meta")} if "device" in kwargs else kwargs)
    return parts


def run_in_parts(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    def on_the_gpu(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """C++ code makes its tensors on the device of those that it was given, which it takes for the CPU."""
        return func(*args, **({**kwargs, "device": GPU} if kwargs.get("device") == HOST else kwargs))

    return _through(on_the_gpu, op, args, kwargs)


def _through(run_part: Callable[..., Any], op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    with internals.intercepted(run_part):
        return internals.call_explicit_composite(op.func, args, kwargs)
