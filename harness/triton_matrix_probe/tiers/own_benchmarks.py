"""The benchmark that a suite chose for an autotuner, with `do_bench` or `use_cuda_graph`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import triton.testing
from triton.runtime import autotuner


def benchmark_of(tuner: Any) -> Callable[..., Any] | None:
    """None if it times its configs in Triton's usual way."""
    benchmark: Callable[..., Any] | None = getattr(tuner, "do_bench", None)
    if getattr(tuner, "use_cuda_graph", False):
        return benchmark or _in_a_graph
    # The autotuner makes one of its own from `warmup` and `rep`.
    is_usual = benchmark is triton.testing.do_bench or getattr(benchmark, "__module__", "") == autotuner.__name__
    return None if is_usual else benchmark


def _in_a_graph(launch: Callable[[], None], quantiles: Any) -> Any:
    """What an autotuner does that is too old to hold its benchmark."""
    with torch.cuda.stream(torch.cuda.Stream()):
        return triton.testing.do_bench_cudagraph(launch, return_mode="median")
