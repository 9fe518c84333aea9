"""Tells whoever listens when the suite is given a timing of its kernels, which on a CPU is pretend."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from triton_matrix_probe import attempt

listeners: list[Callable[[], None]] = []

_last_reading: tuple[Callable[[], object], int] = (lambda: None, 0)  # the attempt, and its launches until then


def note_given() -> None:
    for listener in listeners:
        listener()


def note_clock_reading() -> None:
    """Two of them make a timing if a launch lies between."""
    global _last_reading
    this, (earlier, launches) = attempt.current(), _last_reading
    _last_reading = weakref.ref(this), this.trace.launches
    if earlier() is this and launches != this.trace.launches:
        note_given()
