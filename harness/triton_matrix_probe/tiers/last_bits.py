"""Has a test's comparisons overlook the last bits of floats, to tell whether it fails by those alone."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest
import torch

from triton_matrix_probe import fake_cuda
from triton_matrix_probe.fake_cuda import internals

# A suite's own measure of error starts with a subtraction.
_COMPARING = frozenset(f"aten::{name}" for name in ("equal", "allclose", "isclose", "eq", "ne", "sub", "dist"))
# Each with the place of its first operand. All of `numpy.testing` ends in the last, and so does `triton.testing`.
_COMPARING_IN_NUMPY = {"allclose": 0, "isclose": 0, "array_equal": 0, "assert_array_compare": 1}
# From the coarsest, with how far the order of a sum may move a result, as a share of the largest.
_FORMATS = {torch.bfloat16: 2.0**-16, torch.float16: 2.0**-16, torch.float32: 2.0**-16, torch.float64: 2.0**-40}
_STEPS = 2  # of the format, by which its own roundings may move one


class Comparisons:
    def __init__(self) -> None:
        self.overlooked = False
        self._is_over = False  # A module that is imported meanwhile may keep one of the patched functions.

    @contextlib.contextmanager
    def overlooking(self) -> Iterator[None]:
        with pytest.MonkeyPatch.context() as patches, internals.intercepted(self._run):
            for name, place in _COMPARING_IN_NUMPY.items():
                home = np if hasattr(np, name) else sys.modules[np.testing.assert_array_compare.__module__]
                patches.setattr(home, name, functools.partial(self._run_in_numpy, getattr(home, name), place))
            try:
                yield
            finally:
                self._is_over = True

    def _run_in_numpy(self, function: Callable[..., Any], place: int, /, *args: Any, **kwargs: Any) -> Any:
        pair = args[place : place + 2]
        if [type(each) is np.ndarray and each.dtype.char in "efd" for each in pair] == [True, True]:
            with fake_cuda.plain():
                is_near = self._overlooks(*(torch.from_numpy(each.astype(each.dtype.char)) for each in pair))
            if is_near:
                args = *args[:place], pair[0], pair[0], *args[place + 2 :]
        return function(*args, **kwargs)

    def _run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = internals.schema(operator).name if internals.is_operator(operator) else ""
        if name in ("aten::div", "aten::div_") and _divides_by_a_number(*args[:2]):
            # A GPU multiplies by the reciprocal, in torch and in a kernel. Here only torch does, unless given a tensor.
            args, self.overlooked = (args[0], args[0].new_full((), args[1]), *args[2:]), True
        elif name in _COMPARING:
            with fake_cuda.plain():
                is_near = kwargs.get("alpha", 1) == 1 and self._overlooks(*args[:2])
            if is_near:
                args = args[0], args[0], *args[2:]
        return operator(*args, **kwargs)

    def _overlooks(self, one: Any, other: Any) -> bool:
        is_near = not self._is_over and _are_alike(one, other) and _differ_by_last_bits(one, other)
        self.overlooked |= is_near
        return is_near


def _divides_by_a_number(dividend: Any, divisor: Any) -> bool:
    is_single = isinstance(dividend, torch.Tensor) and dividend.dtype == torch.float32
    return is_single and isinstance(divisor, (int, float))


def _are_alike(one: Any, other: Any) -> bool:
    if not all(type(each) in internals.ORDINARY_TYPES and isinstance(each, torch.Tensor) for each in (one, other)):
        return False
    have_values = all(
        each.dtype in _FORMATS and each.layout == torch.strided and not each.is_meta for each in (one, other)
    )
    return have_values and one.shape == other.shape and one.dtype == other.dtype


def _differ_by_last_bits(one: Any, other: Any) -> bool:
    """In some elements, and in none by more. Suites widen what they compare, so the values tell their format."""
    unequal = (one != other) & ~(one.isnan() & other.isnan())
    pairs = torch.stack([one.detach()[unequal], other.detach()[unequal]]).double()
    if not pairs.numel() or not pairs.isfinite().all():
        return False
    if all(torch.equal(each, each.round()) for each in (one, other)):  # such as a count that is off by one
        return False
    format = next(format for format in _FORMATS if _fit(one, format) and _fit(other, format))
    sizes = pairs.abs().amax(0)
    allowed = _STEPS * torch.finfo(format).eps * sizes + _FORMATS[format] * sizes.max()
    return bool(((pairs[0] - pairs[1]).abs() <= allowed).all())


def _fit(values: Any, format: Any) -> bool:
    return bool(((values.to(format).to(values.dtype) == values) | values.isnan()).all())
