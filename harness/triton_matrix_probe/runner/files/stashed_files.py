"""Once a suite has been given a pretend timing, takes every file that it writes outside the mirrored folders.

A path that is spelled out in full leads past any mirror. So each such file is put elsewhere, one by one.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from os import access
from os.path import basename, dirname, exists, getsize, isdir, isfile, join, normpath, realpath
from typing import Any

from triton.runtime.autotuner import Autotuner

from triton_matrix_probe.attempt import timings
from triton_matrix_probe.compiler import places
from triton_matrix_probe.runner.files import askers, file_calls
from triton_matrix_probe.runner.files.file_calls import Use
from triton_matrix_probe.runner.journal import MAY_MISS_A_FILE, Journal, Note

_NO_FILES = ("/proc/", "/sys/")
_TIMINGS_OF_A_TUNER = frozenset(["cache", "best_config", "configs_timings", "do_bench", "_bench"])


class Stash:
    """It has a folder for each file, under the file's whole path. The folder is empty if the file was removed."""

    def __init__(self, scratch: str, shared: Sequence[str], names_gpu: Callable[[str], bool]) -> None:
        """It leaves the folders in `shared` alone. A file that `names_gpu` is taken even before any timing."""
        self._journal = Journal(scratch)
        self._top = join(scratch, "stash")
        self._timed = join(scratch, "timed")  # a file, since one process may time what another saves
        self._left_alone = (
            *_NO_FILES,
            *(f"{spell(at)}/" for at in (scratch, *shared) for spell in (normpath, realpath)),
        )
        self._names_gpu = names_gpu
        self._written_in_place: dict[str, bool] = {}  # whether each was there before

    def install(self) -> None:
        file_calls.listen(self._divert)
        file_calls.on_event(file_calls.CONNECTING, self._take)  # SQLite keeps the file open, and writes to it unseen
        file_calls.on_event(file_calls.MOVING, self._take_what_moves)
        file_calls.on_event("os.rename", self._move_folder)
        file_calls.on_event("shutil.rmtree", self._remove_folder)
        file_calls.on_event("open", self._doubt_if_bypassed)
        file_calls.on_event("timing", self._note_timing)
        timings.listeners.append(lambda: file_calls.announce("timing"))
        _watch_tuners()

    def _divert(self, path: str, use: Use) -> str:
        if use is Use.WRITE and self._can_take(path):
            if self._may_hold_timings(path):
                self._take(path)
            else:
                self._written_in_place.setdefault(realpath(path), exists(path))
        place = self._place_of(path)
        if place and use in (Use.LIST, Use.WRITE, Use.REPLACE):
            self._journal.write(Note(unreliable=MAY_MISS_A_FILE))
        return join(place, basename(place)) if place and not isdir(path) else path

    def _can_take(self, path: str) -> bool:
        if "/__pycache__/" in path or any(spell(path).startswith(self._left_alone) for spell in (normpath, realpath)):
            return False
        is_file = isfile(path) or (isdir(dirname(path)) and not exists(path))
        return is_file and not askers.reporter_asks()

    def _may_hold_timings(self, path: str) -> bool:
        return exists(self._timed) or self._names_gpu(basename(path))

    def _take(self, path: str) -> None:
        if self._can_take(path) and not self._place_of(path):
            real = realpath(path)
            os.makedirs(self._top + real, exist_ok=True)
            if isfile(real):
                shutil.copy2(real, self._top + real)
            self._journal.write(Note(stashed=basename(path)))

    def _place_of(self, path: str) -> str:
        """The folder that stands for a file, or for a folder with such files in it, or ""."""
        if not access(self._top, os.F_OK) or normpath(path).startswith(self._left_alone):
            return ""
        place = self._top + realpath(path)
        return place if isdir(place) else ""

    def _take_what_moves(self, source: str, destination: str) -> None:
        is_file = not isdir(source) and (isfile(source) or self._place_of(source))
        if is_file and self._may_hold_timings(destination):
            self._take(source)
            self._take(destination)

    def _note_timing(self) -> None:
        if not exists(self._timed):
            os.close(os.open(self._timed, os.O_WRONLY | os.O_CREAT))
        written, self._written_in_place = self._written_in_place, {}
        for name in os.listdir("/proc/self/fd") if written else ():
            path = realpath(f"/proc/self/fd/{name}")
            if path in written and not self._place_of(path):
                self._take_while_open(path, int(name), was_there=written[path])

    def _take_while_open(self, path: str, descriptor: int, was_there: bool) -> None:
        """As in `json.dump(tune(), file)`."""
        self._take(path)
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
        copy = os.open(join(self._place_of(path), basename(path)), flags)
        os.lseek(copy, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(copy, descriptor, inheritable=os.get_inheritable(descriptor))
        os.close(copy)
        if not was_there and not getsize(path):  # a later run would take it for a damaged one
            os.remove(path)

    def _doubt_if_bypassed(self, path: Any, *_: Any) -> None:
        """The import system opens the original, and so would run what the suite has since replaced."""
        if isinstance(path, str) and path.endswith(".py") and self._place_of(path):
            self._journal.write(Note(undecidable=f"it imports {basename(path)}, which it saved after a pretend timing"))

    def _move_folder(self, source: Any, destination: Any, *_: Any) -> None:
        if isdir(source) and (place := self._place_of(os.fsdecode(source))):
            os.renames(place, self._top + realpath(os.fsdecode(destination)))

    def _remove_folder(self, path: Any, *_: Any) -> None:
        if place := self._place_of(os.fsdecode(path)):
            shutil.rmtree(place)


def _watch_tuners() -> None:
    """Triton's autotuner keeps its timings to itself, unless the suite looks."""

    def get_attribute(tuner: Any, name: str) -> Any:
        if name in _TIMINGS_OF_A_TUNER and not places.is_machinery(sys._getframe(1).f_code.co_filename):
            timings.note_given()
        return object.__getattribute__(tuner, name)

    Autotuner.__getattribute__ = get_attribute
