"""A tensor on the virtual GPU that multiprocessing sends to another process arrives on the GPU, but as a copy."""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_tensor

from triton_matrix_probe.fake_cuda.marks import mark_of
from triton_matrix_probe.runner.journal import Journal, Note


def install(journal: Journal) -> None:
    def reduce(tensor: Any) -> Any:
        if not tensor.is_cuda:
            return reduce_tensor(tensor)
        journal.write(Note(unreliable="it sends a GPU's tensor to another process, which gets a copy on a virtual GPU"))
        copy = tensor.detach().cpu()
        return _rebuild, (copy, mark_of(copy).unknown, type(tensor), tensor.requires_grad)

    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, reduce)


def _rebuild(copy: Any, unknown: bool, kind: type, requires_grad: bool) -> Any:
    tensor = copy.cuda()
    if unknown:
        mark_of(tensor).forget_values()
    return kind(tensor, requires_grad) if kind is torch.nn.Parameter else tensor.requires_grad_(requires_grad)
