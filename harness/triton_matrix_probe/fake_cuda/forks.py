"""CUDA does not survive a fork: once a process has started it, no child that it forks can use the GPU."""

from __future__ import annotations

import os

started = False
_is_bad = False


def start() -> None:
    """For what meets the driver but needs no context, such as counting the GPUs."""
    global started
    started = True


def use() -> None:
    if _is_bad:
        raise RuntimeError(
            "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, you must use the "
            "'spawn' start method"
        )
    start()


def is_bad() -> bool:
    return _is_bad


def watch() -> None:
    """From here on. What the probe has done with the GPU so far does not count."""
    global started
    started = False
    os.register_at_fork(after_in_child=_after_fork)


def _after_fork() -> None:
    global _is_bad
    _is_bad = started
