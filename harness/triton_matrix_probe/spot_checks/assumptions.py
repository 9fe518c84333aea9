"""What a compiler may assume of the values in a kernel, and seeded ones need not keep to.

Where one is broken, the compiled code may differ in more than that lane, or in a way that no noisy run meets.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from triton_matrix_probe.compiler.ttir import Operation
from triton_matrix_probe.interpreter.effects import EXCHANGE
from triton_matrix_probe.interpreter.floats import decode
from triton_matrix_probe.interpreter.values import Array, expand, is_float
from triton_matrix_probe.spot_checks import noise


class Assumption(NamedTuple):
    breaks: Callable[..., Array]  # the lanes that do, given the operation and its operands
    reason: str
    excuses_real_values: bool = True  # or else it is Triton's fault, which only a test that has such values meets


def of(module: Operation) -> dict[int, Assumption]:
    """By the `id` of each operation that has one."""
    users: defaultdict[str, set[str]] = defaultdict(set)
    for operation in module.walk():
        for operand in operation.operands:
            users[operand].add(operation.name)
    found = {id(each): _of(each, {user for name in each.results for user in users[name]}) for each in module.walk()}
    return {key: assumption for key, assumption in found.items() if assumption}


def _of(operation: Operation, users: set[str]) -> Assumption | None:
    name = operation.name
    if name in noise.DIVISIONS:  # LLVM takes the divisor for nonzero elsewhere too, as in a `tl.where` around it.
        return Assumption(noise.UNDEFINED[name], "it divides an integer by zero")
    if name in ("tt.gather", "tt.histogram"):  # Such an index may lead anywhere in shared memory.
        return Assumption(noise.UNDEFINED[name], "an index of tl.gather or tl.histogram is out of range")
    if name == "tt.fp_to_fp" and operation.operand_types[0].element.startswith("f8"):
        return Assumption(_not_finite, "it widens a seeded fp8 infinity or NaN", excuses_real_values=False)
    if name in ("tt.reduce", "tt.scan") and any(each.name == "arith.cmpf" for each in operation.walk()):
        return Assumption(_has_nan, "it picks among values of which one is NaN")
    # A few shuffles do not bring each element to each place, nor let each lane come first.
    if name == "tt.atomic_cas" or (name == "tt.atomic_rmw" and (users or _exchanges(operation))):
        return Assumption(_lanes_meet, "its lanes meet at an atomic, and their order matters")
    if noise.may_reorder(operation) and users != {"tt.reduce"}:
        return Assumption(lambda *_: np.array(True), "it lets the compiler reorder a tensor's elements")
    return None


def _exchanges(atomic: Operation) -> bool:
    return atomic.number("atomic_rmw_op") == EXCHANGE


def _lanes_meet(atomic: Operation, addresses: Array, *operands: Array) -> Array:
    """Within a program."""
    mask = operands[1] if atomic.name == "tt.atomic_rmw" and len(operands) > 1 else True
    addresses, on = np.broadcast_arrays(expand(addresses, atomic.result_types[0].shape), mask)
    return np.array([len(np.unique(each[lanes])) < lanes.sum() for each, lanes in zip(addresses, on)])


def _not_finite(cast: Operation, value: Array) -> Array:
    return ~np.isfinite(decode(value, cast.operand_types[0].element))


def _has_nan(operation: Operation, *operands: Array) -> Array:
    typed = zip(operands, (type.element for type in operation.operand_types))
    return np.array([np.isnan(decode(value, element)).any() for value, element in typed if is_float(element)])
