"""Between the bits of PTX's float types and numbers that numpy can compute with."""

from __future__ import annotations

import numpy as np

from triton_matrix_probe.emulator import floats, rounding
from triton_matrix_probe.emulator.lanes import Array, join, split, uniform

_NAN = uniform(0x7FFFFFFF, np.float32)  # The only one that a GPU's float32 arithmetic gives.
_SMALLEST_NORMAL = {"f16": 2.0**-14, "bf16": 2.0**-126, "f32": 2.0**-126, "f64": 2.0**-1022}


def to_numbers(values: Array, type: str) -> Array:
    """A packed pair gets a last axis of two."""
    if type in ("f32", "f64"):
        return values
    if type == "f32x2":
        return split(values, np.float32)
    if type == "e2m1x2":
        values = np.stack([values & 15, values >> 4], axis=-1)
    elif type.endswith("x2"):
        values = split(values, f"u{values.itemsize // 2}")
    element = type.removesuffix("x2")
    if element == "ue8m0":
        return np.where(values == 255, np.float32("nan"), np.ldexp(np.float32(1), values.astype(np.int32) - 127))
    if element == "ue4m3":
        return floats.decode(values & 127, floats.E4M3)
    return floats.decode(values, floats.BY_PTX_NAME[element])


def from_numbers(numbers: Array, type: str, direction: str = "rn", saturate: bool = False) -> Array:
    if type == "f64":
        return numbers.astype(np.float64, copy=False)
    if type == "f32":
        numbers = rounding.to_float32(numbers, direction)
        return np.where(np.isnan(numbers), _NAN, numbers) if has_nan(numbers) else numbers
    if type == "f32x2":
        return join(from_numbers(numbers, "f32", direction))
    codes = floats.encode(numbers, floats.BY_PTX_NAME[type.removesuffix("x2")], direction, saturate)
    if type == "e2m1x2":
        return codes[..., 0] | (codes[..., 1] << 4)
    return join(codes) if type.endswith("x2") else codes


def has_nan(numbers: Array) -> bool:
    return bool(np.count_nonzero(numbers != numbers))


def flushed(numbers: Array, type: str) -> Array:
    """Subnormals become zeros of the same sign."""
    small = np.abs(numbers) < _SMALLEST_NORMAL[type.removesuffix("x2")]
    return np.where(small, numbers * 0, numbers) if np.count_nonzero(small) else numbers


def flushed_result(exact: Array, type: str, direction: str) -> Array:
    """A result is flushed if it would be below the normal range when rounded with no limit on the exponent."""
    smallest = _SMALLEST_NORMAL[type.removesuffix("x2")]
    if not np.count_nonzero(np.abs(exact) < smallest):
        return exact
    doubled = to_numbers(from_numbers(exact * 2, type, direction), type)
    return np.where(np.abs(doubled) < 2 * smallest, exact * 0, exact)


def clamped(numbers: Array) -> Array:
    """What `.sat` does: to [0, 1], and a NaN to 0."""
    return np.where(numbers > 0, np.minimum(numbers, 1), np.zeros_like(numbers))


def rectified(numbers: Array) -> Array:
    """What `.relu` does."""
    return np.where(numbers <= 0, np.zeros_like(numbers), numbers)
