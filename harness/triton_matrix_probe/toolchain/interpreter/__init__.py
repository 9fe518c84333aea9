"""Executes a kernel's launch on CPU tensors.

The front end of the Triton under test turns the kernel into Triton IR, and numpy executes that IR.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import frontend, lowering
from .errors import CannotInterpret, DeviceAssertion, DeviceFault, OutOfBounds
from .kernel import Kernel

__all__ = ["CannotInterpret", "DeviceAssertion", "DeviceFault", "OutOfBounds", "execute", "launch"]


def execute(source: Any, target: Any, options: Any, grid: tuple[int, ...], arguments: Mapping[str, Any]) -> None:
    """Does what a launch of `triton.compile(source, target, options)` does, given its arguments by name.

    It raises `CannotInterpret`, a `DeviceFault`, or an error in the kernel's source as Triton raises it.
    """
    kernels = vars(source.fn).setdefault("_interpreted_kernels", {})
    key = source.fn.src, _identity((source.signature, source.constants)), repr(options)
    text = "" if key in kernels else lowering.generic_ir(source, target, options)
    try:
        with np.errstate(all="ignore"):
            if text:
                kernels[key] = Kernel(text)
            kernels[key].run(grid, lowering.ir_arguments(source, arguments))
    except (CannotInterpret, DeviceFault):
        raise
    except Exception as error:
        raise CannotInterpret(f"{source.name} could not be interpreted: {error!r}") from error


def launch(fn: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Does what `fn[grid](*args, **kwargs)` does on a GPU, or raises `CannotInterpret` or a `DeviceFault`.

    An error of the call or of the kernel's source is raised as Triton raises it.
    """
    call = frontend.bind(fn, args, kwargs)
    kernels = vars(fn).setdefault("_interpreter_kernels", {})
    key = fn.src, _identity((call.signature, call.constants, call.options))
    text = "" if key in kernels else frontend.generic_ir(fn, call)
    sizes = [operator.index(size) for size in (grid(call.bound) if callable(grid) else grid)]
    try:
        with np.errstate(all="ignore"):
            if text:
                kernels[key] = Kernel(text)
            kernels[key].run((*sizes, 1, 1)[:3], call.arguments)
    except (CannotInterpret, DeviceFault):
        raise
    except Exception as error:
        raise CannotInterpret(f"{fn.__name__} could not be interpreted: {error!r}") from error


def _identity(value: Any) -> Any:
    """A key that tells apart what `==` does not, such as 1 and True, and what `repr` does not, such as functions."""
    if isinstance(value, dict):
        return tuple((key, _identity(item)) for key, item in value.items())
    if isinstance(value, tuple):
        return type(value), *map(_identity, value)
    if hasattr(value, "value"):
        return type(value), _identity(value.value)
    return value if callable(value) else repr(value)
