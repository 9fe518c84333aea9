"""Kernels are not written to Triton's own cache, so a test that lists what is in it has no verdict."""

from __future__ import annotations

import os
import sys
from typing import Any

from triton_matrix_probe import attempt
from triton_matrix_probe.unknowns import disk, guesses
from triton_matrix_probe.unknowns.frames import suites_frames

VARIABLE = "TRITON_CACHE_DIR"

_REASON = "it looks for compiled kernels in Triton's cache, and triton-matrix keeps them in its own"

# Each that has been named, since a test may put the variable back before it looks. They end with a separator.
_folders: set[str] = set()


def note_folder(folder: Any) -> None:
    if folder and (path := disk.path_of(folder)):
        _folders.add(os.path.join(path, ""))


def holds(folder: Any) -> bool:
    return os.path.join(disk.path_of(folder), "").startswith(tuple(_folders))


def note_listing() -> None:
    """A check of each file would pass for want of any. But what a fixture lists, it is more likely to delete."""
    callers = [frame.f_back for frame in suites_frames(sys._getframe()) if frame.f_back]
    if any(each.f_globals.get("__name__") in ("_pytest.python", "unittest.case") for each in callers):
        guesses.note_refusal(_REASON)
    else:
        attempt.current().guess_log.unreliable = _REASON


def install() -> None:
    note_folder(os.environ.get(VARIABLE))
    note_folder(os.path.expanduser("~/.triton/cache"))
