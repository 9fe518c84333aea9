"""Finds the first launch of a test at which the compiled code and the interpreted source part ways."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import triton

from triton_matrix_probe import attempt, interpreter
from triton_matrix_probe.attempt import FinishedAttempt
from triton_matrix_probe.attempt.trace import Use
from triton_matrix_probe.compiler import sources, standalone
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.failures import DeviceFault, Race, one_line, shorten
from triton_matrix_probe.interpreter.memory import region_of
from triton_matrix_probe.tiers import leeway

# The bytes of each storage, by its address.
Contents = Mapping[int, Any]

# How far rounding may move a result, as a share of the largest, by the bytes of its float type.
_ROUNDING = {1: 2.0**-2, 2: 2.0**-6, 4: 2.0**-16, 8: 2.0**-40}
_TF32_ROUNDING = 2.0**-8
# The PTX ISA leaves their last bits open. A `mul` with no rounding of its own may be fused with an `add`.
_INEXACT = re.compile(r"\.approx\.|div\.full\.|mma\S*\.f(16|32|64)\.|\bmul\.(ftz\.)?b?f\d")
# A compiler may fuse these, and take the sums of a reduction in any order.
_SUMS = re.compile(r"\b(fma|add|sub|atom|red)\.\S*f(16|32|64)")

_WITHIN_LEEWAY = "the results of {} depend on rounding, on order or on undefined values"
_UNTOLD = "whether a correct compiler may give the results of {} could not be told"


@dataclass(frozen=True)
class _Difference:
    kernel: PendingKernel
    launch: int  # counted from 1 within the test
    beyond_rounding: bool
    reproducer: str
    false_hints: Collection[str]


def rounds(ptx: str) -> bool:
    """Whether it does arithmetic on floats."""
    return bool(_SUMS.search(ptx) or _INEXACT.search(ptx))


def contents(arguments: Sequence[Any]) -> Contents:
    return {key: held.copy() for key, held in _storages(arguments).items()}


def _storages(arguments: Sequence[Any]) -> Contents:
    regions = (region_of(tensor, "") for tensor in sources.tensors_among(arguments) if tensor.numel())
    return {region.address: region.bytes for region in regions}


def _fill(arguments: Sequence[Any], wanted: Contents) -> None:
    for key, held in _storages(arguments).items():
        held[:] = wanted[key]


class Search:
    """A difference beyond rounding ends it. Failing that, it settles for the first difference of any size.

    It passes over those that a correct compiler may make.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds_left = seconds  # for finding out what a correct compiler may do
        self._excuse = ""  # for the first difference that was passed over
        self._is_beyond_rounding = False
        self._found: _Difference | None = None
        self._tf32_matters = False
        self._is_inexact = False

    @property
    def is_over(self) -> bool:
        return self._found is not None and self._found.beyond_rounding

    @property
    def may_be_the_emulators_rounding(self) -> bool:
        """Rounding to tf32 is the same on a GPU, and far outweighs the rest."""
        return self._is_inexact and not self._is_beyond_rounding and not self._tf32_matters

    def note(
        self,
        kernel: PendingKernel,
        arguments: Sequence[Any],
        grid: tuple[int, ...],
        before: Contents,
        ending: Contents | DeviceFault,
        false_hints: Collection[str],
    ) -> None:
        """Memory now holds what the interpreter left. `ending` is what the compiled code left, or its fault."""
        interpreted, emulated = contents(arguments), None if isinstance(ending, DeviceFault) else ending
        dtypes = {tensor.untyped_storage().data_ptr(): tensor.dtype for tensor in sources.tensors_among(arguments)}
        differing = [key for key in interpreted if emulated is None or (interpreted[key] != emulated[key]).any()]
        if emulated is not None and not differing:
            return
        has_dot = interpreter.kernel_for(kernel.src, kernel.target, kernel.options).has_dot
        asks_for_tf32 = has_dot and ".tf32" in kernel.assembly()
        self._tf32_matters |= asks_for_tf32
        self._is_inexact |= bool(_INEXACT.search(kernel.assembly()))
        shares = {key: _rounding(dtypes[key], asks_for_tf32) for key in interpreted}
        beyond, excuse = True, ""
        if emulated is not None:
            gaps = {key: _Gap(emulated[key], interpreted[key], dtypes[key], shares[key]) for key in differing}
            beyond = any(gap.is_beyond_rounding for gap in gaps.values())
            if beyond:
                with self._other_runs(kernel, arguments, grid, before, interpreted) as ends:
                    excuse = _excuse_for_values(ends, gaps, _storages(arguments))
            elif rounds(kernel.assembly()):
                excuse = _WITHIN_LEEWAY
        elif not isinstance(ending, Race):
            with self._other_runs(kernel, arguments, grid, before, interpreted) as ends:
                excuse = _excuse_for_fault(ends)
        self._is_beyond_rounding |= beyond
        if excuse and not (excuse is _UNTOLD and false_hints):
            self._excuse = self._excuse or excuse.format(kernel.src.name)
        elif beyond or self._found is None:
            expected = {
                key: standalone.Expected(interpreted[key], dtypes[key], shares[key] * beyond) for key in differing
            }
            script = standalone.gpu_script(
                kernel.src, kernel.target, vars(kernel.options), grid, arguments, before, expected
            )
            self._found = _Difference(kernel, attempt.current().trace.launches, beyond, script, false_hints)

    @contextlib.contextmanager
    def _other_runs(
        self, kernel: PendingKernel, arguments: Sequence[Any], grid: tuple[int, ...], before: Contents, after: Contents
    ) -> Iterator[Iterator[leeway.End]]:
        deadline = time.monotonic() + self._seconds_left
        _fill(arguments, before)
        with np.errstate(all="ignore"), contextlib.closing(leeway.runs(kernel, arguments, grid, deadline)) as ends:
            yield ends
        _fill(arguments, after)
        self._seconds_left = deadline - time.monotonic()

    def blame(self, failed: FinishedAttempt) -> FinishedAttempt:
        """For a test that passes on the interpreter."""
        found, result = self._found, failed.result
        if self._tf32_matters and not self.is_over:
            return _with_note(failed, "It passes on the interpreter, whose dots do not round their operands to tf32.")
        if self._excuse and not self.is_over:
            return _with_note(failed, f"It passes on the interpreter, but {self._excuse}.")
        if found is None:
            return failed
        if found.false_hints:
            message = f"{found.kernel.src.name} gives the compiler a false {min(found.false_hints)}. {result.message}"
            return replace(failed, result=replace(result, message=one_line(message)))
        message = (
            f"Triton {triton.__version__} compiles this kernel wrongly for sm_{found.kernel.target.arch}: "
            f"launch {found.launch}, of {found.kernel.src.name}, is the first to differ "
            f"from the interpreter{'' if found.beyond_rounding else ', by no more than rounding'}. {result.message}"
        )
        return replace(
            failed,
            result=replace(result, message=one_line(message)),
            wrong_configs=[Use(found.kernel, launched=True)],
            reproducer=found.reproducer,
        )


