"""Kernels are not written to Triton's own cache, so a test that looks for them there has no verdict."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from triton.runtime import cache

from triton_matrix_probe import attempt
from triton_matrix_probe.unknowns import disk, guesses
from triton_matrix_probe.unknowns.frames import is_the_suites, suites_frames

# Where the cache lies within the folder that each names.
_VARIABLES = {"TRITON_CACHE_DIR": "", "TRITON_HOME": ".triton/cache"}
_OF_A_COMPILE = (".source", ".ttir", ".ttgir", ".llir", ".ptx", ".cubin", ".amdgcn", ".hsaco", ".json")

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


def note_search(path: str) -> None:
    """For a file by its name. Each compile would have a folder of its own, right in the cache."""
    is_in_place = os.path.join(os.path.dirname(os.path.dirname(path)), "") in _folders
    if is_in_place and path.endswith(_OF_A_COMPILE) and not os.path.exists(path):
        guesses.note_refusal(_REASON)


def _watching_the_suite(has_file: Callable[[Any, str], bool]) -> Callable[[Any, str], bool]:
    @functools.wraps(has_file)
    def method(manager: Any, filename: str) -> bool:
        asker = sys._getframe(1)
        while asker.f_back and asker.f_globals is vars(cache):
            asker = asker.f_back
        # A library may keep JSON of its own there, and ask for it first.
        if is_the_suites(asker) and (filename.startswith("__grp__") or not filename.endswith(".json")):
            note_search(os.path.join(disk.path_of(manager.cache_dir), filename))
        return has_file(manager, filename)

    return method


def install() -> None:
    cache.FileCacheManager.has_file = _watching_the_suite(cache.FileCacheManager.has_file)
    for name in _VARIABLES:
        note_variable(name, os.environ.get(name))
    note_variable("TRITON_HOME", os.path.expanduser("~"))
