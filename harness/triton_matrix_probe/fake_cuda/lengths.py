"""The functions of torch that keep the lengths of sequences on the CPU, beside sequences on the GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import internals, reading, tensors
from triton_matrix_probe.fake_cuda.internals import Plain
from triton_matrix_probe.fake_cuda.marks import mark_of
from triton_matrix_probe.unknowns import guesses
from triton_matrix_probe.unknowns.nested import replaced


def _taking_lengths_anywhere(loss: Callable[..., Any]) -> Callable[..., Any]:
    """Torch turns them into lists. Under a dispatch mode it computes with the tensors instead, wherever they are."""

    @functools.wraps(loss)
    def function(log_probs: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = replaced((args, kwargs), Plain, lambda each: each.to(log_probs.device))
        return loss(log_probs, *args, **kwargs)

    return function


def _repacking(repack: Callable[..., Any]) -> Callable[..., Any]:
    """It reads one tensor of lengths straight from memory, and writes another, whatever the sequences hold."""

    def function(data: Any, lengths: Any, *args: Any) -> Any:
        if internals.is_tracing() or not data.is_cuda:
            return repack(data, lengths, *args)
        if not mark_of(lengths).place_is_inferred and lengths.is_cuda:
            raise RuntimeError("'lengths' argument should be a 1D CPU int64 tensor, but got 1D cuda:0 Long tensor")
        if not reading.available([lengths], sizes=True):
            guesses.give_up("the lengths of packed sequences depend on values that no kernel computed")
        data, lengths = repack(data, lengths, *args)
        mark = mark_of(tensors.put(lengths, gpu=False))
        mark.unknown = mark.inexact = False
        return data, lengths

    return function


def install() -> None:
    torch.ctc_loss = _taking_lengths_anywhere(torch.ctc_loss)
    internals.replace_sequence_packers(_repacking)
