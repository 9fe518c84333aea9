"""What a compiler may assume of the values in a kernel, and seeded ones need not keep to.

Where one is broken, the compiled code may differ in more than that lane, or in a way that no noisy run meets.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from triton_matrix_probe.compiler.ttir import Operation
from triton_matrix_probe.interpreter.floats import decode
from triton_matrix_probe.interpreter.values import Array, is_float
from triton_matrix_probe.spot_checks import noise


class Assumption(NamedTuple):
    breaks: Callable[..., Array]  # the lanes that do, given the operation and its operands
    reason: str
    excuses_real_values: bool = True  # or else it is Triton's fault, which only a test that has such values meets


def of(operation: Operation) -> Assumption | None:
    name = operation.name
    if name in noise.DIVISIONS:  # LLVM takes the divisor for nonzero elsewhere too, as in a `tl.where` around it.
        return Assumption(noise.UNDEFINED[name], "it divides an integer by zero")
    if name in ("tt.gather", "tt.histogram"):  # Such an index may lead anywhere in shared memory.
        return Assumption(noise.UNDEFINED[name], "an index of tl.gather or tl.histogram is out of range")
    if name == "tt.fp_to_fp" and operation.operand_types[0].element.startswith("f8"):
        return Assumption(_not_finite, "it widens a seeded fp8 infinity or NaN", excuses_real_values=False)
    if name in ("tt.reduce", "tt.scan") and any(each.name == "arith.cmpf" for each in operation.walk()):
        return Assumption(_has_nan, "it picks among values of which one is NaN")
    return None


def _not_finite(cast: Operation, value: Array) -> Array:
    return ~np.isfinite(decode(value, cast.operand_types[0].element))


def _has_nan(operation: Operation, *operands: Array) -> Array:
    typed = zip(operands, (type.element for type in operation.operand_types))
    return np.array([np.isnan(decode(value, element)).any() for value, element in typed if is_float(element)])
