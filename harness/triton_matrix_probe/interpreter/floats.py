"""Floats narrower than 32 bits: from their codes to float32, and back with a GPU's rounding and saturation."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from triton_matrix_probe.interpreter.values import Array


@dataclass(frozen=True)
class Format:
    bits: int
    mantissa: int
    bias: int
    largest: int  # The code of the largest finite value.
    nan: int
    has_infinity: bool = False

    @property
    def sign(self) -> int:
        return 1 << (self.bits - 1)


FORMATS = {
    "f16": Format(16, 10, 15, largest=0x7BFF, nan=0x7FFF, has_infinity=True),
    "bf16": Format(16, 7, 127, largest=0x7F7F, nan=0x7FFF, has_infinity=True),
    "f8E5M2": Format(8, 2, 15, largest=0x7B, nan=0x7F, has_infinity=True),
    "f8E4M3FN": Format(8, 3, 7, largest=0x7E, nan=0x7F),
    "f8E5M2FNUZ": Format(8, 2, 16, largest=0x7F, nan=0x80),
    "f8E4M3FNUZ": Format(8, 3, 8, largest=0x7F, nan=0x80),
}


def decode(stored: Array, element: str) -> Array:
    """Numbers that numpy can compute with. This is exact."""
    if element not in FORMATS:
        return stored
    if element == "bf16":
        return np.left_shift(stored, 16, dtype=np.uint32).view(np.float32)
    return _numbers(element).take(stored.view(f"u{stored.itemsize}"))


def encode(numbers: Array, element: str, toward_zero: bool = False) -> Array:
    """Rounds numbers to a float type, once: to nearest even unless `toward_zero`."""
    if element == "bf16" and numbers.dtype == np.float32 and not toward_zero:
        return _round_to_bfloat16(numbers)
    numpy_rounds_it = element not in FORMATS or (element == "f16" and not toward_zero)
    if not numpy_rounds_it:
        codes = _round(numbers.astype(np.float64), FORMATS[element], toward_zero)
        return codes.view(np.float16) if element == "f16" else codes
    rounded = numbers.astype(f"float{element[1:]}", copy=False)
    if toward_zero:
        return np.where(np.abs(rounded) > np.abs(numbers), np.nextafter(rounded, np.zeros_like(rounded)), rounded)
    return rounded


@functools.cache
def _numbers(element: str) -> Array:
    """The number that each code stands for."""
    format = FORMATS[element]
    magnitudes = np.arange(format.sign)
    exponents = np.maximum(magnitudes >> format.mantissa, 1)
    significands = magnitudes - ((exponents - 1) << format.mantissa)
    positive = np.ldexp(significands.astype(np.float32), exponents - format.bias - format.mantissa)
    positive[format.largest + 1 :] = np.nan
    if format.has_infinity:
        positive[format.largest + 1] = np.inf
    numbers = np.concatenate([positive, -positive])
    numbers[format.nan] = np.nan
    return numbers


def _round_to_bfloat16(numbers: Array) -> Array:
    """What `_round` gives, several times faster for the commonest cast of all."""
    bits = numbers.view(np.uint32)
    codes = ((bits + ((bits >> 16) & 1) + 0x7FFF) >> 16).astype(np.uint16)
    codes[np.isnan(numbers)] = FORMATS["bf16"].nan
    return codes


def _round(numbers: Array, format: Format, toward_zero: bool) -> Array:
    magnitudes = np.abs(numbers)
    lowest = 1 - format.bias
    exponents = np.frexp(np.maximum(magnitudes, 2.0**lowest))[1] - 1
    significands = (np.floor if toward_zero else np.rint)(np.ldexp(magnitudes, format.mantissa - exponents))
    # A significand that rounds up to the next power of two carries into the exponent by itself.
    codes = ((exponents - lowest) << format.mantissa) + significands
    infinity = format.largest + 1
    if toward_zero:
        ceiling = np.where(np.isinf(numbers) & format.has_infinity, infinity, format.largest)
    else:
        # GPUs saturate casts to fp8, even of infinity. Wider types overflow to infinity.
        ceiling = format.largest if format.bits == 8 else infinity
    codes = np.fmin(codes, ceiling)
    negative = np.signbit(numbers)
    if format.nan == format.sign:  # FNUZ has no negative zero.
        negative &= codes != 0
    codes = np.where(negative, codes + format.sign, codes)
    return np.where(np.isnan(numbers), format.nan, codes).astype(f"uint{format.bits}")
