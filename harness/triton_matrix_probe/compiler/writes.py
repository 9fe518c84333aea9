"""Finds which pointer arguments a kernel may store through. The others keep their values on a virtual GPU.

It errs toward "written": a tensor wrongly thought unchanged would fail a test on values that nobody computed.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass

_VALUE = re.compile(r"%[\w$.-]+")
_OPERATION = re.compile(r'\s*(?:(%[^=]*?) = )?"?([a-z_]\w*\.[\w.]+)"?(.*)')
_ARGUMENT = re.compile(r"(%[\w$.-]+): ([^%]*)")
_POINTER_TYPE = re.compile(r"!tt\.(ptr|tensordesc)")
# Their results are data, whatever address it came from.
_READS = re.compile(r"tt\.(experimental_)?(descriptor_)?(load|gather)$")
# They store through their first operand.
_STORES = re.compile(r"tt\.((experimental_)?(descriptor_)?(store|scatter)|atomic_\w+|descriptor_reduce)$")
# They only hand their operands on to their results.
_PASSES_ON = re.compile(
    r"(arith|math|scf|ub)\.|tt\.(addptr|splat|broadcast|expand_dims|reshape|trans|bitcast|advance|join|split|cat"
    r"|unsplat|make_tensor_ptr|make_tensor_descriptor|ptr_to_int|int_to_ptr|reduce|scan|dot|dot_scaled|fp_to_fp"
    r"|clampf|precise_\w+|mulhiui|extern_elementwise|histogram|assert|print)(\.return)?$|llvm\.intr\.assume"
)
# One value stands for all that a jump or a `while` loop hands on.
_JUMPS = "jumps"


@dataclass(frozen=True)
class Writes:
    pointers: tuple[bool, ...] | None = None  # for each pointer argument; None if that could not be worked out
    anywhere: bool = False  # it also stores through addresses that it was given as numbers


def find_writes(ttir: str) -> Writes:
    anywhere = "tt.int_to_ptr" in ttir
    functions = re.findall(r"tt\.func .*", ttir)
    if len(functions) != 1:
        return Writes(None, anywhere)

    comes_from: defaultdict[str, set[str]] = defaultdict(set)
    stored: set[str] = set()
    # For each open region, the values that its yield feeds.
    regions: list[list[list[str]]] = []
    for line in ttir.partition(functions[0])[2].splitlines():
        if line.strip().startswith("}") and not line.rstrip().endswith("{") and regions:
            regions.pop()
        if line.lstrip().startswith("^"):  # a block, with its arguments
            for name in _VALUE.findall(line):
                comes_from[name].add(_JUMPS)
        if not (operation := _OPERATION.match(line)):
            continue
        results, name, operands = _VALUE.findall(operation[1] or ""), operation[2], _values(operation[3])
        if name.startswith("cf.") or name in ("scf.while", "scf.condition"):
            comes_from[_JUMPS].update(operands)
            if name == "scf.while":
                regions.append([[_JUMPS]] * len(operands))
                for value in (*results, *re.findall(r"(%[\w$.-]+) = ", operation[3])):
                    comes_from[value].add(_JUMPS)
            continue
        if name in ("scf.for", "scf.if"):
            carried = re.findall(r"(%[\w$.-]+) = (%[\w$.#-]+)", operation[3].partition("iter_args")[2])
            regions.append(_result_slots(operation[1] or "", carried, comes_from))
            continue
        if line.rstrip().endswith("{"):
            regions.append([])
        if name == "scf.yield" and regions:
            for slot, value in zip(regions[-1], operands):
                for target in slot:
                    comes_from[target].add(value)
        elif _STORES.match(name):
            stored.update(operands[:1])
        elif _PASSES_ON.match(name):
            for result in results:
                comes_from[result].update(operands)
        elif not _READS.match(name):
            stored.update(operands)  # inline assembly, or an operation that is new to us

    pending = list(stored)
    while pending:
        value = pending.pop()
        origins = (comes_from[value] | comes_from[value.partition("#")[0]]) - stored
        stored |= origins
        pending += origins
    arguments = _ARGUMENT.findall(functions[0])
    return Writes(tuple(name in stored for name, kind in arguments if _POINTER_TYPE.match(kind)), anywhere)


def _values(text: str) -> list[str]:
    return re.findall(r"%[\w$.-]+(?:#\d+)?", text)


def _result_slots(results: str, carried: list[tuple[str, str]], comes_from: dict[str, set[str]]) -> list[list[str]]:
    """For each result of a loop or branch, its name, and that of the loop's variable for it."""
    slots: list[list[str]] = []
    for name, count in re.findall(r"(%[\w$.-]+)(?::(\d+))?", results):
        slots += [[f"{name}#{index}"] for index in range(int(count))] if count else [[name]]
    for slot, (variable, initial) in zip(slots, carried):
        slot.append(variable)
        for target in slot:
            comes_from[target].add(initial)
    return slots
