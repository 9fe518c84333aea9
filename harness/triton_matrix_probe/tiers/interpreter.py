"""The interpreter tier: each launch's Triton IR is executed on the CPU, and nothing is compiled for a GPU."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from triton_matrix_probe import attempt, fake_cuda, interpreter
from triton_matrix_probe.attempt.trace import Use
from triton_matrix_probe.compiler import errors, sources
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.messages import StandIns
from triton_matrix_probe.fake_cuda import driver
from triton_matrix_probe.tiers import autotune
from triton_matrix_probe.tiers.on_cpu import CpuExecutor


class Executor(CpuExecutor):
    tuning = autotune.Tuning.FIRST_THAT_FITS

    def stand_ins(self) -> StandIns:
        return replace(super().stand_ins(), kernel_folders=list(interpreter.__path__))

    def launch(self, kernel: PendingKernel, grid: Sequence[Any], stream: Any, arguments: Sequence[Any]) -> None:
        trace = attempt.current().trace
        tensors = list(sources.tensors_among(arguments))
        if trace.trying is not None:
            grid = (0, 0, 0)  # a config's trial needs only the front end, whose `static_assert` may rule it out
        else:
            trace.launches += 1
            trace.note(Use(kernel))
            if refusal := driver.check_launch(grid, tensors):
                raise errors.exception_for(refusal)
            grid = tuple(map(operator.index, grid))
        named = sources.named_arguments(kernel.src, arguments)
        with fake_cuda.real_values([tensor for _, tensor in tensors]):
            interpreter.execute(kernel.src, kernel.target, kernel.options, grid, named)
