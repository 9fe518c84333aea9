"""Executes PTX on the CPU, with numpy. It knows nothing of Triton, torch or pytest.

`decode` a kernel once. Then `run` it for each `Launch`, on any `GlobalMemory`, or on `Regions` of the host's.
"""

from triton_matrix_probe.emulator.code import Kernel
from triton_matrix_probe.emulator.decoding import decode, unchecked_instruction
from triton_matrix_probe.emulator.errors import CannotEmulate, Disagreement, OutOfBounds
from triton_matrix_probe.emulator.global_memory import GlobalMemory, Region, Regions
from triton_matrix_probe.emulator.launches import Launch
from triton_matrix_probe.emulator.running import run, run_on_regions
from triton_matrix_probe.emulator.tensor_maps import TensorMap

__all__ = [
    "CannotEmulate",
    "Disagreement",
    "GlobalMemory",
    "Kernel",
    "Launch",
    "OutOfBounds",
    "Region",
    "Regions",
    "TensorMap",
    "decode",
    "run",
    "run_on_regions",
    "unchecked_instruction",
]
