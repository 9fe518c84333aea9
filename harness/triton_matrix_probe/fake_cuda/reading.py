"""The ways in which a tensor's values reach Python, and what they give when the values are not there."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.fake_cuda import calls, internals, recipes, shapes, streams
from triton_matrix_probe.fake_cuda.internals import ORDINARY_TYPES, Plain
from triton_matrix_probe.fake_cuda.marks import HOST, mark_of, state
from triton_matrix_probe.unknowns import guesses, instruments, outside, scalars
from triton_matrix_probe.unknowns.nested import replaced

# Elements of work that may be spent on deferred values: a check can do without them, a launch may not.
CHECK_BUDGET = 1 << 22
STEERING_BUDGET = 1 << 27


def available(tensors: list[Any], sizes: bool = False) -> bool:
    """Whether the tensors' memory now holds values that the asking code should be given."""
    marks = [mark_of(each) for each in tensors]
    if attempt.current().tier.computes_values or state.hidden:
        return True
    if any(mark.unknown for mark in marks):
        return False
    inexact = any(mark.inexact for mark in marks)
    if not inexact and all(recipes.materialise(each, CHECK_BUDGET) for each in tensors):
        return True
    if internals.inductor_is_asking():  # It folds constants, and what it finds changes no result.
        return all(recipes.materialise(each, STEERING_BUDGET) for each in tensors)
    who = guesses.asker()
    if who.checking and inexact and not sizes:
        return False
    # A floating-point number is seldom more than a kernel's argument or an error to be checked later.
    steers = not who.checking and (sizes or not all(each.is_floating_point() for each in tensors))
    if not all(recipes.materialise(each, STEERING_BUDGET if steers else CHECK_BUDGET) for each in tensors):
        return False
    if inexact:
        guesses.note_reading("values that a GPU would compute differently", who)
    return True


def _unknown_element(tensor: Any, plain: bool = False) -> Any:
    if tensor.dtype == torch.bool:
        return scalars.unknown_truth(mark_of(tensor).hint)
    return scalars.unknown(guesses.number(float if shapes.is_floating(tensor) else int, plain))


def _is_integer(tensor: Any) -> bool:
    return tensor.dtype != torch.bool and not shapes.is_floating(tensor)


def scalar_for_torch(tensor: Any) -> Any:
    """The value of a one-element tensor for C++ code, and for `int()` and `float()`, which take only plain numbers."""
    if available([tensor], sizes=_is_integer(tensor)):
        return Plain.item(tensor)
    element = _unknown_element(tensor, plain=True)
    return bool(element) if tensor.dtype == torch.bool else scalars.guessed(element)


