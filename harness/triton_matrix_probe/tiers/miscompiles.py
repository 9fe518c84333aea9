"""Finds the first launch of a test at which the compiled code and the interpreted source part ways."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import triton

from triton_matrix_probe import attempt, interpreter
from triton_matrix_probe.attempt import FinishedAttempt
from triton_matrix_probe.attempt.trace import Use
from triton_matrix_probe.compiler import sources, standalone
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.failures import one_line, shorten
from triton_matrix_probe.interpreter.memory import region_of

# The bytes of each storage, by its address.
Contents = Mapping[int, Any]

# How far rounding may move a result, as a share of the largest, by the bytes of its float type.
_ROUNDING = {1: 2.0**-2, 2: 2.0**-6, 4: 2.0**-16, 8: 2.0**-40}
_TF32_ROUNDING = 2.0**-8
# The PTX ISA leaves their last bits open. A `mul` with no rounding of its own may be fused with an `add`.
_INEXACT = re.compile(r"\.approx\.|div\.full\.|mma\S*\.f(16|32|64)\.|\bmul\.(ftz\.)?b?f\d")


@dataclass(frozen=True)
class _Difference:
    kernel: PendingKernel
    launch: int  # counted from 1 within the test
    beyond_rounding: bool
    reproducer: str
    false_hints: Collection[str]


def contents(arguments: Sequence[Any]) -> Contents:
    regions = (region_of(tensor, "") for tensor in sources.tensors_among(arguments) if tensor.numel())
    return {region.address: region.bytes.copy() for region in regions}


class Search:
    """A difference beyond rounding ends it. Failing that, it settles for the first difference of any size."""

    def __init__(self) -> None:
        self._found: _Difference | None = None
        self._tf32_matters = False
        self._is_inexact = False

    @property
    def is_over(self) -> bool:
        return self._found is not None and self._found.beyond_rounding

    @property
    def may_be_the_emulators_rounding(self) -> bool:
        """Rounding to tf32 is the same on a GPU, and far outweighs the rest."""
        return self._is_inexact and not self.is_over and not self._tf32_matters

    def note(
        self,
        kernel: PendingKernel,
        arguments: Sequence[Any],
        grid: Sequence[int],
        before: Contents,
        emulated: Contents | None,
        false_hints: Collection[str],
    ) -> None:
        """Memory now holds what the interpreter left. `emulated` is None if the compiled code faulted."""
        interpreted = contents(arguments)
        dtypes = {tensor.untyped_storage().data_ptr(): tensor.dtype for tensor in sources.tensors_among(arguments)}
        differing = [key for key in interpreted if emulated is None or (interpreted[key] != emulated[key]).any()]
        if emulated is not None and not differing:
            return
        asks_for_tf32 = ".tf32" in kernel.assembly() and interpreter.has_dot(kernel.src, kernel.target, kernel.options)
        self._tf32_matters |= asks_for_tf32
        self._is_inexact |= bool(_INEXACT.search(kernel.assembly()))
        shares = {key: _rounding(dtypes[key], asks_for_tf32) for key in interpreted}
        beyond = emulated is None or not all(
            _is_near(emulated[key], interpreted[key], dtypes[key], shares[key]) for key in differing
        )
        if beyond or self._found is None:
            expected = {
                key: standalone.Expected(interpreted[key], dtypes[key], shares[key] * beyond) for key in differing
            }
            script = standalone.gpu_script(
                kernel.src, kernel.target, vars(kernel.options), grid, arguments, before, expected
            )
            self._found = _Difference(kernel, attempt.current().trace.launches, beyond, script, false_hints)

    def blame(self, failed: FinishedAttempt) -> FinishedAttempt:
        """For a test that passes on the interpreter."""
        found, result = self._found, failed.result
        if found is None:
            return failed
        if self._tf32_matters and not found.beyond_rounding:
            note = "It passes on the interpreter, whose dots do not round their operands to tf32."
            return replace(failed, result=replace(result, log=shorten(f"{note}\n{result.log}")))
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


def _rounding(dtype: Any, asks_for_tf32: bool) -> float:
    return max(_ROUNDING[dtype.itemsize], _TF32_ROUNDING * asks_for_tf32) if dtype.is_floating_point else 0.0


def _is_near(actual: Any, expected: Any, dtype: Any, share: float) -> bool:
    if not share or len(actual) % dtype.itemsize:
        return False
    actual, expected = (torch.from_numpy(each).view(dtype).double() for each in (actual, expected))
    # Only what differs sets the scale, since the rest of a storage may be garbage.
    largest = expected[actual != expected].nan_to_num(0, 0, 0).abs()
    scale = float(largest.max()) if len(largest) else 0.0
    return bool(torch.isclose(actual, expected, rtol=0, atol=share * scale, equal_nan=True).all())
