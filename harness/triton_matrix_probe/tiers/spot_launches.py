"""Describes a launch on the virtual GPU for a spot check, and keeps none of its tensors alive."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from triton_matrix_probe import attempt, fake_cuda
from triton_matrix_probe.compiler import sources, standalone
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.fake_cuda import limits, recipes, tensors
from triton_matrix_probe.fake_cuda.marks import Mark, mark_of, state
from triton_matrix_probe.spot_checks.launches import Argument, Launch, Pointer, Storage
from triton_matrix_probe.spot_checks.reasons import UNKNOWN_INDICES, Unchecked
from triton_matrix_probe.unknowns import flow

# Integers may be indices, which cannot be made up. Floats can, so only those that cost nothing are taken.
_MOST_INTEGER_BYTES, _MOST_FLOAT_BYTES = 1 << 20, 1 << 16
_MOST_WORK_FOR_INTEGERS = 1 << 22
_UNREADABLE = "an argument is neither a tensor nor a number"


@dataclass(frozen=True)
class Spot:
    launch: Launch
    views: Sequence[Any]  # its arguments, for a script


def note(kernel: PendingKernel, arguments: Sequence[Any], accepted: limits.Launch) -> None:
    """The first launch of each config in an attempt gets a `Spot`, or the reason why it has none."""
    spots = attempt.current().trace.spots
    if kernel in spots:
        return
    # An autotuner's configs have the same tensors, which are kept once.
    latest = next(reversed(spots.values()), None)
    kept = {each: each for each in latest.launch.storages} if isinstance(latest, Spot) else {}
    try:
        spots[kernel] = _spot(kernel, accepted.grid, arguments, kept)
    except Unchecked as reason:
        spots[kernel] = str(reason)
    except Exception:  # An argument may be any object of the suite's, and the test must not hear of this.
        spots[kernel] = _UNREADABLE


def _spot(kernel: PendingKernel, grid: Sequence[int], arguments: Sequence[Any], kept: dict[Storage, Storage]) -> Spot:
    log = attempt.current().guess_log
    # A guess in an `assert` may size a tensor too, and one of an earlier test may live on in a fixture.
    guesses = {*flow.of_running_statement(), *(each for each in log.guesses.values() if each.steers or each.plain)}
    if not kernel.key or kernel.request.job.first_stage != "ttir":
        raise Unchecked("it is written in Gluon, or the suite changes the compiler")
    if kernel.options.num_ctas > 1 or kernel.uses_descriptors:
        raise Unchecked("it uses clusters or tensor descriptors")
    if any(guess.kind is int for guess in guesses):
        raise Unchecked(UNKNOWN_INDICES)

    places: dict[Mark, int] = {}
    storages: list[Storage] = []
    described: list[Argument] = []
    for name, value in sources.ir_arguments(kernel.src, sources.named_arguments(kernel.src, arguments)):
        if isinstance(value, (int, float)):  # A subclass is not asked, since it may be an unknown number.
            described.append(float.__float__(value) if isinstance(value, float) else int.__int__(value))
            continue
        tensor, offset = _pointed_at(value)
        if places.setdefault(mark_of(tensor), len(storages)) == len(storages):
            storage = _storage(name, tensor)
            storages.append(kept.get(storage, storage))
        described.append(Pointer(places[mark_of(tensor)], offset))

    # A number that the host computed from an address may lead from one tensor to another.
    has_addresses = any(mark in tensors.addressed for mark in places)
    has_guessed_numbers = any(guess.kind is not bool for guess in log.guesses.values())
    certain = not (guesses or has_guessed_numbers or log.readings or log.inherited or log.unfollowed or has_addresses)
    certain &= state.captured is None  # A CUDA graph's inputs are filled in before it is replayed.
    views = standalone.with_views(list(map(_unwrapped, arguments)), lambda tensor: places[mark_of(tensor)])
    return Spot(Launch(tuple(grid), tuple(described), tuple(storages), certain), views)


def _pointed_at(argument: Any) -> tuple[Any, int]:
    """A tensor, and an offset in its storage. Triton takes any object with a `data_ptr`, and libraries wrap tensors."""
    if found := sources.tensors_among([argument]):
        return found[0], found[0].storage_offset() * found[0].element_size()
    for tensor in sources.tensors_among(list(vars(argument).values())):
        offset = argument.data_ptr() - tensors.address_shown(tensor.untyped_storage())
        if 0 <= offset < tensor.untyped_storage().nbytes():
            return tensor, offset
    raise Unchecked(_UNREADABLE)


def _unwrapped(argument: Any) -> Any:
    """No script can hold a library's own wrapper."""
    return next(iter(sources.tensors_among([argument])), object()) if hasattr(argument, "data_ptr") else argument


def _storage(name: str, tensor: Any) -> Storage:
    mark = mark_of(tensor)
    size = tensor.untyped_storage().nbytes()
    if mark.unusual:
        raise Unchecked(_UNREADABLE)
    if tensor.is_floating_point() or tensor.is_complex():
        is_known = size <= _MOST_FLOAT_BYTES and not (mark.unknown or mark.recipe or mark.inexact)
    else:
        is_known = size <= _MOST_INTEGER_BYTES and recipes.materialise(tensor, _MOST_WORK_FOR_INTEGERS)
    if not is_known or not size:
        return Storage(name, size)
    with fake_cuda.plain():
        return Storage(name, size, ctypes.string_at(tensor.untyped_storage().data_ptr(), size), not mark.inexact)
