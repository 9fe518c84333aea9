"""Floats narrower than 32 bits: from their codes to float32, and back with a GPU's rounding and saturation."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from triton_matrix_probe.emulator.lanes import Array, unsigned


@dataclass(frozen=True)
class Format:
    bits: int
    mantissa: int
    bias: int
    largest: int  # The code of the largest finite value.
    nan: int  # The code that a NaN becomes. In a format that has none, it is `largest`.
    has_infinity: bool = False

    @property
    def sign(self) -> int:
        return 1 << (self.bits - 1)


F16 = Format(16, 10, 15, largest=0x7BFF, nan=0x7FFF, has_infinity=True)
BF16 = Format(16, 7, 127, largest=0x7F7F, nan=0x7FFF, has_infinity=True)
E5M2 = Format(8, 2, 15, largest=0x7B, nan=0x7F, has_infinity=True)
E4M3 = Format(8, 3, 7, largest=0x7E, nan=0x7F)
E5M2_FNUZ = Format(8, 2, 16, largest=0x7F, nan=0x80)
E4M3_FNUZ = Format(8, 3, 8, largest=0x7F, nan=0x80)
E3M2 = Format(6, 2, 3, largest=0x1F, nan=0x1F)
E2M3 = Format(6, 3, 1, largest=0x1F, nan=0x1F)
E2M1 = Format(4, 1, 1, largest=0x7, nan=0x7)

BY_PTX_NAME = {"f16": F16, "bf16": BF16, "e5m2": E5M2, "e4m3": E4M3, "e3m2": E3M2, "e2m3": E2M3, "e2m1": E2M1}


def decode(codes: Array, format: Format) -> Array:
    """This is exact."""
    if format is BF16:
        return np.left_shift(codes, 16, dtype=np.uint32).view(np.float32)
    return _numbers(format).take(unsigned(codes), mode="wrap")  # which is also the quickest


def encode(numbers: Array, format: Format, rounding: str = "rn", saturate: bool = False) -> Array:
    """Rounds once: to nearest even (`rn`), toward zero (`rz`), down (`rm`) or up (`rp`)."""
    if rounding == "rn" and not saturate and format is F16:
        codes = numbers.astype(np.float16).view(np.uint16)
    elif rounding == "rn" and not saturate and format is BF16 and numbers.dtype == np.float32:
        bits = numbers.view(np.uint32)
        codes = ((bits + ((bits >> 16) & 1) + 0x7FFF) >> 16).astype(np.uint16)
    else:
        codes = _round(numbers.astype(np.float64), format, rounding, saturate)
    nan = np.isnan(numbers)
    return np.where(nan, codes.dtype.type(format.nan), codes) if nan.any() else codes


@functools.cache
def _numbers(format: Format) -> Array:
    """The number that each code stands for."""
    magnitudes = np.arange(format.sign)
    exponents = np.maximum(magnitudes >> format.mantissa, 1)
    significands = magnitudes - ((exponents - 1) << format.mantissa)
    positive = np.ldexp(significands.astype(np.float32), exponents - format.bias - format.mantissa)
    positive[format.largest + 1 :] = np.nan
    if format.has_infinity:
        positive[format.largest + 1] = np.inf
    numbers = np.concatenate([positive, -positive])
    if format.nan != format.largest:
        numbers[format.nan] = np.nan
    return numbers


def _round(numbers: Array, format: Format, rounding: str, saturate: bool) -> Array:
    magnitudes, negative = np.abs(numbers), np.signbit(numbers)
    lowest = 1 - format.bias
    exponents = np.frexp(np.maximum(magnitudes, 2.0**lowest))[1] - 1
    significands = np.ldexp(magnitudes, format.mantissa - exponents)
    if rounding == "rn":
        outward, significands = True, np.rint(significands)
    else:
        outward = {"rz": False, "rm": negative, "rp": ~negative}[rounding]
        significands = np.where(outward, np.ceil(significands), np.floor(significands))
    # A significand that rounds up to the next power of two carries into the exponent by itself.
    codes = ((exponents - lowest) << format.mantissa) + significands
    may_be_infinite = (outward | np.isinf(numbers)) & (format.has_infinity and not saturate)
    codes = np.fmin(codes, format.largest + may_be_infinite)
    if format.nan == format.sign:  # FNUZ has no negative zero.
        negative &= codes != 0
    return np.where(negative, codes + format.sign, codes).astype(np.uint16 if format.bits > 8 else np.uint8)
