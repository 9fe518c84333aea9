"""Counts the GPU's memory, which the large tensors of a test may fill although they take none of this machine's."""

from __future__ import annotations

import weakref

import torch

from triton_matrix_probe.fake_cuda.device import fact
from triton_matrix_probe.fake_cuda.marks import Mark, names_gpu
from triton_matrix_probe.unknowns import guesses

_WORTH_COUNTING = 16 << 20
# Any GPU has this much. Below it the size is not asked for, so GPUs that differ only in that share a run.
_FITS_ANY_GPU = 2 << 30

_sizes: weakref.WeakKeyDictionary[Mark, int] = weakref.WeakKeyDictionary()


class _Allowed:
    fraction = 1.0  # of the GPU's memory


def set_fraction(fraction: float, device: int) -> None:
    names_gpu(device)
    _Allowed.fraction = fraction


def get_fraction(device: int) -> float:
    names_gpu(device)
    return _Allowed.fraction


def start_afresh() -> None:
    """When what earlier tests left is freed is up to the garbage collector, so it is not counted."""
    _sizes.clear()


def refuse_if_too_large(nbytes: int) -> None:
    """For a tensor that a real run is certain to ask for."""
    if _exceeds_the_gpu(nbytes):
        asked, capacity = nbytes / 2**30, fact("memory_bytes") / 2**30
        platform = "HIP" if torch.version.hip else "CUDA"
        raise torch.cuda.OutOfMemoryError(
            f"{platform} out of memory. Tried to allocate {asked:.2f} GiB. "
            f"GPU 0 has a total capacity of {capacity:.2f} GiB"
        )


def note(mark: Mark, nbytes: int) -> None:
    """A GPU's operators make other temporary tensors than the CPU's, so too many at once prove no failure."""
    if nbytes < _WORTH_COUNTING:
        return
    _sizes[mark] = nbytes
    if _exceeds_the_gpu(sum(size for each, size in list(_sizes.items()) if each.gpu)):
        guesses.note_unproven("its tensors take more memory than this GPU has")


def _exceeds_the_gpu(nbytes: int) -> bool:
    return nbytes > _FITS_ANY_GPU * _Allowed.fraction and nbytes > fact("memory_bytes") * _Allowed.fraction
