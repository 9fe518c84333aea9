"""Executes a kernel's launch on CPU tensors.

The front end of the Triton under test turns the kernel into Triton IR, and numpy executes that IR.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from triton_matrix_probe.compiler import sources
from triton_matrix_probe.interpreter import lowering
from triton_matrix_probe.interpreter.errors import CannotInterpret, DeviceAssertion, DeviceFault, OutOfBounds
from triton_matrix_probe.interpreter.kernel import Kernel

__all__ = ["CannotInterpret", "DeviceAssertion", "DeviceFault", "OutOfBounds", "execute", "kernel_for"]


def execute(source: Any, target: Any, options: Any, grid: Sequence[int], arguments: Mapping[str, Any]) -> None:
    """Does what a launch of `triton.compile(source, target, options)` does, given its arguments by name.

    It raises `CannotInterpret`, a `DeviceFault`, or an error in the kernel's source as Triton raises it.
    """
    try:
        with np.errstate(all="ignore"):
            kernel_for(source, target, options).run(tuple(grid), sources.ir_arguments(source, arguments))
    except lowering.Rejected as rejection:
        raise rejection.error from rejection.error.__cause__
    except (CannotInterpret, DeviceFault):
        raise
    except Exception as error:
        raise CannotInterpret(f"{source.name} could not be interpreted: {error!r}") from error


def kernel_for(source: Any, target: Any, options: Any) -> Kernel:
    kernels: dict[Any, Kernel] = vars(source.fn).setdefault("_interpreted_kernels", {})
    key = source.fn.src, _identity((source.signature, source.constants)), repr(options)
    if key not in kernels:
        kernels[key] = Kernel(lowering.generic_ir(source, target, options))
    return kernels[key]


def _identity(value: Any) -> Any:
    """A key that tells apart what `==` does not, such as 1 and True, and what `repr` does not, such as functions."""
    if isinstance(value, dict):
        return tuple((key, _identity(item)) for key, item in value.items())
    if isinstance(value, tuple):
        return type(value), *map(_identity, value)
    if hasattr(value, "value"):
        return type(value), _identity(value.value)
    return value if callable(value) else repr(value)
