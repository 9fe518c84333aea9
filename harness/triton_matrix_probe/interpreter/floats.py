"""Triton IR's float types, in terms of the emulator's formats."""

from __future__ import annotations

import numpy as np

from triton_matrix_probe.emulator import floats, rounding
from triton_matrix_probe.emulator.lanes import Array

FORMATS = {
    "f16": floats.F16,
    "bf16": floats.BF16,
    "f8E5M2": floats.E5M2,
    "f8E4M3FN": floats.E4M3,
    "f8E5M2FNUZ": floats.E5M2_FNUZ,
    "f8E4M3FNUZ": floats.E4M3_FNUZ,
}


def decode(stored: Array, element: str) -> Array:
    """Numbers that numpy can compute with. This is exact."""
    return floats.decode(stored, FORMATS[element]) if element in FORMATS else stored


def encode(numbers: Array, element: str, toward_zero: bool = False) -> Array:
    """Rounds numbers to a float type, once: to nearest even unless `toward_zero`."""
    direction = "rz" if toward_zero else "rn"
    if element not in FORMATS:
        return rounding.to_float32(numbers, direction) if element == "f32" else numbers.astype(np.float64, copy=False)
    # GPUs saturate casts to fp8, even of infinity. Wider types overflow to infinity.
    codes = floats.encode(numbers, FORMATS[element], direction, saturate=FORMATS[element].bits == 8 and not toward_zero)
    return codes.view(np.float16) if element == "f16" else codes
