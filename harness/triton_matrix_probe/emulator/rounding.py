"""Arithmetic that is rounded once, in any of IEEE's four directions, where numpy only rounds to nearest.

A result is carried as the nearest float64 and its error, of which only the sign matters.
"""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from triton_matrix_probe.emulator.lanes import Array, unsigned

DIRECTIONS = ("rn", "rz", "rm", "rp")

_SPLITTER = 2.0**27 + 1
_SAFE_LOW, _SAFE_HIGH = 2.0**-400, 2.0**400  # Products of such numbers, and their errors, stay normal.


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Knuth's sum and its exact error. After an overflow, the error points back."""
    total = a + b
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)
    if not np.isfinite(total).all():
        error = np.where(np.isfinite(total), error, np.where(np.isfinite(a) & np.isfinite(b), -total, 0.0))
    return total, error


def to_odd(nearest: Array, error: Array) -> Array:
    """A float64 that any narrower format rounds just as it would the exact result."""
    inexact_and_even = (error != 0) & (unsigned(nearest) & 1 == 0)
    return np.where(inexact_and_even, np.nextafter(nearest, np.copysign(np.inf, error)), nearest)


def directed(nearest: Array, error: Array, direction: str) -> Array:
    if direction == "rn":
        return nearest
    if direction == "rz":
        overshot, limit = ((nearest > 0) & (error < 0)) | ((nearest < 0) & (error > 0)), 0.0
    elif direction == "rm":
        overshot, limit = error < 0, -np.inf
    else:
        overshot, limit = error > 0, np.inf
    return np.where(overshot, np.nextafter(nearest, nearest.dtype.type(limit)), nearest)


def to_float32(numbers: Array, direction: str) -> Array:
    nearest = numbers.astype(np.float32, copy=False)
    return nearest if direction == "rn" else directed(nearest, numbers - nearest, direction)


def fma32(a: Array, b: Array, c: Array) -> Array:
    """A float64 whose nearest float32 is the exact result's. Only ties and subnormals need the long way."""
    product = np.multiply(a, b, dtype=np.float64)
    total = product + c
    result = total.astype(np.float32)
    tied = ((unsigned(total).astype(np.uint32) << 3) == 0x80000000).any()
    if tied or ((unsigned(result) << 1) - 1).min() < 0x1000000:
        return to_odd(*two_sum(product, c.astype(np.float64)))
    return total


def fma64(a: Array, b: Array, c: Array) -> Array:
    """To nearest, by Boldo and Melquiond's method. Fractions serve for extreme magnitudes."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, total_error = two_sum(c, product)
    rest = to_odd(*two_sum(total_error, product_error))
    result = np.where(rest == 0, total, total + rest)
    finite_factors = np.isfinite(a) & np.isfinite(b)
    finite = finite_factors & np.isfinite(c)
    result = np.where(finite & (a != 0) & (b != 0), result, np.where(finite_factors & ~finite, c, total))
    extreme = finite & (a != 0) & (b != 0) & (_extreme(a) | _extreme(b) | _extreme(c))
    if extreme.any():
        result[extreme] = [_nearest(x * y + z) for x, y, z in _fractions(a[extreme], b[extreme], c[extreme])]
    return result


def error_of(nearest: Array, residual: Callable[..., Fraction], *operands: Array) -> Array:
    """The sign of a float64's error. `residual(nearest, *operands)` has that sign, and is computed in fractions."""
    nearest, *others = np.broadcast_arrays(nearest, *operands)
    given = np.logical_and.reduce([np.isfinite(operand) for operand in others])
    error = np.where(given & np.isinf(nearest), -nearest, 0.0)
    finite = given & np.isfinite(nearest)
    residuals = (residual(*row) for row in _fractions(*(each[finite] for each in (nearest, *others))))
    error[finite] = [(value > 0) - (value < 0) for value in residuals]
    return error


def _halves(number: Array) -> tuple[Array, Array]:
    scaled = number * _SPLITTER
    high = scaled - (scaled - number)
    return high, number - high


def _extreme(numbers: Array) -> Array:
    return (numbers != 0) & ((np.abs(numbers) < _SAFE_LOW) | (np.abs(numbers) > _SAFE_HIGH))


def _fractions(*columns: Array) -> list[tuple[Fraction, ...]]:
    return list(zip(*(map(Fraction, column.tolist()) for column in columns)))


def _nearest(exact: Fraction) -> float:
    try:
        return float(exact)
    except OverflowError:
        return float("inf") if exact > 0 else float("-inf")