def _excuse_for_values(ends: Iterator[leeway.End], gaps: Mapping[int, _Gap], storages: Contents) -> str:
    """Triton is blamed only if every other run was made, and they do not account for the difference."""
    excuse = ""
    for end in ends:
        if end in (leeway.End.FAULTED, leeway.End.GAVE_UP):
            excuse = _UNTOLD
            continue
        for key, gap in gaps.items():
            gap.allow_for(storages[key])
        if all(gap.is_within_leeway for gap in gaps.values()):
            return _WITHIN_LEEWAY
    return excuse


def _excuse_for_fault(ends: Iterator[leeway.End]) -> str:
    """An address may come of a rounding or of an undefined value, too."""
    end = next((end for end in ends if end is not leeway.End.FINISHED), None)
    return "" if end is None else _UNTOLD if end is leeway.End.GAVE_UP else _WITHIN_LEEWAY


def _rounding(dtype: Any, asks_for_tf32: bool) -> float:
    return max(_ROUNDING[dtype.itemsize], _TF32_ROUNDING * asks_for_tf32) if dtype.is_floating_point else 0.0


def _with_note(failed: FinishedAttempt, note: str) -> FinishedAttempt:
    return replace(failed, result=replace(failed.result, log=shorten(f"{note}\n{failed.result.log}")))


class _Gap:
    """The elements of one storage in which the compiled code and the source differ by more than rounding."""

    def __init__(self, actual: Any, expected: Any, dtype: Any, share: float) -> None:
        self._dtype = dtype if len(actual) % dtype.itemsize == 0 else torch.uint8
        unequal = torch.from_numpy((actual != expected).reshape(-1, self._dtype.itemsize).any(axis=1))
        actual, expected = self._numbers(actual, unequal), self._numbers(expected, unequal)
        # Only what differs sets the scale, since the rest of a storage may be garbage.
        scale = float(expected.nan_to_num(0, 0, 0).abs().max())
        distances = _distances(actual, expected)
        is_far = distances > share * scale if share else torch.ones_like(distances, dtype=torch.bool)
        self._places = unequal.nonzero()[is_far, 0]
        self._expected, self._distances = expected[is_far], distances[is_far]
        self._is_reached = torch.zeros_like(self._distances, dtype=torch.bool)

    @property
    def is_beyond_rounding(self) -> bool:
        return len(self._places) > 0

    @property
    def is_within_leeway(self) -> bool:
        """Most elements will do, since a few runs do not move every one that could move."""
        return 2 * int(self._is_reached.sum()) >= len(self._places)

    def allow_for(self, other: Any) -> None:
        """Takes what another correct run has left."""
        moved = _distances(self._numbers(other, self._places), self._expected)
        self._is_reached |= (moved > 0) & (moved >= self._distances)

    def _numbers(self, content: Any, places: Any) -> Any:
        elements = torch.from_numpy(content).view(-1, self._dtype.itemsize)[places]
        return elements.view(self._dtype).flatten().double()


def _distances(one: Any, other: Any) -> Any:
    """A NaN is infinitely far from any number."""
    same = (one == other) | (one.isnan() & other.isnan())
    return (one - other).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0)