def count_nonzero(tensor: Any) -> int:
    who, everything = guesses.asker(), tensor.numel()
    mismatches = not mark_of(tensor).hint and who.checking
    options = (0, everything) if mismatches else (everything, everything // 2, 0)
    return min(max(int(guesses.choose(options, who)), 0), everything)


def stand_in(tensor: Any) -> Any:
    """Values for an operator whose result's size depends on them."""
    if recipes.materialise(tensor, STEERING_BUDGET):
        return tensor
    if tensor.numel() > STEERING_BUDGET:
        guesses.give_up("a size depends on values that no kernel computed")
    first, step = guesses.choose([(1, 0), (0, 0), (0, 1)], guesses.asker())  # ones, zeros, or all different
    return Plain.to(first + step * torch.arange(tensor.numel(), device=HOST), tensor.dtype).view(tensor.shape)


def agree(compare: Callable[..., Any], first: Any, second: Any, *args: Any, **kwargs: Any) -> Any:
    """`torch.equal` or `torch.allclose`."""
    calls.refuse_mixed_devices([first, second])
    streams.wait_for(first)
    if available([first, second]):
        with internals.without_dispatch():
            return compare(first, second, *args, **kwargs)
    if "allclose" in compare.__name__:
        torch.isclose(first, second, *args, **kwargs)  # raises for shapes and dtypes that do not go together
    elif first.shape != second.shape:
        return False
    return scalars.unknown_truth(True) if first.numel() else True


def _comparing(compare: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(compare)
    def method(input: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
        if not all(type(each) in ORDINARY_TYPES for each in (input, other)):
            return compare(input, other, *args, **kwargs)
        return agree(compare, input, other, *args, **kwargs)

    return method


def _item(self: Any) -> Any:
    streams.wait_for(self)
    if self.numel() != 1 or mark_of(self).unusual:
        return Plain.item(self)
    # Before the first launch, what looks like a checking function may yet turn out to launch.
    if not available([self], sizes=_is_integer(self) and not attempt.current().guess_log.launchers):
        return _unknown_element(self)
    with internals.without_dispatch():
        return Plain.item(self)


def _bool(self: Any) -> bool:
    streams.wait_for(self)
    if self.numel() != 1 or mark_of(self).unusual:
        return bool(Plain.__bool__(self))
    if not available([self]):
        return guesses.truth_of(self, _likely_truth(self))
    with internals.without_dispatch():
        return bool(Plain.__bool__(self))


def _waiting(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Torch's C++ code reads numbers in the same way, also in checks that it makes only on a CPU."""

    def method(self: Any) -> Any:
        streams.wait_for(self)
        return convert(self)

    return method


def _likely_truth(tensor: Any) -> bool:
    """The CPU's estimate, if it is at hand."""
    mark = mark_of(tensor)
    if mark.unknown or mark.recipe:
        return mark.hint
    with internals.without_dispatch():
        return bool(Plain.__bool__(tensor))


def _tolist(self: Any) -> Any:
    streams.wait_for(self)
    if not self.numel() or available([self], sizes=not self.is_floating_point()):
        return Plain.tolist(self)

    element = _unknown_element(self)
    origins = list(attempt.current().guess_log.guesses.values())[-1:]

    def nested(shape: Any) -> Any:
        return scalars.UnknownList((nested(shape[1:]) for _ in range(shape[0])), origins) if shape else element

    return nested(tuple(self.shape))


def _numpy(self: Any, *, force: bool = False) -> Any:
    mark = mark_of(self)
    if mark.gpu and not (force or state.hidden or mark.place_is_inferred):
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
    known = not self.numel() or available([self], sizes=not mark.inexact)
    with internals.without_dispatch():
        array = Plain.numpy(self, force=force)
        if known:
            recipes.before_write(mark)
            mark.shared = True
            return array
    from triton_matrix_probe.unknowns import arrays  # an environment need not have numpy

    return arrays.unknown_array(array.shape, array.dtype, mark.hint)


def _format(self: Any, spec: str) -> str:
    if self.dim() == 0 and not self.is_meta:
        return format(Plain.item(self), spec) if _printable(self) else "<unknown>"
    return object.__format__(self, spec)


def _printable(tensor: Any) -> bool:
    mark = mark_of(tensor)
    return attempt.current().tier.computes_values or (not mark.inexact and recipes.materialise(tensor, CHECK_BUDGET))


def _printing(real_repr: Callable[..., str]) -> Callable[..., str]:
    def method(self: Any, **options: Any) -> str:
        streams.wait_for(self)
        if not _printable(self):
            return f"tensor(<unknown>, size={tuple(self.shape)}, dtype={self.dtype}, device='{self.device}')"
        # To lay out the text torch computes with the values, and what a GPU computes would have to be guessed.
        with internals.without_dispatch() if type(self) in ORDINARY_TYPES else contextlib.nullcontext():
            return real_repr(self, **options)

    return method


def _exporting(export: Callable[..., Any]) -> Callable[..., Any]:
    """For methods that hand out a tensor's memory."""

    @functools.wraps(export)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not available([self], sizes=True):
            attempt.current().guess_log.unreliable = (
                "values that no kernel computed were saved or handed to another library"
            )
        return export(self, *args, **kwargs)

    return method


def _splitting(split: Callable[..., Any]) -> Callable[..., Any]:
    """`tensor_split` reads its indices straight from memory."""

    @functools.wraps(split)
    def method(input: Any, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], Plain) and not args[0].is_cuda:
            args = (args[0].tolist(), *args[1:])
        elif args and isinstance(args[0], Plain) and not mark_of(args[0]).place_is_inferred:
            raise RuntimeError("tensor_split expected tensor_indices_or_sections to be on cpu, but it's on cuda:0")
        return split(input, *args, **kwargs)

    return method


def _ignoring_unknown_numbers(assert_close: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.testing` takes only the built-in number types."""

    @functools.wraps(assert_close)
    def function(actual: Any, expected: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        found: list[Any] = []
        replaced((actual, expected), scalars.Unknown, found.append)
        if not found:
            return assert_close(actual, expected, **options)
        try:
            return assert_close(*replaced((actual, expected), (int, float), lambda _: 0), **options)
        except AssertionError:
            guesses.shapes_differ(*getattr(actual, "origins", ()), *getattr(expected, "origins", ()))
            raise

    return function


def install() -> None:
    tensor = torch.Tensor
    tensor.numpy = _numpy
    instruments.install()
    outside.install()
    if attempt.current().tier.computes_values:
        return
    tensor.item, tensor.tolist, tensor.__bool__, tensor.__format__ = _item, _tolist, _bool, _format
    tensor.__int__, tensor.__float__ = _waiting(Plain.__int__), _waiting(Plain.__float__)
    tensor.__repr__ = _printing(tensor.__repr__)
    for name in ("__reduce_ex__", "__dlpack__", "share_memory_"):
        setattr(tensor, name, _exporting(getattr(tensor, name)))
    torch.equal = tensor.equal = _comparing(torch.equal)
    torch.allclose = tensor.allclose = _comparing(torch.allclose)
    torch.tensor_split = tensor.tensor_split = _splitting(torch.tensor_split)
    torch.testing.assert_close = _ignoring_unknown_numbers(torch.testing.assert_close)
    scalars.teach_math()
