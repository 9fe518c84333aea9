"""The torch side of the virtual GPU: CPU tensors that say `cuda:0`, and whose values are computed only if needed.

tensors, factories, autocast               what the suite sees of tensors
dlpack, lengths                            tensors whose device no operator tells
cuda, streams, generators, backward        what it sees of the GPU
seeds                                      where each test's random numbers start
dispatch, operators, calls, evaluation     what happens to each operator
indices, memory                            what a GPU would refuse of one that is not computed
capture                                    what may not happen while a graph is captured
refusals, determinism, attention           what torch's CUDA kernels refuse, and its CPU kernels take
offsets                                    the storages that a kernel can reach from another
registered, composites                     the suite's own kernels for operators
marks, shapes, recipes, arithmetic         what is known of a storage, and how its values are laid out or computed
gpu_numbers, unwritten                     the values that only a GPU gives, and those of `torch.empty`
tracing, dynamo, inductor, imports         what `torch.compile` needs
reading                                    values on their way to Python
device, limits, tensor_maps                the target's facts, and what it accepts of a launch
driver, c_modules                          Triton's own driver and launcher, built for it
driver_library, driver_calls               the stand-in for the vendor's library, and its answers
"""

from __future__ import annotations

import importlib
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.fake_cuda import (
    attention,
    autocast,
    backward,
    cuda,
    dispatch,
    dlpack,
    dynamo,
    factories,
    internals,
    lengths,
    memory,
    offsets,
    reading,
    recipes,
    registered,
    seeds,
    tensors,
    tracing,
)
from triton_matrix_probe.fake_cuda.calls import on_gpu
from triton_matrix_probe.fake_cuda.marks import mark_of, state
from triton_matrix_probe.fake_cuda.streams import unknown_time
from triton_matrix_probe.unknowns import guesses
from triton_matrix_probe.unknowns.scalars import Unknown, UnknownBool, UnknownInt, guessed

__all__ = [
    "install",
    "kernel_argument",
    "launched",
    "on_gpu",
    "plain",
    "preload",
    "real_values",
    "start_afresh",
    "unknown_time",
]

# Triton specialises a kernel for an integer that is 1 or a multiple of 16. This one stands for all the others.
_ORDINARY_INTEGER = 17


def preload() -> None:
    """Imports, before forking, what every process would. It changes nothing, so a real GPU can follow."""
    with suppress(ImportError):
        importlib.import_module("numpy.random")


def install() -> None:
    """Gives this process a GPU, for good. If the tier computes values, none is guessed."""
    for part in (tensors, factories, dlpack, lengths, reading, cuda, attention, seeds, autocast, registered, backward):
        part.install()
    for part in (tracing, dynamo):  # which adapt what the others have replaced
        part.install()
    internals.disable_torchscript()
    # Filling uninitialised memory would touch it.
    torch.utils.deterministic.fill_uninitialized_memory = False
    internals.replace_native_cuda_kernels(dispatch.run_torchs_own)
    internals.enter_on_this_thread(dispatch.MODE)
    start_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def start_thread_with_gpu(thread: threading.Thread) -> None:
        internals.enter_on_this_thread(dispatch.MODE)
        start_thread(thread)

    threading.Thread._bootstrap_inner = start_thread_with_gpu  # type: ignore[attr-defined]


def start_afresh(test: str) -> None:
    """Before each attempt."""
    state.captured = None
    memory.start_afresh()
    seeds.begin_attempt(test)


def launched(written: Iterable[Any], anywhere: bool) -> None:
    """A kernel was compiled and not run. With `anywhere`, it stores through addresses that it holds as integers."""
    guesses.note_launch()
    marks = list(map(mark_of, written))
    marks += tensors.addressed if anywhere else offsets.within_reach(marks)
    for mark in marks:
        mark.forget_values()
    if state.captured is not None:
        state.captured += marks
    state.last_on_gpu = True


@contextmanager
def plain() -> Iterator[None]:
    """Torch as it is without a virtual GPU."""
    with internals.without_dispatch(), tensors.hidden():
        yield


@contextmanager
def real_values(arguments: Iterable[Any]) -> Iterator[None]:
    """Like `plain`, with the values of these tensors in their memory, to be read and written."""
    for tensor in arguments:
        if not recipes.materialise(tensor, reading.STEERING_BUDGET):
            guesses.give_up("a kernel would have to be executed on unknown values")
        recipes.before_write(mark_of(tensor))
    with plain():
        yield
    state.last_on_gpu = True


def kernel_argument(value: Any, constexpr: bool) -> Any:
    """What to compile a kernel for, given this argument."""
    if not isinstance(value, Unknown):
        if constexpr and attempt.current().guess_log.guesses and isinstance(value, (int, float)):
            attempt.current().guess_log.arguments.append(repr(value))
        return value
    if isinstance(value, UnknownBool):
        return bool(value) if constexpr else value.hint
    if constexpr:
        guesses.give_up("a kernel's constexpr depends on values that no kernel computed")
    return _ORDINARY_INTEGER if isinstance(value, UnknownInt) else guessed(value)
