"""Runs the same programs of the compiled kernel on the emulator."""

from __future__ import annotations

from dataclasses import dataclass

from triton_matrix_probe import emulator
from triton_matrix_probe.emulator.errors import TooManySteps
from triton_matrix_probe.emulator.lanes import WARP
from triton_matrix_probe.spot_checks.memory import SparseMemory
from triton_matrix_probe.spot_checks.reasons import TOO_LONG, Unchecked
from triton_matrix_probe.spot_checks.source import Sample

# The source has ended within its budget, so this only stops code that is far longer, or that never ends.
_STEPS_PER_WORK = 20
_LACKING = "the emulator lacks something that it uses"


@dataclass(frozen=True)
class Compiled:
    ptx: str
    warps: int
    shared_bytes: int


class Decoded:
    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        if unchecked := emulator.unchecked_instruction(compiled.ptx):
            raise Unchecked(f"no GPU has checked the emulator's {unchecked}")
        try:
            self._kernel = emulator.decode(compiled.ptx)
        except emulator.CannotEmulate:
            raise Unchecked(_LACKING) from None

    def run(self, sample: Sample) -> SparseMemory:
        """What the programs leave. It raises a `DeviceFault` or `Unchecked`."""
        memory, (x, y, z) = sample.new_memory(), sample.launch.grid
        launch = emulator.Launch(
            grid=(x, y, z),
            block=(self._compiled.warps * WARP, 1, 1),
            parameters=self._kernel.pack(value.tobytes() for value in sample.values),
            shared_bytes=self._compiled.shared_bytes,
            chosen=sample.programs,
            most_steps=_STEPS_PER_WORK * sample.source.budget * sample.budgets,
        )
        try:
            emulator.run(self._kernel, launch, memory)
        except TooManySteps:
            raise Unchecked(TOO_LONG) from None
        except emulator.CannotEmulate:
            raise Unchecked(_LACKING) from None
        return memory
