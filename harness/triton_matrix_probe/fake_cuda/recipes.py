"""Deferred operators: how to compute a storage's values, should the host ever ask for them."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import arithmetic, internals, shapes
from triton_matrix_probe.fake_cuda.marks import Mark, mark_of, storage_of
from triton_matrix_probe.fake_cuda.operators import Operator, tensors_in
from triton_matrix_probe.unknowns.nested import replaced

# A longer chain is a reference computed in a loop. Giving its values up frees the chain.
MAX_DEPTH = 200


class Snapshot:
    """A storage's bytes at one moment: at hand, or to be made by a step."""

    __slots__ = ("__weakref__", "index", "step", "storage")

    def __init__(self, storage: Any = None, step: Step | None = None, index: int = 0) -> None:
        self.storage, self.step, self.index = storage, step, index

    def bytes(self) -> Any:
        return self.storage if self.step is None else self.step.made[self.index]


class Operand:
    __slots__ = ("conjugated", "nbytes", "snapshot", "view")

    def __init__(self, tensor: Any, snapshot: Snapshot | None) -> None:
        self.snapshot = snapshot  # None where the values do not matter
        self.conjugated = tensor.is_conj()
        self.nbytes = storage_of(tensor).nbytes()
        self.view = (tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())


class Step:
    """One call of an operator. It makes a storage for each argument that it changes, then for each new result."""

    __slots__ = ("arguments", "depth", "made", "needs", "op", "prediction", "seed")

    def __init__(
        self, op: Operator, arguments: Any, read: list[Any], prediction: shapes.Prediction, seed: int | None
    ) -> None:
        snapshots = {id(tensor): _snapshot_of(tensor) for tensor in read}
        self.op, self.prediction, self.seed = op, prediction, seed
        self.arguments = replaced(arguments, internals.Plain, lambda each: Operand(each, snapshots.get(id(each))))
        self.needs: list[Step] = [each.step for each in snapshots.values() if each.step]
        self.depth: int = 1 + max([step.depth for step in self.needs], default=0)
        self.made: list[Any] = []

    def operands(self, only_changed: bool = False) -> list[Operand]:
        args, kwargs = self.arguments
        changed = [args[at] if at < len(args) else kwargs.get(name) for at, name in self.op.written]
        found: list[Operand] = []
        replaced(changed if only_changed else self.arguments, Operand, found.append)
        return found

    def cost(self) -> int:
        return self.prediction.work + sum(each.nbytes for each in self.operands(only_changed=True)) // 4

    def run(self) -> None:
        changed = {id(each): _private_copy(each) for each in self.operands(only_changed=True)}

        def tensor(operand: Operand) -> Any:
            if id(operand) in changed:
                storage = changed[id(operand)]
            else:
                storage = operand.snapshot.bytes() if operand.snapshot else shapes.untouched_storage(operand.nbytes)
            view = shapes.view_of(storage, *operand.view)
            return view.conj() if operand.conjugated else view

        args, kwargs = replaced(self.arguments, Operand, tensor)
        results = tensors_in([arithmetic.compute(self.op, args, kwargs, self.seed)])
        new = [
            _laid_out(result.zero_() if self.op.blank else result, layout)
            for result, layout in zip(results, self.prediction.layouts)
            if layout.argument is None
        ]
        self.made = [*changed.values(), *new]
        self.arguments, self.needs, self.depth = None, [], 0


def _private_copy(operand: Operand) -> Any:
    storage = shapes.untouched_storage(operand.nbytes)
    if operand.snapshot:
        _copy_bytes(storage, operand.snapshot.bytes())
    return storage


def _copy_bytes(target: Any, source: Any) -> None:
    length = min(target.nbytes(), source.nbytes())  # either may have been resized
    target[:length].copy_(source[:length])


def _laid_out(result: Any, layout: shapes.Layout) -> Any:
    # Each device sizes some by-products, such as those of `embedding_bag`, its own way.
    if result.shape != layout.size:
        raise arithmetic.CpuLacksError
    as_promised = (result.stride(), result.dtype, result.storage_offset()) == (layout.stride, layout.dtype, 0)
    return storage_of(result if as_promised else layout.allocate().copy_(result))


def _snapshot_of(tensor: Any) -> Snapshot:
    mark = mark_of(tensor)
    if mark.recipe:
        return mark.recipe
    snapshot = mark.lent and mark.lent()
    if not snapshot:
        snapshot = Snapshot(storage_of(tensor))
        mark.lent = weakref.ref(snapshot)
    return snapshot


def before_write(mark: Mark) -> None:
    """Gives the recipes that use a storage's present values a copy of their own."""
    snapshot = mark.lent and mark.lent()
    if snapshot:
        with internals.without_dispatch():
            snapshot.storage = snapshot.storage.clone()
    mark.lent = None


def materialise(tensor: Any, budget: int) -> bool:
    """Puts a tensor's values in its memory, unless they are unknown or cost more than `budget` elements of work."""
    mark = mark_of(tensor)
    if mark.recipe is None:
        return not mark.unknown
    steps = _steps_to(mark.recipe.step, {})
    if sum(step.cost() for step in steps) > budget:
        return False
    with internals.without_dispatch(), internals.without_overrides(), internals.without_autocast(), torch.no_grad():
        try:
            for step in steps:
                step.run()
        except (arithmetic.CpuLacksError, RuntimeError, IndexError):
            # The call that is to blame returned long ago, and on other random numbers it might have been fine.
            mark.forget_values()
            return False
        before_write(mark)
        _copy_bytes(storage_of(tensor), mark.recipe.bytes())
    mark.recipe = None
    return True


def _steps_to(step: Step | None, found: dict[Step, None]) -> dict[Step, None]:
    """The steps that have yet to run, each after those it needs."""
    if step and step not in found and step.arguments is not None:
        for needed in step.needs:
            _steps_to(needed, found)
        found[step] = None
    return found
