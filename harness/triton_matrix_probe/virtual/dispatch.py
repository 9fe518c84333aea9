"""Decides, for each operator that torch runs, whether to compute it, defer it, or only lay out its results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe.virtual import arithmetic, guesses, internals, reading, recipes, shapes
from triton_matrix_probe.virtual.marks import HOST, Mark, mark_of, names_gpu, state, storage_of
from triton_matrix_probe.virtual.operators import Operator, operator_for, replaced, tensors_in

# Up to this many elements, computing is no slower than deferring.
_SMALL = 4096
# Integers are what steers launches, and the host's random numbers should come in a real run's order.
_WORTH_HAVING = 1 << 20

_ORDINARY_TYPES = (torch.Tensor, torch.nn.Parameter)


class Call:
    """One call of an operator, with its arguments turned into what the CPU accepts."""

    __slots__ = ("args", "gpu", "inferred", "kwargs", "marks", "op", "pinned", "read", "seed", "targets", "tensors")

    def __init__(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> None:
        self.op, self.args, self.kwargs = op, args, kwargs
        self.tensors = tensors_in([*args, *kwargs.values()] if kwargs else args)
        self.targets = op.targets(args, kwargs) if op.written else []
        self.read = self.tensors if op.reads_values else []
        if self.targets and op.overwrites:
            self.read = [each for each in self.tensors if not self._replaces_all_of(each)]
        self.marks = [mark_of(each) for each in self.read]
        self.seed: int | None = None
        self.pinned = False
        self._place()

    def _replaces_all_of(self, tensor: Any) -> bool:
        return (
            any(tensor is each for each in self.targets)
            and sum(tensor is each for each in self.tensors) == 1
            and not mark_of(tensor).unusual
            and tensor.numel() * tensor.element_size() == storage_of(tensor).nbytes()
        )

    def _place(self) -> None:
        marks = self.marks if self.read is self.tensors else [mark_of(each) for each in self.tensors]
        certain = [mark.gpu for mark in marks if not mark.place_is_inferred]
        self.gpu, self.inferred = True in certain, not certain
        if self.gpu and False in certain and self.op.one_device:
            _refuse_host_tensors(self.tensors)
        device = self.kwargs.get("device")
        # Calls from Python always say whether to pin; C++ code that copies another tensor's options never does.
        if device is not None and (device.type != "cpu" or "pin_memory" in self.kwargs) and self._chooses(device):
            self.gpu, self.inferred = names_gpu(device), False
            self.kwargs["device"] = HOST if self.gpu else device
        elif self.inferred:
            self.gpu = any(mark.gpu for mark in marks) if marks else state.last_on_gpu
        if self.kwargs.get("pin_memory"):
            self.pinned, self.kwargs["pin_memory"] = True, False
        state.last_on_gpu = self.gpu

    def _chooses(self, device: Any) -> bool:
        return device.type != "cpu" or self.op.name != "_to_copy"

    def take_seed(self) -> None:
        if self.op.random and self.seed is None:
            default = arithmetic.gpu_generator if self.gpu else None
            self.seed = arithmetic.draw_seed(self.kwargs.get("generator") or default)
            if "generator" in self.kwargs:
                self.kwargs["generator"] = None


def _refuse_host_tensors(tensors: list[Any]) -> None:
    # In a backward pass torch moves gradients between devices itself, which cannot be seen from here.
    if not internals.in_backward() and any(each.dim() and not on_gpu(each) for each in tensors):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
        )


def on_gpu(tensor: Any) -> bool:
    """False only for a tensor that is certainly not on the GPU."""
    mark = mark_of(tensor)
    return mark.gpu or mark.place_is_inferred


def handle(mode: Any, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
    op, kwargs = operator_for(func), kwargs or {}
    if types and any(kind not in _ORDINARY_TYPES for kind in types):
        return NotImplemented  # the subclass goes first, and comes back with ordinary tensors
    return _ROUTES[op.route](op, args, kwargs)


def _view(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    return op.call(*args, **kwargs)


def _decompose(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    with internals.reentered(MODE):
        return internals.decompose(op.func, args, kwargs)


def _run_python_kernel(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """A custom operator's body is host code like any other, and may launch kernels."""
    tensors = tensors_in([*args, *kwargs.values()])
    if any(each.is_meta for each in tensors):
        return op.call(*args, **kwargs)
    gpu = any(mark_of(each).gpu for each in tensors) or not (tensors or internals.has_kernel(op.func, "CPU"))
    with internals.reentered(MODE):
        return internals.call_backend(op.func, "CUDA" if gpu else "CPU", args, kwargs)


