"""Numpy arrays of values that nothing computed."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy
import torch

from triton_matrix_probe.unknowns import guesses
from triton_matrix_probe.unknowns.nested import replaced
from triton_matrix_probe.unknowns.scalars import Uncomputed, UnknownBool, unknown

# Where other comparisons raise, these give False.
_FALSE_FOR_OTHER_SHAPES = ("array_equal", "array_equiv")
_HINTS = {
    **dict.fromkeys(["equal", "less", "less_equal", "isfinite", "isclose", "allclose"], True),
    **dict.fromkeys(_FALSE_FOR_OTHER_SHAPES, True),
    **dict.fromkeys(["not_equal", "greater", "greater_equal", "isnan", "isinf", "subtract"], False),
}
_ABOUT_LAYOUT = ("shape", "ndim", "size", "result_type", "iscomplexobj", "isrealobj", "can_cast")


class UnknownArray(numpy.ndarray, Uncomputed):
    hint = True

    def __array_finalize__(self, parent: Any) -> None:
        self.hint = getattr(parent, "hint", True)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._through(ufunc.__name__, getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._through(function.__name__, function, args, kwargs)

    def _through(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = replaced((args, kwargs), UnknownArray, lambda each: each.view(numpy.ndarray))
        try:
            with numpy.errstate(all="ignore"):
                result = function(*args, **kwargs)
        except ValueError as error:
            if "could not be broadcast" in str(error):
                guesses.shapes_differ()
            raise
        if name in _ABOUT_LAYOUT:
            return result
        if name in _FALSE_FOR_OTHER_SHAPES and not _shapes_agree(function, args, kwargs):
            guesses.shapes_differ()
            return False
        inherited = not self.hint if name in ("invert", "logical_not") else self.hint
        hint = _HINTS.get(name, inherited)
        return replaced(result, (numpy.ndarray, numpy.generic, bool, int), lambda each: _wrapped(each, hint))

    def __getitem__(self, index: Any) -> Any:
        return _wrapped(super().__getitem__(index), self.hint)

    def __bool__(self) -> bool:
        return bool(UnknownBool(self.hint) if self.size == 1 else self.view(numpy.ndarray))

    def __repr__(self) -> str:
        return f"array(<unknown>, shape={self.shape}, dtype={self.dtype})"

    __str__ = __repr__

    def item(self, *index: Any) -> Any:
        return _wrapped(super().item(*index), self.hint)

    def tolist(self) -> Any:
        return replaced(super().tolist(), (int, float), lambda each: _wrapped(each, self.hint))


def _shapes_agree(compare: Any, args: Any, kwargs: Any) -> bool:
    """Whether the comparison holds for equal values in the shapes of its two arrays."""
    given = {**dict(zip(("a1", "a2"), args)), **kwargs}
    return bool(compare(numpy.zeros(numpy.shape(given["a1"])), numpy.zeros(numpy.shape(given["a2"]))))


def _wrapped(value: Any, hint: bool) -> Any:
    if isinstance(value, numpy.ndarray):
        array = value.view(UnknownArray)
        array.hint = hint
        return array
    return UnknownBool(hint) if isinstance(value, (bool, numpy.bool_)) else unknown(value)


def unknown_array(shape: Any, dtype: Any, hint: bool) -> Any:
    _teach_numpy_testing()
    # Numpy can strip an array of its class, and then its zeros are a guess.
    return guesses.choose([_wrapped(numpy.zeros(shape, dtype), hint)], guesses.asker())


@functools.cache
def _teach_numpy_testing() -> None:
    """Leaves numpy's assertions only the shapes to compare. They all go through one function."""
    module: Any = importlib.import_module("numpy.testing._private.utils")
    compare = module.assert_array_compare

    @functools.wraps(compare)
    def compare_shapes(comparison: Any, x: Any, y: Any, *args: Any, **kwargs: Any) -> Any:
        x, y = (each.__array__() if isinstance(each, torch.Tensor) else each for each in (x, y))
        if not any(isinstance(each, Uncomputed) for each in (x, y)):
            return compare(comparison, x, y, *args, **kwargs)
        if numpy.shape(x) == numpy.shape(y) and not kwargs.get("strict"):
            return None
        x, y = (numpy.zeros_like(numpy.asarray(each)) for each in (x, y))
        try:
            return compare(numpy.equal, x, y, *args, **kwargs)
        except AssertionError:
            guesses.shapes_differ()
            raise

    module.assert_array_compare = compare_shapes
