"""Finds out, before any test, whether this torch and this Triton can target the GPU at all."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler

from triton_matrix_probe import attempt
from triton_matrix_probe.compiler import remembered_tools
from triton_matrix_probe.contract.failures import Failure, describe, tagged_failure
from triton_matrix_probe.contract.records import Gpu

# Every Triton can compile for these. If the canary fails here too, the GPU is not the reason.
_KNOWN_GOOD = {"cuda": ("cuda", 80, 32), "hip": ("hip", "gfx90a", 64)}


class UnsupportedError(Exception):
    """This toolchain cannot target this GPU."""


class CannotRunError(Exception):
    """Something other than the GPU's architecture is in the way."""


def check_builds(gpu: Gpu, real: bool) -> None:
    """Call this before torch is told of a virtual GPU."""
    if gpu.vendor not in backends:
        raise UnsupportedError(
            f"this Triton has no back end for {gpu.vendor.upper()} GPUs; that needs the vendor's build"
        )
    if gpu.vendor == "intel" and not real:
        raise CannotRunError("an Intel GPU cannot be run virtually; use --on hardware on a machine that has one")
    version_for_vendor = {"amd": torch.version.hip, "nvidia": torch.version.cuda}.get(gpu.vendor)
    if not version_for_vendor:
        return  # this build only stands in for the vendor's, so its architectures say nothing
    flags = (torch._C._cuda_getArchFlags() or "").split()
    if flags and not any(_runs_on(flag, gpu.arch) for flag in flags):
        raise UnsupportedError(f"torch {torch.__version__} has no code for {gpu.arch}, only for {' '.join(flags)}")


def _runs_on(flag: str, arch: str) -> bool:
    """A cubin runs on later minors of its major version, and PTX on anything later."""
    if not (built := re.fullmatch(r"(sm|compute)_(\d+)[a-z]?", flag)):
        return flag.partition(":")[0] == arch or flag.endswith("generic")
    wanted, have = int(arch.removeprefix("sm_")), int(built[2])
    return have <= wanted and (built[1] == "compute" or have // 10 == wanted // 10)


def _canary(source, target):  # type: ignore[no-untyped-def]
    index = tl.arange(0, 64)
    tl.store(target + index, tl.load(source + index) + 1)


def check_compiler(gpu: Gpu, launch: Callable[[Any], Any]) -> None:
    """Has `launch` run the simplest of kernels."""
    if attempt.current().in_child:
        return  # the runner has, and it is for the child's own code to start CUDA
    try:
        launch(triton.jit(_canary))
    except Exception as error:
        kernel, failure = _noted_kernel(), tagged_failure(error)
        if kernel and failure and failure.kind in ("compile", "crash") and _compiles_elsewhere(kernel):
            raise UnsupportedError(f"this Triton cannot compile for {gpu.arch}: {failure.message}") from None
        raise CannotRunError(f"the simplest kernel does not run: {_reason(failure, error)}") from error
    remembered_tools.forget()
    warp_size = getattr(_noted_kernel().options, "warp_size", gpu.warp_size)
    if gpu.vendor == "amd" and warp_size != gpu.warp_size:
        raise UnsupportedError(
            f"this Triton assumes warps of {warp_size} threads on {gpu.arch}, which has {gpu.warp_size}"
        )


def _noted_kernel() -> Any:
    return next((use.kernel for step in attempt.current().trace.steps.values() for use in step.uses), None)


def _reason(failure: Failure | None, error: Exception) -> str:
    return failure.message if failure else describe(error)


def _compiles_elsewhere(kernel: Any) -> bool:
    if kernel.target.backend not in _KNOWN_GOOD:
        return False
    try:
        compiler.compile(kernel.src, target=GPUTarget(*_KNOWN_GOOD[kernel.target.backend]))
    except Exception:
        return False
    return True
