"""Checks the indices of an operator that is not computed. A GPU would fail an assertion on one that is out of range."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from triton_matrix_probe.fake_cuda import internals, reading, recipes
from triton_matrix_probe.fake_cuda.calls import Call
from triton_matrix_probe.fake_cuda.marks import mark_of


class _Indices(NamedTuple):
    tensor: Any
    size: int  # of what they index
    from_the_end: bool = False  # they may be negative
    ignored: int | None = None


def _along_an_axis(source: Any, axis: int, index: Any, *_: Any) -> Iterator[_Indices]:
    yield _Indices(index, source.size(axis) if source.dim() else 1)


def _along_an_axis_either_way(*args: Any) -> Iterator[_Indices]:
    return (each._replace(from_the_end=True) for each in _along_an_axis(*args))


def _one_for_each_axis(source: Any, indices: Any, *_: Any) -> Iterator[_Indices]:
    axis = 0
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        if index is not None and not is_mask:
            yield _Indices(index, source.size(axis), from_the_end=True)
        axis += index.dim() if is_mask else 1


def _flat(source: Any, index: Any, *_: Any) -> Iterator[_Indices]:
    yield _Indices(index, source.numel(), from_the_end=True)


def _rows(weight: Any, index: Any, *_: Any) -> Iterator[_Indices]:
    yield _Indices(index, weight.size(0))


def _classes(scores: Any, target: Any, _weight: Any, _reduction: int, ignored: int) -> Iterator[_Indices]:
    yield _Indices(target, scores.size(min(1, scores.dim() - 1)), ignored=ignored)


_OPERATORS: dict[Callable[..., Iterator[_Indices]], str] = {
    _along_an_axis: "gather scatter scatter_add scatter_reduce index_select index_add index_copy index_reduce",
    _along_an_axis_either_way: "index_fill",
    _one_for_each_axis: "index index_put index_put_impl",
    _flat: "take put",
    _rows: "embedding embedding_bag embedding_bag_forward_only",
    _classes: "nll_loss_forward nll_loss2d_forward",
}
_FINDERS = {name: finder for finder, names in _OPERATORS.items() for name in names.split()}


def check(call: Call) -> None:
    """Indices that are unknown, or too dear to compute, are values like any other, and are not checked."""
    finder = _FINDERS.get(call.op.name.strip("_"))
    if finder is None or call.op.func.namespace != "aten":
        return
    found = list(finder(*call.args))
    if not all(each.tensor.numel() for each in found):  # broadcast against an empty index, the others select nothing
        return
    for index, size, from_the_end, ignored in found:
        if mark_of(index).inexact or not recipes.materialise(index, reading.CHECK_BUDGET):
            continue
        with internals.without_dispatch():
            is_wrong = (index >= size) | (index < (-size if from_the_end else 0))
            wrong = index[is_wrong if ignored is None else is_wrong & (index != ignored)]
            first = internals.Plain.tolist(wrong[:1])
        if first:
            raise IndexError(f"{call.op.name}: index {first[0]} is out of bounds for a dimension of size {size}")
