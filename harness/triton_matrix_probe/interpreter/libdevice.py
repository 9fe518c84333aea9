"""NVIDIA's libdevice and AMD's ocml, by the symbols that the IR calls."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from triton_matrix_probe.interpreter.errors import CannotInterpret
from triton_matrix_probe.interpreter.values import Array, unsigned

_SYMBOL = re.compile(r"__(?:nv|ocml|ockl|triton_hip)_(?:fast_)?(\w+?)(?:_[fu](?:16|32|64))?")
_ROUNDED = re.compile(r"(\w+)_r([nzdu])")
_TO_INTEGER = re.compile(r"(?:float|double)2(u?)(int|ll)")
_TO_FLOAT = re.compile(r"(u?)(?:int|ll|double)2(float|double)")
_BESSEL = ("j0", "j1", "y0", "y1")
_ROUNDINGS = {"n": np.rint, "z": np.trunc, "d": np.floor, "u": np.ceil}


def find(symbol: str) -> Callable[..., Any]:
    """The function of arrays. The caller rounds or wraps what it returns to the result's type."""
    name = _name(symbol)
    rounded = _ROUNDED.fullmatch(name)
    # A final letter tells the precisions apart: expf, isnand, clzll.
    function = _rounded(*rounded.groups()) if rounded else FUNCTIONS.get(name) or FUNCTIONS.get(_stem(name))
    if function is None:
        raise CannotInterpret(f"the library function {symbol} is not supported")
    return function


def is_rough(symbol: str) -> bool:
    """Whether it has only about float32's precision in float64, as torch's Bessel functions do."""
    return _name(symbol) in _BESSEL


def _name(symbol: str) -> str:
    known = _SYMBOL.fullmatch(symbol)
    return known[1] if known else ""


def _stem(name: str) -> str:
    return re.sub(r"(f|d|ll)$", "", name)


def _rounded(name: str, mode: str) -> Callable[..., Any] | None:
    """A function whose name states its rounding. Only conversions to integers have all four."""
    if found := _TO_INTEGER.fullmatch(name):
        dtype = ("u" if found[1] else "i") + ("4" if found[2] == "int" else "8")
        return lambda value: to_integers(_ROUNDINGS[mode](value), dtype)
    if mode != "n":
        return None
    if found := _TO_FLOAT.fullmatch(name):
        return unsigned if found[1] else np.asarray
    return FUNCTIONS.get(_stem(name)) or _ARITHMETIC.get(name[1:])


def saturate(numbers: Array, dtype: str) -> Array:
    """Floats to integers as GPUs do it: toward zero, clamped to the type's range, and NaN to 0."""
    limits = np.iinfo(dtype)
    too_large, too_small = numbers >= float(limits.max + 1), numbers <= float(limits.min)
    integers = np.where(too_large | too_small | np.isnan(numbers), 0, numbers).astype(dtype)
    integers[too_large], integers[too_small] = limits.max, limits.min
    return integers


def to_integers(numbers: Array, dtype: str) -> Array:
    """Where either side has 64 bits, NVIDIA turns a NaN into the top bit alone."""
    integers = saturate(numbers, dtype)
    if 8 in (numbers.itemsize, integers.itemsize):
        unsigned(integers)[np.isnan(numbers)] = 1 << 8 * integers.itemsize - 1
    return integers


def high_product(left: Array, right: Array) -> Array:
    """The upper half of the double-width product."""
    wide = object if left.itemsize == 8 else f"{left.dtype.kind}8"
    return ((left.astype(wide) * right.astype(wide)) >> (8 * left.itemsize)).astype(left.dtype)


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """For formulas of several steps, which should round only once."""
    return lambda *values: function(*(value.astype(np.float64) for value in values)).astype(values[0].dtype)


def _as_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    # Copies, since torch takes neither read-only arrays nor negative strides.
    return lambda *values: function(*(torch.from_numpy(value.copy()) for value in values)).numpy()


def _torch_in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    return _in_float64(_as_torch(function))


def _from_python(function: Callable[..., Any], dtype: Any) -> Callable[..., Any]:
    return lambda *values: np.frompyfunc(function, len(values), 1)(*values).astype(dtype)


def _round_half_away(value: Array) -> Array:
    whole = np.trunc(value)
    return np.where(np.abs(value - whole) >= 0.5, whole + np.sign(value), whole)


def _remainder(dividend: Array, divisor: Array) -> Array:
    defined = np.isfinite(dividend) & (divisor != 0)
    exact = _from_python(math.remainder, np.float64)(np.where(defined, dividend, 0), np.where(defined, divisor, 1))
    return np.where(defined, exact, np.nan)


def _gamma(value: Array) -> Array:
    negative = np.signbit(value) & ((np.floor(value) % 2 == 1) | (value == 0))
    gamma = np.exp(FUNCTIONS["lgamma"](value)) * np.where(negative, -1, 1)
    return np.where((value < 0) & (value == np.floor(value)), np.nan, gamma)


def _exponent(value: Array) -> Array:
    finite = np.where(value == 0, -np.inf, np.frexp(value)[1] - 1)
    return np.where(np.isfinite(value), finite, np.abs(value))


def _sine_of_half_turns(turns: Array) -> Array:
    return np.where(turns % 1 == 0, 0.0, np.sin(np.pi * np.fmod(turns, 2)))


def _norm(*values: Array) -> Array:
    return functools.reduce(np.hypot, values)


