"""Runs a launch's source as another correct compiler might: with other roundings, orders and undefined values."""

from __future__ import annotations

import enum
import math
import time
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from triton_matrix_probe import interpreter
from triton_matrix_probe.compiler import sources
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.compiler.ttir import Operation
from triton_matrix_probe.interpreter.memory import Memory
from triton_matrix_probe.interpreter.values import Array
from triton_matrix_probe.spot_checks.noise import Noise, UnorderedMemory

_RUNS = 4
_FEWEST_BATCHES = 16


class End(enum.Enum):
    """Of one run."""

    FINISHED = enum.auto()
    STRAYED = enum.auto()  # It finished, after a load near a tensor.
    FAULTED = enum.auto()
    GAVE_UP = enum.auto()


def runs(
    kernel: PendingKernel, arguments: Sequence[Any], grid: tuple[int, ...], deadline: float
) -> Generator[End, None, None]:
    """Pauses after each run, and then undoes its stores."""
    source = interpreter.kernel_for(kernel.src, kernel.target, kernel.options)
    named = sources.ir_arguments(kernel.src, sources.named_arguments(kernel.src, arguments))
    programs = math.prod(grid)
    size = min(source.batch_size, math.ceil(programs / _FEWEST_BATCHES))
    for run in range(_RUNS):
        noise, (memory, values) = _TimedNoise(run, deadline), source.bind(named)
        unordered = _UnorderedTensors(memory.regions, noise)
        # Every other run reverses the one before, so that each of two programs gets to go first.
        order = np.random.default_rng(run // 2).permutation(programs)[:: -1 if run % 2 else 1].tolist()
        try:
            for first in range(0, programs, size):
                source.run_programs(grid, order[first : first + size], unordered, values, noise)
        except interpreter.DeviceFault:
            yield End.FAULTED
        except interpreter.CannotInterpret:
            yield End.GAVE_UP
        else:
            yield End.STRAYED if memory.regions.stray_load else End.FINISHED
        finally:
            memory.regions.roll_back()


class _TimedNoise(Noise):
    """Noise may keep a loop from ever ending."""

    def __init__(self, run: int, deadline: float) -> None:
        super().__init__(0, run)
        self._deadline = deadline

    def before(self, operation: Operation, operands: list[Array]) -> list[Array]:
        if time.monotonic() > self._deadline:
            raise interpreter.CannotInterpret("it takes too long")
        return super().before(operation, operands)


class _UnorderedTensors(UnorderedMemory):
    """Real tensors do not know which of their bytes are undefined."""

    def __init__(self, regions: Any, noise: Noise) -> None:
        super().__init__(regions, noise)

    load = Memory.load
