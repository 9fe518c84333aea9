"""Kernels are not written to Triton's own cache, so a test that lists what is in it has no verdict."""

from __future__ import annotations

import os
import sys
from typing import Any

from triton_matrix_probe import attempt
from triton_matrix_probe.unknowns import disk, guesses
from triton_matrix_probe.unknowns.frames import suites_frames

# Where the cache lies within the folder that each names.
_VARIABLES = {"TRITON_CACHE_DIR": "", "TRITON_HOME": ".triton/cache"}

_REASON = "it looks for compiled kernels in Triton's cache, and triton-matrix keeps them in its own"

# Each that has been named, since a test may put the variable back before it looks. They end with a separator.
_folders: set[str] = set()


def note_variable(name: str, folder: Any) -> None:
    if name in _VARIABLES and folder and (path := disk.path_of(folder)):
        _folders.add(os.path.join(path, _VARIABLES[name], ""))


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
    for name in _VARIABLES:
        note_variable(name, os.environ.get(name))
    note_variable("TRITON_HOME", os.path.expanduser("~"))
