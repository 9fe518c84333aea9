"""Takes the data files that a library writes into its own folder, and those that are named after the GPU.

Those folders cannot be mirrored, since code is loaded from them. So each such file is put elsewhere, one by one.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable
from os.path import basename, dirname, isabs, isdir, isfile, join, normpath, realpath
from typing import Any

from triton_matrix_probe.compiler import places
from triton_matrix_probe.runner.files import file_calls
from triton_matrix_probe.runner.files.file_calls import Use
from triton_matrix_probe.runner.journal import Journal, Note

SAVED_DATA = (".json", ".jsonl", ".yaml", ".yml", ".toml", ".csv", ".txt", ".pkl", ".pickle", ".pt", ".npy", ".cache")
_SUFFIX = re.compile(r"\.[a-z]+")
_OF_PYTEST = re.compile(r"test_.*\.py|.*_test\.py|conftest\.py")


class Stash:
    """It has a folder for each file, under the file's whole path. The folder is empty if the file was removed."""

    def __init__(self, scratch: str, names_gpu: Callable[[str], bool]) -> None:
        self._scratch = scratch
        self._top = join(scratch, "stash")
        self._names_gpu = names_gpu

    def install(self) -> None:
        file_calls.listen(self._divert)
        file_calls.on_event("os.rename", self._move_folder)
        file_calls.on_event("shutil.rmtree", self._remove_folder)

    def _divert(self, path: str, use: Use) -> str:
        name = normpath(path)
        if use is Use.LIST and self._place_of(name):
            self._cast_doubt()
        is_data = any(suffix in SAVED_DATA for suffix in _SUFFIX.findall(basename(name)))
        if not is_data or name.startswith(self._scratch) or isdir(name):
            return path
        if use in (Use.WRITE, Use.REPLACE):
            if not self._place_of(name) and self._may_hold_timings(name):
                os.makedirs(self._top + realpath(name), exist_ok=True)
                if isfile(name):
                    shutil.copy2(name, join(self._place_of(name), basename(realpath(name))))
            if self._place_of(name):
                self._cast_doubt()
        place = self._place_of(name)
        return join(place, basename(place)) if place else path

    def _place_of(self, path: str) -> str:
        """The folder that stands for a file, or for a folder with such files in it, or ""."""
        if not isdir(self._top):
            return ""
        place = self._top + realpath(path)
        return place if isdir(place) else ""

    def _may_hold_timings(self, path: str) -> bool:
        return isdir(dirname(path)) and (self._names_gpu(basename(path)) or _is_in_folder_of_caller(path))

    def _cast_doubt(self) -> None:
        reason = "it may have missed a file that was saved out of sight, lest a real GPU read pretend timings"
        Journal(self._scratch).write(Note(unreliable=reason))

    def _move_folder(self, source: Any, destination: Any, *_: Any) -> None:
        if isdir(source) and (place := self._place_of(os.fsdecode(source))):
            os.renames(place, self._top + realpath(os.fsdecode(destination)))

    def _remove_folder(self, path: Any, *_: Any) -> None:
        if place := self._place_of(os.fsdecode(path)):
            shutil.rmtree(place)


def _is_in_folder_of_caller(path: str) -> bool:
    sources = (file for file in file_calls.callers() if isabs(file) and not places.is_machinery(file))
    libraries = (file for file in sources if not _OF_PYTEST.fullmatch(basename(file)))
    return any(path.startswith(f"{_top_folder(file)}/") for file in libraries)


def _top_folder(source: str) -> str:
    """That of its outermost package, or its own if it is in none."""
    folder = dirname(source)
    while folder != "/" and all(isfile(f"{each}/__init__.py") for each in (folder, dirname(folder))):
        folder = dirname(folder)
    return folder
