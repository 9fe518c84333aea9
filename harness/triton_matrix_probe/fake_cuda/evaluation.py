"""Decides whether to compute an operator, defer it, or only lay out its results."""

from __future__ import annotations

from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.fake_cuda import (
    arithmetic,
    gpu_numbers,
    indices,
    memory,
    reading,
    recipes,
    refusals,
    shapes,
    unwritten,
)
from triton_matrix_probe.fake_cuda.calls import Call, mark_results
from triton_matrix_probe.fake_cuda.marks import Mark, mark_of, storage_of
from triton_matrix_probe.fake_cuda.operators import Operator, tensors_in
from triton_matrix_probe.unknowns import guesses
from triton_matrix_probe.unknowns.nested import replaced

# Up to this many elements, computing is no slower than deferring.
_SMALL = 4096
# Integers are what steers launches, and the host's random numbers should come in a real run's order.
_WORTH_HAVING = 1 << 20


def run(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    call = Call(op, args, kwargs)
    if call.gpu:
        refusals.check(call)
        if op.random:
            call.take_seed()
    if attempt.current().tier.computes_values or call.unusual:
        return compute_anyway(call)
    if not call.gpu and arithmetic.has_wider_statistics(op, args):
        return compute_anyway(call)
    at_hand = not (call.unknown or call.deferred)
    if at_hand and _is_surely_small(call):
        return compute(call)
    try:
        prediction = shapes.predict(op, args, kwargs)
    except shapes.NoShapeRuleError:
        return compute_anyway(call)
    except RuntimeError:
        if sum(each.numel() for each in call.tensors) > reading.CHECK_BUDGET:
            raise
        # Some shape functions word an objection differently from the operator, and some object to more.
        arithmetic.rehearse(op, args, kwargs)
        return compute_anyway(call)
    worth_having = prediction.integers_only or (op.random and not call.gpu)
    if at_hand and prediction.work <= (_WORTH_HAVING if worth_having else _SMALL):
        return compute(call)
    if op.written and any(mark_of(each).shared and not mark_of(each).gpu for each in call.targets):
        return compute_anyway(call)
    indices.check(call)
    if call.gpu and not (call.inferred or call.read or call.targets):  # the suite itself asks for a new tensor
        memory.refuse_if_too_large(sum(layout.nbytes for layout in prediction.layouts))
    return defer(call, prediction, call.unknown)


def _is_surely_small(call: Call) -> bool:
    if call.op.takes_sizes or not call.tensors:
        return False
    broadcast = 1
    for each in call.tensors:
        broadcast *= each.numel() or _SMALL  # An empty operand says nothing of the result's size.
    return broadcast <= _SMALL


def compute(call: Call, unknown: bool = False) -> Any:
    for each in call.targets:
        recipes.before_write(mark_of(each))
    try:
        if call.gpu and attempt.current().tier.computes_values:  # Elsewhere no verdict rests on a GPU's floats.
            unwritten.note_use(call.read, (each for each in call.targets if not any(each is r for r in call.read)))
            results = gpu_numbers.compute(call)
        else:
            results = arithmetic.compute(call.op, call.args, call.kwargs, call.seed, for_host=not call.gpu)
    except arithmetic.CpuLacksError as lack:
        return _do_without(call, lack)
    new = [each for each in tensors_in([results]) if not any(each is given for given in call.tensors)]
    if call.op.blank and not new[0].is_meta and new[0].layout == torch.strided:
        unwritten.fill(new[0], call.gpu)
    for mark in mark_results(call, new, any(map(shapes.is_floating, new or call.targets))):
        mark.unknown, mark.recipe = unknown, None
    return results


def _do_without(call: Call, lack: arithmetic.CpuLacksError) -> Any:
    if not call.gpu:
        return call.op.call(*call.args, **call.kwargs)
    if not attempt.current().tier.computes_values:
        try:
            return defer(call, shapes.predict(call.op, call.args, call.kwargs), unknown=True)
        except shapes.NoShapeRuleError:
            pass
    guesses.give_up(str(lack))


def compute_anyway(call: Call) -> Any:
    """For what cannot be deferred. Unknown arguments count as zeros, and make the results unknown."""
    missing = [each for each in call.read if not recipes.materialise(each, reading.STEERING_BUDGET)]
    if not missing:
        return compute(call)
    if sum(each.numel() for each in call.tensors) > reading.STEERING_BUDGET:
        guesses.give_up(f"{call.op.func} would have to be computed on tensors too large for a CPU")
    for each in missing:
        mark = mark_of(each)
        mark.forget_values()
        if not mark.unusual:
            recipes.before_write(mark)
            shapes.view_of(storage_of(each), each.dtype, each.storage_offset(), each.shape, each.stride()).zero_()
    try:
        return compute(call, unknown=True)
    except (RuntimeError, IndexError) as error:
        guesses.give_up(f"{call.op.func} needs values that no kernel computed: {error}")


def defer(call: Call, prediction: shapes.Prediction, unknown: bool) -> Any:
    call.take_seed()
    made = new = [_result(call, layout) for layout in prediction.layouts]
    if call.targets:
        new = [each for each, layout in zip(made, prediction.layouts) if layout.argument is None]
    step = None
    if not unknown:
        step = recipes.Step(call.op, (call.args, call.kwargs), call.read, prediction, call.seed)
        for each in call.targets:
            recipes.before_write(mark_of(each))  # or the storage would hold a recipe that holds the storage
        unknown = step.depth > recipes.MAX_DEPTH or _writes_one_storage_twice(call)
    for index, mark in enumerate(mark_results(call, new, prediction.floating)):
        mark.unknown = unknown
        mark.recipe = None if unknown else recipes.Snapshot(step=step, index=index)
    for tensor, layout in zip(made, prediction.layouts):
        if layout.argument is None:
            memory.note(mark_of(tensor), layout.nbytes)
    if isinstance(prediction.results, shapes.Layout):
        return made[0]
    remaining = iter(made)
    return replaced(prediction.results, shapes.Layout, lambda _: next(remaining))


def _writes_one_storage_twice(call: Call) -> bool:
    return len(call.targets) > 1 and len({mark_of(each) for each in call.targets}) < len(call.targets)


def _result(call: Call, layout: shapes.Layout) -> Any:
    if layout.argument is None:
        result = layout.allocate()
        storage_of(result).virtual_mark = Mark()
        return result
    given = call.tensors[layout.argument]
    if given.shape != layout.size:  # an `out=` of another size
        given.set_(storage_of(layout.allocate()), 0, layout.size, layout.stride)
        mark_of(given).shared, mark_of(given).place_is_inferred = False, True
    return given
