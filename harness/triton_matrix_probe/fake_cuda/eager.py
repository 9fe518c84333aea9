"""Runs what `torch.compile` and TorchScript would compile as the plain Python that it is."""

from __future__ import annotations

import inspect
import os
import sys
from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.fake_cuda import internals


def _unchanged(function: Any = None, *args: Any, **kwargs: Any) -> Any:
    return _unchanged if function is None else function


def _compile(model: Any = None, **options: Any) -> Any:
    if sys._getframe(1).f_code.co_flags & inspect.CO_OPTIMIZED:  # called by a function, and not to decorate one
        attempt.current().guess_log.unreliable = (
            "a check failed, and may be about torch.compile, which runs eagerly here"
        )
    return _unchanged(model)


def install() -> None:
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    # That variable would do, but these would still take seconds to import dynamo.
    torch.compile = _compile
    torch.compiler.disable = lambda fn=None, *args, **kwargs: _unchanged(fn)
    torch.compiler.reset = lambda: None
    internals.disable_torchscript()