def _bits(value: Array) -> Array:
    """A last axis of bits, the lowest first."""
    return np.unpackbits(np.ascontiguousarray(value)[..., None].view(np.uint8), axis=-1, bitorder="little")


def _reverse_bits(value: Array) -> Array:
    reversed_bytes = np.packbits(_bits(value)[..., ::-1], axis=-1, bitorder="little")
    return np.ascontiguousarray(reversed_bytes).view(value.dtype)[..., 0]


def _permute_bytes(low: Array, high: Array, selector: Array) -> Array:
    source = _join_words(high, low)
    result = 0
    for place in range(4):
        chosen = (selector >> (4 * place)) & 7
        byte = (source >> (8 * chosen)) & 0xFF
        result = result | (byte << (8 * place))
    return result


def _join_words(high: Array, low: Array) -> Array:
    return high.astype(np.int64) << 32 | unsigned(low)


def _on_unsigned(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*map(unsigned, values))


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": _in_float64(lambda value: 1 / np.sqrt(value)),
}
_SIGNED_OR_UNSIGNED: dict[str, Callable[..., Any]] = {
    "mulhi": high_product,
    "mul64hi": high_product,
    "mul24": lambda left, right: (left << 8 >> 8) * (right << 8 >> 8),
    "hadd": lambda left, right: (left.astype(np.int64) + right) >> 1,
    "rhadd": lambda left, right: (left.astype(np.int64) + right + 1) >> 1,
    "sad": lambda left, right, addend: np.abs(left.astype(np.int64) - right) + addend,
}
_FROM_NUMPY = "abs cbrt ceil copysign fabs floor fmod isfinite isinf isnan ldexp nextafter rint signbit sqrt trunc"
# On a GPU, torch calls libdevice too, and a test may expect the same bits from both. So these are torch's here.
_FROM_TORCH = """acos acosh asin asinh atan atan2 atanh cos cosh erf erfc erfinv exp exp2 expm1 hypot lgamma log log10
    log1p log2 rsqrt sin sinh tan tanh"""

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _FROM_NUMPY.split()},
    **{name: _as_torch(getattr(torch, name)) for name in _FROM_TORCH.split()},
    **{name: _torch_in_float64(getattr(torch.special, name)) for name in ("erfcx", "i0", "i1")},
    **{name: _torch_in_float64(getattr(torch.special, f"bessel_{name}")) for name in _BESSEL},
    **_SIGNED_OR_UNSIGNED,
    **{f"u{name}": _on_unsigned(function) for name, function in _SIGNED_OR_UNSIGNED.items()},
    **dict.fromkeys(("pow", "powi", "pown"), _in_float64(np.power)),
    **dict.fromkeys(("iabs", "llabs"), np.abs),
    **dict.fromkeys(("popc", "popcount"), lambda value: _bits(value).sum(-1)),
    **dict.fromkeys(("norm3d", "norm4d"), _in_float64(_norm)),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), _in_float64(lambda *values: 1 / _norm(*values))),
    **dict.fromkeys(("float_as_int", "float_as_uint", "double_as_longlong"), unsigned),
    **dict.fromkeys(
        ("int_as_float", "uint_as_float", "longlong_as_double"), lambda bits: bits.view(f"f{bits.itemsize}")
    ),
    "brev": _reverse_bits,
    "byte_perm": _permute_bytes,
    "clz": lambda value: np.where(value == 0, 8 * value.itemsize, _bits(value)[..., ::-1].argmax(-1)),
    "cospi": _in_float64(lambda turns: _sine_of_half_turns(0.5 - np.fmod(np.abs(turns), 2))),
    "cyl_bessel_i0": _torch_in_float64(torch.special.i0),
    "cyl_bessel_i1": _torch_in_float64(torch.special.i1),
    "double2hiint": lambda value: value.view(np.int64) >> 32,
    "double2loint": unsigned,
    "erfcinv": _torch_in_float64(lambda value: -torch.special.ndtri(value / 2) / math.sqrt(2)),
    "exp10": _in_float64(lambda value: 10.0**value),
    "fdim": lambda left, right: np.where(left <= right, 0, left - right),
    "fdivide": np.divide,
    "ffs": lambda value: np.where(value == 0, 0, _bits(value).argmax(-1) + 1),
    "finite": np.isfinite,
    "fma": _in_float64(lambda left, right, addend: left * right + addend),
    "hiloint2double": lambda high, low: _join_words(high, low).view(np.float64),
    "ilogb": lambda value: saturate(np.where(np.isnan(value), -np.inf, _exponent(value)), "i4"),
    "llrint": lambda value: to_integers(np.rint(value), "i8"),
    "llround": lambda value: to_integers(_round_half_away(value), "i8"),
    "logb": _exponent,
    "nearbyint": np.rint,
    "normcdf": _torch_in_float64(lambda value: torch.erfc(-value / math.sqrt(2)) / 2),
    "normcdfinv": _torch_in_float64(torch.special.ndtri),
    "rcbrt": _in_float64(lambda value: 1 / np.cbrt(value)),
    "remainder": _remainder,
    "round": _round_half_away,
    "saturate": lambda value: np.fmin(np.fmax(value, 0), 1),
    "scalbn": np.ldexp,
    "sinpi": _in_float64(_sine_of_half_turns),
    "tgamma": _in_float64(_gamma),
}
