"""One call of an operator: what it reads and changes, on which device, and what that makes of its results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import forks, generators, internals
from triton_matrix_probe.fake_cuda.marks import HOST, Mark, mark_of, names_gpu, state, storage_of
from triton_matrix_probe.fake_cuda.operators import Operator, tensors_in
from triton_matrix_probe.unknowns import guesses

MASKS = (torch.bool, torch.uint8)


class Call:
    """Its arguments are turned into what the CPU accepts. Every operator comes through here, so it is kept quick."""

    seed: int | None = None
    targets: Sequence[Any] = ()
    pinned = unusual = False
    # About the values that it reads.
    unknown = deferred = inexact = False
    hint = True

    def __init__(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> None:
        self.op, self.args, self.kwargs = op, args, kwargs
        self.tensors = self.read = tensors_in([*args, *kwargs.values()] if kwargs else args)
        marks = [mark_of(each) for each in self.tensors]
        if op.written:
            self.targets = op.targets(args, kwargs)
        self._place(marks)
        if not op.reads_values:
            self.read, marks = [], []
        elif op.written and op.overwrites:
            self.read = [each for each in self.tensors if not self._replaces_all_of(each)]
            marks = [mark_of(each) for each in self.read]
        for mark in reversed(marks):
            self.hint = mark.hint
            if mark.unknown:
                self.unknown = True
            elif mark.recipe:
                self.deferred = True
            if mark.inexact:
                self.inexact = True

    def _replaces_all_of(self, tensor: Any) -> bool:
        return (
            any(tensor is each for each in self.targets)
            and sum(tensor is each for each in self.tensors) == 1
            and not mark_of(tensor).unusual
            and tensor.numel() * tensor.element_size() == storage_of(tensor).nbytes()
        )

    def _place(self, marks: list[Mark]) -> None:
        gpu = host = False
        for mark in marks:
            if mark.unusual:
                self.unusual = True
            if mark.place_is_inferred:
                continue
            if mark.gpu:
                gpu = True
            else:
                host = True
        if gpu:
            forks.use()
        if gpu and host:
            self._check_devices()
        self.gpu, self.inferred = gpu, not (gpu or host)
        if self.inferred:
            self.gpu = any(mark.gpu for mark in marks) if marks else state.last_on_gpu
        if self.kwargs:
            self._read_options(self.kwargs)
        state.last_on_gpu = self.gpu

    def _check_devices(self) -> None:
        op = self.op
        if op.one_device:
            refuse_mixed_devices(self._bound_to_one_device(), self.targets)
            if any(map(is_hosts_own, tensors_in(self.args))) and _sees_devices() and not state.hidden:
                self._doubt_host_scalars()
        elif op.name.startswith("_foreach_") and not op.name.startswith("_foreach_copy"):
            for operands in zip(
                *(tensors_in(each) for each in self.args if isinstance(each, (list, tuple)) and tensors_in(each))
            ):
                refuse_mixed_devices(operands, operands[:1] if op.written else ())

    def _doubt_host_scalars(self) -> None:
        """No failure is certain, since torch's C++ code may have made it for what it takes for the CPU."""
        if self.op.name == "stack" or internals.checks_every_device(self.op.func):
            guesses.note_unproven(f"it gives {self.op.name} a tensor on the CPU beside one on the GPU")

    def _bound_to_one_device(self) -> list[Any]:
        """Torch moves indices itself, unless they are on the GPU and are to pick from a tensor on the CPU."""
        if fills_through_a_mask(self.op, self.args, self.kwargs):
            return self.tensors[:1]
        moves_indices = "index_put" in self.op.name or (self.op.name == "index" and on_gpu(self.args[0]))
        return tensors_in([self.args[0], *self.args[2:]]) if moves_indices else self.tensors

    def _read_options(self, options: dict[str, Any]) -> None:
        device = options.get("device")
        # Calls from Python always say whether to pin; C++ code that copies another tensor's options never does.
        from_python = "pin_memory" in options and self.op.name != "_to_copy"
        if device is not None and (device != HOST or from_python):
            self.gpu, self.inferred = names_gpu(device), False
            if self.gpu:
                options["device"] = HOST
            elif device.type != "cpu":
                self.unusual = True
        if generators.is_for_gpu(options.get("generator")) and not (self.gpu or self.inferred):
            raise RuntimeError("Expected a 'cpu' device type for generator but found 'cuda'")
        if options.get("layout") not in (None, torch.strided):
            self.unusual = True
        if options.get("pin_memory"):
            self.pinned, options["pin_memory"] = True, False

    def take_seed(self) -> None:
        if self.op.random and self.seed is None:
            given = self.kwargs.get("generator")
            if given is not None and self.gpu and not (self.inferred or generators.is_for_gpu(given)):
                raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
            self.seed = generators.draw_seed(given or (generators.default if self.gpu else None))
            if "generator" in self.kwargs:
                self.kwargs["generator"] = None


def refuse_mixed_devices(tensors: Sequence[Any], targets: Sequence[Any] = ()) -> None:
    """A tensor without dimensions may be on the CPU, if it is only read."""
    if not _sees_devices():
        return
    if not any(mark.gpu and not mark.place_is_inferred for mark in map(mark_of, tensors)):
        return
    if not all(map(on_gpu, [*targets, *(each for each in tensors if each.dim())])):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
        )


def _sees_devices() -> bool:
    """In a backward pass torch moves gradients between devices itself, which cannot be seen from here."""
    return internals.backward_pass() in (None, state.checked_pass)


def is_hosts_own(tensor: Any) -> bool:
    """On the CPU, and not just a number that torch's C++ code has wrapped without passing the dispatcher."""
    return not (on_gpu(tensor) or mark_of(tensor).shared)


def fills_through_a_mask(op: Operator, args: Any, kwargs: dict[str, Any]) -> bool:
    """Torch turns a put of one number from the CPU through one mask into `masked_fill_`."""
    if op.name not in ("index_put", "index_put_"):
        return False
    indices, mark = tensors_in(args[1]), mark_of(args[2])
    accumulates = args[3] if len(args) > 3 else kwargs.get("accumulate")
    is_one_mask = len(indices) == 1 and indices[0].dtype in MASKS
    return is_one_mask and args[2].numel() == 1 and (mark.place_is_inferred or not mark.gpu) and not accumulates


def on_gpu(tensor: Any) -> bool:
    """False only for a tensor that is certainly not on the GPU."""
    mark = mark_of(tensor)
    return mark.gpu or mark.place_is_inferred


def mark_results(call: Call, new: list[Any], floating: bool) -> list[Mark]:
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
    inexact = call.inexact or op.blank or (floating and call.gpu and not op.exact)
    inherited_hint = not call.hint if op.negates else call.hint
    hint = inherited_hint if op.hint is None else op.hint
    for mark in marks:
        mark.inexact, mark.hint = inexact, hint
    if state.captured is not None:
        state.captured += marks
    return marks
