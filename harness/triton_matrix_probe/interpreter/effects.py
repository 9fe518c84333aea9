"""Operations that depend on which programs run them: ids, memory accesses, assertions and prints.

Each takes the batch and a mask of the programs in it that are active, and then its operands.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from triton_matrix_probe.compiler.ttir import Operation
from triton_matrix_probe.interpreter.elementwise import Builder, Function, always, scalar
from triton_matrix_probe.interpreter.errors import DeviceAssertion
from triton_matrix_probe.interpreter.floats import decode, encode
from triton_matrix_probe.interpreter.memory import Memory
from triton_matrix_probe.interpreter.values import Array, expand, is_float, pad, storage, unsigned, wrap

# What a load outside its storage gives when a launch is repeated to see whether that matters. It is finite, as stale
# GPU memory mostly is, and as an integer it is small enough to be an index or a loop's bound.
_GARBAGE_FLOAT, _GARBAGE_INTEGER = 5.0, 1

# By the numbers of Triton's RMWOp: the function, and whether it takes integers as unsigned.
_ATOMICS: dict[int, tuple[Function, bool]] = {
    1: (np.bitwise_and, False),
    2: (np.bitwise_or, False),
    3: (np.bitwise_xor, False),
    4: (np.add, False),
    5: (np.add, False),
    6: (np.maximum, False),
    7: (np.minimum, False),
    8: (np.maximum, True),
    9: (np.minimum, True),
}
EXCHANGE = 10


class Watcher(Protocol):
    """Sees each operation but those that end a block, and may change what goes in and what comes out."""

    def before(self, operation: Operation, operands: list[Array]) -> list[Array]: ...

    def after(self, operation: Operation, operands: list[Array], results: Sequence[Array]) -> Sequence[Array]: ...


@dataclass(frozen=True)
class Batch:
    """Programs that execute together, in step."""

    ids: tuple[Array, ...]  # For each axis of the grid.
    grid: tuple[int, ...]
    memory: Memory
    watcher: Watcher | None = None

    @property
    def size(self) -> int:
        return len(self.ids[0])


def enabled(active: Array, axes: int, mask: Array | None) -> Array | None:
    """The lanes that take part in an access, or None if all do."""
    if len(active) > 1:
        mask = pad(active, axes) if mask is None else mask & pad(active, axes)
    return None if mask is None or mask.all() else mask


def loader(element: str) -> Function:
    dtype = storage(element)
    zero, garbage = scalar(0, element), scalar(_GARBAGE_FLOAT if is_float(element) else _GARBAGE_INTEGER, element)

    def load(batch: Batch, active: Array, addresses: Array, mask: Array | None = None, other: Array = zero) -> Array:
        mask = enabled(active, addresses.ndim, mask)
        loaded = batch.memory.load(addresses, mask, dtype, garbage)
        return loaded if mask is None else np.where(mask, loaded, other)

    return load


def store(batch: Batch, active: Array, addresses: Array, values: Array, mask: Array | None = None) -> None:
    batch.memory.store(addresses, enabled(active, addresses.ndim, mask), values)


def atomic(function: Function, as_unsigned: bool, element: str) -> Callable[[Array, Array], Array]:
    """How an atomic turns the old element and its operand into the new element."""
    if is_float(element):
        return lambda old, operand: encode(function(decode(old, element), decode(operand, element)), element)
    if as_unsigned:
        return lambda old, operand: wrap(function(unsigned(old), unsigned(operand)), element)
    return function


def _read_modify_write(operation: Operation) -> Function:
    result, kind = operation.result_types[0], operation.number("atomic_rmw_op")
    change = (lambda _, operand: operand) if kind == EXCHANGE else atomic(*_ATOMICS[kind], result.element)

    def update(batch: Batch, active: Array, addresses: Array, operand: Array, mask: Array | None = None) -> Array:
        addresses = expand(addresses, result.shape, batch.size)
        return batch.memory.update(addresses, enabled(active, addresses.ndim, mask), change, operand)

    return update


def _compare_and_swap(operation: Operation) -> Function:
    def change(old: Array, expected: Array, new: Array) -> Array:
        return np.where(unsigned(old) == unsigned(expected), new, old)

    def update(batch: Batch, active: Array, addresses: Array, *operands: Array) -> Array:
        addresses = expand(addresses, operation.result_types[0].shape, batch.size)
        return batch.memory.update(addresses, enabled(active, addresses.ndim, None), change, *operands)

    return update


def _program_id(operation: Operation) -> Function:
    axis = operation.number("axis")
    return lambda batch, _: batch.ids[axis]


def _program_count(operation: Operation) -> Function:
    axis = operation.number("axis")
    return lambda batch, _: np.array([batch.grid[axis]], np.int32)


def _assert(operation: Operation, _: Batch, active: Array, condition: Array) -> None:
    if (pad(active, condition.ndim) & ~condition.astype(bool)).any():
        raise DeviceAssertion(f"device-side assert triggered: {unescape(operation.text('message'))}")


def _print(operation: Operation, batch: Batch, active: Array, *values: Array) -> None:
    prefix = unescape(operation.text("prefix"))
    shown = [
        expand(decode(value, type.element), type.shape, batch.size)
        for value, type in zip(values, operation.operand_types)
    ]
    for program in np.flatnonzero(expand(active, (), batch.size)):
        print(f"pid {tuple(int(ids[program]) for ids in batch.ids)}{prefix}", *(value[program] for value in shown))


def unescape(text: str) -> str:
    escaped = re.sub(rb"\\([0-9A-F]{2})", lambda found: bytes.fromhex(found[1].decode()), text.encode())
    return escaped.decode(errors="replace")


# The threads of a program are not modelled, and each launch ends before the next begins.
_IGNORED = (
    "gpu.barrier",
    "ttg.barrier",
    "ttg.local_barrier",
    "llvm.intr.assume",
    "tt.grid_dependency_wait",
    "tt.grid_dependency_launch_dependents",
)

BUILDERS: dict[str, Builder] = {
    **dict.fromkeys(("tt.load", "tt.atomic_load"), lambda operation: loader(operation.result_types[0].element)),
    **dict.fromkeys(("tt.store", "tt.atomic_store"), always(store)),
    **dict.fromkeys(_IGNORED, always(lambda *_: None)),
    "tt.atomic_rmw": _read_modify_write,
    "tt.atomic_cas": _compare_and_swap,
    "tt.get_program_id": _program_id,
    "tt.get_num_programs": _program_count,
    "tt.assert": lambda operation: functools.partial(_assert, operation),
    "tt.print": lambda operation: functools.partial(_print, operation),
}
