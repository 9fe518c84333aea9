"""Tells the frames of the suite and its libraries from those of what runs it."""

from __future__ import annotations

from collections.abc import Iterator
from types import FrameType

from triton_matrix_probe.unknowns import holders


def is_the_suites(frame: FrameType) -> bool:
    """Code that was generated has no statements to read, so it counts as part of its caller's."""
    module = frame.f_globals.get("__name__")
    return isinstance(module, str) and holders.is_the_suites(module) and not frame.f_code.co_filename.startswith("<")


def suites_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """From this one outwards, as far as the test, fixture or import that pytest began."""
    while frame and frame.f_globals.get("__name__") != "_pytest.runner":
        if is_the_suites(frame):
            yield frame
        frame = frame.f_back
