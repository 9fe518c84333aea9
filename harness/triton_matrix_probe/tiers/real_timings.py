"""Tells `attempt.timings` when the suite times something on a real GPU, as a virtual one does by itself."""

from __future__ import annotations

import functools
from typing import Any

import torch

from triton_matrix_probe.attempt import timings
from triton_matrix_probe.tiers import choices
from triton_matrix_probe.unknowns import instruments


def watch() -> None:
    torchs_own = torch.cuda.Event.elapsed_time

    @functools.wraps(torchs_own)
    def elapsed_time(*args: Any, **kwargs: Any) -> Any:
        if not choices.one_is_being_made():  # Triton's autotuner keeps its timings to itself.
            timings.note_given()
        return torchs_own(*args, **kwargs)

    torch.cuda.Event.elapsed_time = elapsed_time
    instruments.watch_timers()
