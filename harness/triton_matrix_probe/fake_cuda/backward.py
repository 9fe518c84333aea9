"""Runs backward passes on a thread of their own, as torch does for a GPU's tensors.

That thread sees none of the caller's `threading.local` values, and its context variables only if that torch passes
them on. Triton keeps its allocator in one.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from triton_matrix_probe.fake_cuda import internals
from triton_matrix_probe.fake_cuda.marks import mark_of, state
from triton_matrix_probe.fake_cuda.operators import tensors_in


@functools.cache
def _device_thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "pt_autograd")


def _run(backward: Callable[[], Any], roots: Any) -> Any:
    if not internals.backward_changes_thread() or not any(mark_of(each).gpu for each in tensors_in(roots)):
        return backward()
    torch_state, own_state = internals.thread_state(), dict(vars(state))

    def as_the_caller() -> Any:
        vars(state).clear()
        vars(state).update(own_state)
        with torch_state:
            return backward()

    running = _device_thread().submit(as_the_caller)
    try:
        return running.result()
    finally:
        if not running.done():  # the caller was interrupted, and later passes must not queue behind this one
            _device_thread.cache_clear()


def install() -> None:
    internals.run_backward_through(_run)
    os.register_at_fork(after_in_child=_device_thread.cache_clear)
