"""What `torch.empty` holds: zeros, as a GPU's fresh memory often does, unless a tier asks for garbage."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import shapes
from triton_matrix_probe.fake_cuda.marks import Mark, mark_of, storage_of

# Tensors take them in turn, so two paddings differ. Huge ones would make endless loops and sizes, and a NaN passes
# a check such as `not error > tolerance`.
_GARBAGE = (112, 40, 96, 48, 80, 56, 64)
_FILLED_BY_ELEMENT = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int16, torch.int32, torch.long)


@dataclass(eq=False)
class Garbage:
    """That of one attempt."""

    is_on: bool = False
    tensors: int = 0  # that were filled with it
    met_older: bool = False  # The attempt used a tensor that an earlier one had filled, and the suite has kept.


current = Garbage()
_filled: weakref.WeakKeyDictionary[Mark, Garbage] = weakref.WeakKeyDictionary()


def start_afresh() -> None:
    global current
    current = Garbage()


def fill(tensor: Any, on_gpu: bool) -> None:
    """Never with what the host's allocator left, since the same run must give the same verdict."""
    storage, value = storage_of(tensor), _GARBAGE[current.tensors % len(_GARBAGE)]
    if not (current.is_on and on_gpu and storage.nbytes()):
        storage.fill_(0)
        return
    if tensor.dtype in _FILLED_BY_ELEMENT:
        elements = shapes.view_of(storage, tensor.dtype, 0, (storage.nbytes() // tensor.element_size(),), (1,))
    else:
        elements = shapes.view_of(storage, torch.uint8, 0, (storage.nbytes(),), (1,))
    elements.fill_(1 if tensor.dtype == torch.bool else value)
    elements[1::3].zero_()  # or what nothing wrote would pass a check such as `y > 0`
    current.tensors += 1
    _filled[mark_of(tensor)] = current


def note_use(read: Any, replaced: Any = ()) -> None:
    if not _filled:
        return
    current.met_older |= any(_filled.get(mark_of(each), current) is not current for each in read)
    for each in replaced:
        _filled.pop(mark_of(each), None)
