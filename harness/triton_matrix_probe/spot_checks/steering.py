"""Finds what decides a kernel's addresses, masks and branches, how long its loops are, and what it stores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from triton_matrix_probe.compiler import ttir, writes
from triton_matrix_probe.compiler.ttir import Operation

_Picks = dict[str, Callable[[list[str]], list[str]]]

# The operands that steer each operation.
_STEERING: _Picks = {
    "tt.load": lambda operands: operands[:2],
    **dict.fromkeys(("tt.store", "tt.atomic_rmw"), lambda operands: operands[:1] + operands[2:]),
    **dict.fromkeys(("tt.atomic_cas", "scf.if", "scf.condition", "cf.cond_br"), lambda operands: operands[:1]),
    "scf.for": lambda operands: operands[:3],
    **dict.fromkeys(("tt.call", "tt.return", "llvm.intr.assume", "tt.atomic_load", "tt.atomic_store"), list),
}
_BOUNDS: _Picks = {"scf.for": lambda operands: operands[:2], "scf.condition": lambda operands: operands[:1]}
_SHIFTED: _Picks = dict.fromkeys(("arith.shrsi", "arith.shrui"), lambda operands: operands[:1])
_STORED: _Picks = dict.fromkeys(("tt.store", "tt.atomic_rmw", "tt.atomic_store"), lambda operands: operands[1:2])


def steering_reads(module: Operation) -> set[int]:
    """The `id` of each load or atomic whose result steers."""
    steering = _behind(module, _STEERING)
    reads = (each for each in module.walk() if each.name.startswith(("tt.load", "tt.atomic")))
    return {id(each) for each in reads if steering.intersection(each.results)}


def stores_what_it_loads(module: Operation) -> bool:
    """Or something that it computes from that. A kernel that fills a tensor does not."""
    stored = _behind(module, _STORED)
    return any(stored.intersection(each.results) for each in module.walk() if each.name == "tt.load")


def lengths(module: Operation) -> list[int]:
    """The places of the kernel's integer parameters from which the bounds of a loop are computed."""
    entry, bounds = ttir.entry(module), _behind(module, _BOUNDS)
    parameters = enumerate(zip(entry.regions[0][0].arguments, ttir.parameter_types(entry)))
    return [place for place, (name, type) in parameters if name in bounds and type.element in ("i32", "i64")]


def packed(module: Operation) -> list[int]:
    """The places of the kernel's parameters that lead to bits which it shifts down."""
    unpacked = _behind(module, _SHIFTED)
    return [place for place, name in enumerate(ttir.entry(module).regions[0][0].arguments) if name in unpacked]


def _behind(module: Operation, table: _Picks) -> set[str]:
    """The operands that the table picks, and all that they may be computed from."""
    picked: set[str] = set()
    comes_from: defaultdict[str, set[str]] = defaultdict(set)
    for operation in module.walk():
        if operation.name in table:
            picked.update(table[operation.name](operation.operands))
        if operation.name not in ("builtin.module", "tt.func"):
            for origin, target in writes.handed_on(operation):
                comes_from[target].add(origin)
        for blocks in operation.regions:
            for origin, target in writes.jumps(blocks):
                comes_from[target].add(origin)
    return writes.with_origins(picked, comes_from)