def _run(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    call = Call(op, args, kwargs)
    if call.gpu:
        call.take_seed()
    if guesses.executes or _is_unusual(call):
        return _compute_anyway(call)
    at_hand = not any([mark.unknown or mark.recipe for mark in call.marks])
    if at_hand and _is_surely_small(call):
        return _compute(call)
    try:
        prediction = shapes.predict(op, args, kwargs)
    except shapes.NoShapeRuleError:
        return _compute_anyway(call)
    limit = _SMALL if prediction.floating and (call.gpu or not op.random) else _WORTH_HAVING
    if at_hand and prediction.work <= limit:
        return _compute(call)
    if any(mark_of(each).shared and not mark_of(each).gpu for each in call.targets):
        return _compute_anyway(call)
    return _defer(call, prediction, unknown=any([mark.unknown for mark in call.marks]))


def _is_unusual(call: Call) -> bool:
    if call.kwargs and (
        call.kwargs.get("device", HOST) not in (HOST, None) or call.kwargs.get("layout") not in (torch.strided, None)
    ):
        return True
    return any([mark_of(each).unusual for each in call.tensors])


def _is_surely_small(call: Call) -> bool:
    if call.op.takes_sizes or not call.tensors:
        return False
    broadcast = 1
    for each in call.tensors:
        broadcast *= each.numel() or _SMALL
    return broadcast <= _SMALL


def _compute(call: Call, unknown: bool = False) -> Any:
    for each in call.targets:
        recipes.before_write(mark_of(each))
    try:
        results = arithmetic.compute(call.op, call.args, call.kwargs, call.seed)
    except arithmetic.CpuLacksError as lack:
        return _do_without(call, lack)
    new = [each for each in tensors_in([results]) if not any(each is given for given in call.tensors)]
    if call.op.blank and not new[0].is_meta and new[0].layout == torch.strided:
        storage_of(new[0]).fill_(0)  # the same run must give the same verdict
    for mark in _mark_results(call, new):
        mark.unknown, mark.recipe = unknown, None
    return results


def _do_without(call: Call, lack: arithmetic.CpuLacksError) -> Any:
    if not call.gpu:
        return call.op.call(*call.args, **call.kwargs)
    if not guesses.executes:
        try:
            return _defer(call, shapes.predict(call.op, call.args, call.kwargs), unknown=True)
        except shapes.NoShapeRuleError:
            pass
    guesses.give_up(str(lack))


def _compute_anyway(call: Call) -> Any:
    """For what cannot be deferred. Unknown arguments count as zeros, and make the results unknown."""
    missing = [each for each in call.read if not recipes.materialise(each, reading.STEERING_BUDGET)]
    if not missing:
        return _compute(call)
    if sum(each.numel() for each in call.tensors) > reading.STEERING_BUDGET:
        guesses.give_up(f"{call.op.func} would have to be computed on tensors too large for a CPU")
    for each in missing:
        mark = mark_of(each)
        mark.forget_values()
        if not mark.unusual:
            recipes.before_write(mark)
            shapes.view_of(storage_of(each), each.dtype, each.storage_offset(), each.shape, each.stride()).zero_()
    try:
        return _compute(call, unknown=True)
    except (RuntimeError, IndexError) as error:
        guesses.give_up(f"{call.op.func} needs values that no kernel computed: {error}")


def _defer(call: Call, prediction: shapes.Prediction, unknown: bool) -> Any:
    call.take_seed()
    made = [_result(call, layout) for layout in prediction.layouts]
    step = None
    if not unknown:
        for each in call.targets:
            recipes.before_write(mark_of(each))
        step = recipes.Step(call.op, (call.args, call.kwargs), call.read, prediction, call.seed)
        for each in call.targets:
            recipes.before_write(mark_of(each))  # or the storage would hold a recipe that holds the storage
        unknown = step.depth > recipes.MAX_DEPTH or _writes_one_storage_twice(call)
    new = [each for each, layout in zip(made, prediction.layouts) if layout.argument is None]
    for index, mark in enumerate(_mark_results(call, new)):
        mark.unknown, mark.recipe = unknown, None if unknown else recipes.Contents(None, step, index)
    if isinstance(prediction.results, shapes.Layout):
        return made[0]
    remaining = iter(made)
    return replaced(prediction.results, shapes.Layout, lambda _: next(remaining))


def _writes_one_storage_twice(call: Call) -> bool:
    return len(call.targets) > 1 and len({mark_of(each) for each in call.targets}) < len(call.targets)


def _result(call: Call, layout: shapes.Layout) -> Any:
    if layout.argument is None:
        return layout.allocate()
    given = call.tensors[layout.argument]
    if given.shape != layout.size:  # an `out=` of another size
        given.set_(storage_of(layout.allocate()), 0, layout.size, layout.stride)
        mark_of(given).shared, mark_of(given).place_is_inferred = False, True
    return given


def _mark_results(call: Call, new: list[Any]) -> list[Mark]:
    """The marks of the changed arguments and then of the new tensors, all but their values up to date."""
    op = call.op
    marks = [mark_of(each) for each in call.targets]
    for mark in marks:
        if mark.place_is_inferred:
            mark.gpu, mark.place_is_inferred = call.gpu, call.inferred
    for each in new:
        mark = mark_of(each)
        mark.gpu, mark.place_is_inferred = call.gpu and not each.is_meta, call.inferred
        mark.shared, mark.pinned = False, call.pinned
        marks.append(mark)
    inexact = op.blank or any([mark.inexact for mark in call.marks])
    if call.gpu and not (inexact or op.exact):
        inexact = any([each.is_floating_point() or each.is_complex() for each in new or call.targets])
    hint = op.hint if op.hint is not None else (not call.marks or call.marks[0].hint) != op.negates
    for mark in marks:
        mark.inexact, mark.hint = inexact, hint
    if state.captured is not None:
        state.captured += marks
    return marks


def _run_on_values(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """An operator whose result's shape, or Python value, depends on the values of its arguments."""
    if guesses.executes or any(mark_of(each).unusual for each in tensors_in(args)):
        return _compute_anyway(Call(op, args, kwargs))
    if op.name == "_local_scalar_dense":
        return reading.scalar_for_torch(args[0])
    if op.name in ("equal", "allclose"):
        return bool(reading.agree(op.call, *args, **kwargs))
    if op.name == "index":
        return _run(op, (args[0], _without_masks(args[0], args[1])), kwargs)
    if op.name == "masked_select" and not kwargs:
        source, mask = torch.broadcast_tensors(*map(torch.atleast_1d, args))
        return _run_on_values(operator_for(torch.ops.aten.index.Tensor), (source, [mask]), {})
    if kwargs.get("output_size") is not None:
        return _run(op, args, kwargs)
    call = Call(op, args, kwargs)
    if reading.available(call.read, sizes=True):
        return _compute(call)
    if op.name == "nonzero" and not kwargs:
        size = (reading.count_nonzero(args[0]), args[0].dim())
        layout = shapes.Layout(size, (1, max(size[0], 1)), torch.int64, size[0] * size[1] * 8, None)
        return _defer(call, shapes.Prediction(layout, [layout], 0, False), unknown=True)
    call.args = replaced(args, internals.Plain, reading.stand_in)
    return _compute(call, unknown=True)


def _without_masks(source: Any, indices: list[Any]) -> list[Any]:
    """Positions in place of masks, so that the values of the masks are needed and those of the source are not."""
    positions: list[Any] = []
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            positions.append(index)
            continue
        if index.shape != source.shape[len(positions) :][: index.dim()]:
            raise IndexError(
                f"The shape of the mask {list(index.shape)} does not match the shape of the indexed tensor {list(source.shape)}"
            )
        positions += _run_on_values(operator_for(torch.ops.aten.nonzero.default), (index,), {}).unbind(1)
    return positions


_ROUTES: dict[str, Callable[[Operator, Any, dict[str, Any]], Any]] = {
    "view": _view,
    "composite": _decompose,
    "python": _run_python_kernel,
    "reads values": _run_on_values,
    "compute": _run,
}
MODE = internals.dispatch_mode(handle)
