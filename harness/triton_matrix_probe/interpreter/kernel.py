"""A kernel that is ready to execute, and its run over a grid."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from triton_matrix_probe.compiler import ttir
from triton_matrix_probe.interpreter import control, windows
from triton_matrix_probe.interpreter.effects import Batch, Watcher
from triton_matrix_probe.interpreter.elementwise import scalar
from triton_matrix_probe.interpreter.errors import CannotInterpret, DeviceFault
from triton_matrix_probe.interpreter.memory import Memory, TensorMemory
from triton_matrix_probe.interpreter.values import Array

# A batch's largest tensor holds about this many elements: enough to hide numpy's overhead, and still in cache.
_BATCH_ELEMENTS = 1 << 16


class Kernel:
    def __init__(self, text: str) -> None:
        self.text = text
        self.module = module = ttir.parse(text)
        functions = ttir.functions(module)
        entry = ttir.entry(module)
        self.functions = {function.text("sym_name"): control.prepare(function.regions[0]) for function in functions}
        self.entry = self.functions[entry.text("sym_name")]
        self.has_dot = any(each.name == "tt.dot" for each in module.walk())
        self.parameters = ttir.parameter_types(entry)
        operations = list(module.walk())
        self.real_addresses = any(map(_exposes_addresses, operations))
        largest = max((math.prod(type.shape) for each in operations for type in each.result_types), default=1)
        # In step with others, a program that has taken a lock would wait for those that want it.
        self.waits = any(map(control.polls, operations))
        self.batch_size = 1 if self.waits else max(_BATCH_ELEMENTS // largest, 1)

    def bind(self, arguments: Sequence[tuple[str, Any]]) -> tuple[TensorMemory, list[Array]]:
        """Takes the names and values of the arguments that are not constants."""
        memory = TensorMemory(self.real_addresses)
        if len(arguments) != len(self.parameters):
            raise CannotInterpret(f"{len(arguments)} arguments became {len(self.parameters)} in the IR")
        return memory, [_argument(memory, *argument, type) for argument, type in zip(arguments, self.parameters)]

    def run(self, grid: tuple[int, ...], arguments: Sequence[tuple[str, Any]]) -> None:
        memory, values = self.bind(arguments)
        try:
            self._run_grid(grid, memory, values)
            if not memory.regions.stray_load:
                return
            # GPUs let a load run a little past a tensor. That is harmless if what it finds there does not matter.
            written = memory.regions.roll_back()
            memory.regions.strays_find_garbage = True
            self._run_grid(grid, memory, values)
            if memory.regions.holds(written):
                return
        except DeviceFault:
            if not memory.regions.strays_find_garbage:
                raise
        raise CannotInterpret(f"the result depends on undefined memory: {memory.regions.stray_load}")

    def run_programs(
        self, grid: tuple[int, ...], programs: Sequence[int], memory: Memory, values: list[Array], watcher: Watcher
    ) -> None:
        """Only these, in step. They are numbered with x fastest."""
        self._run([Batch(_ids(np.array(programs), grid), grid, memory, watcher)], memory, values)

    def _run_grid(self, grid: tuple[int, ...], memory: Memory, values: list[Array]) -> None:
        self._run(self._batches(grid, memory), memory, values)

    def _run(self, batches: Iterable[Batch], memory: Memory, values: list[Array]) -> None:
        frames = (control.Frame(batch, self.functions, {}) for batch in batches)
        try:
            _take_turns((self.entry(frame, control.EVERY_PROGRAM, values) for frame in frames), memory)
        except control.OperationFailed as failure:
            cause, line = failure.__cause__, ttir.source_line(self.text, failure.operation.location)
            if isinstance(cause, (CannotInterpret, DeviceFault)):
                raise type(cause)(f"{cause}, at {line}") from None
            raise CannotInterpret(f"{failure.operation.name} at {line} could not be interpreted: {cause!r}") from cause

    def _batches(self, grid: tuple[int, ...], memory: Memory) -> Iterator[Batch]:
        programs = math.prod(grid)
        for first in range(0, programs, self.batch_size):
            yield Batch(_ids(np.arange(first, min(first + self.batch_size, programs)), grid), grid, memory)


def _ids(programs: Array, grid: tuple[int, ...]) -> tuple[Array, ...]:
    return tuple(axis.astype(np.int32) for axis in np.unravel_index(programs, grid, order="F"))


def _take_turns(batches: Iterator[control.Running], memory: Memory) -> None:
    """Runs each batch until it ends or waits, and then those that wait in turn.

    Resuming a batch gives None once it has ended, and otherwise whether it is stuck.
    """
    waiting = [batch for batch in batches if next(batch, None) is not None]
    while waiting:
        changes = memory.changes
        states = [next(batch, None) for batch in waiting]
        if all(state is True for state in states) and memory.changes == changes:
            raise CannotInterpret("a loop waits for something that no program does")
        waiting = [batch for batch, state in zip(waiting, states) if state is not None]


def _exposes_addresses(operation: ttir.Operation) -> bool:
    if operation.name == "tt.load":
        return operation.result_types[0].element == "ptr"
    if operation.name == "tt.store":
        return operation.operand_types[1].element == "ptr"
    return operation.name in ("tt.int_to_ptr", "tt.ptr_to_int")


def _argument(memory: TensorMemory, name: str, value: Any, type: ttir.Type) -> Array:
    if type.element != "ptr":
        return scalar(value, type.element)
    tensor = value
    while not hasattr(tensor, "untyped_storage"):
        if not hasattr(tensor, "base"):
            raise CannotInterpret(f"the memory behind {name} is not a tensor's")
        tensor = tensor.base  # A descriptor, or the wrapper from `triton.reinterpret`.
    address = scalar(memory.admit(tensor, name), "ptr")
    if not type.is_block_pointer:
        return address
    if getattr(value, "round_f32_to_tf32", False):
        raise CannotInterpret(f"{name} rounds to tf32, which is a matter of the GPU")
    fields = [scalar(number, "i64") for number in (*value.shape, *value.strides)]
    return windows.descriptor(address, getattr(value, "padding", "") == "nan", *fields)
