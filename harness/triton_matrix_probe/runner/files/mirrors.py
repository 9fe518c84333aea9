"""Folders that show what others hold, and keep to themselves what is written to them.

Each starts as links. Whatever Python goes on to touch in it becomes a folder of links, or a copy, just in time.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os.path import dirname, exists, getsize, isabs, isdir, isfile, islink, join, normpath, realpath

from triton_matrix_probe.runner.files.file_calls import Use

# Resolving the path of a larger file leads to the original. Such a file is a model, and too dear to copy for that.
_MOST_BYTES_TO_KEEP_A_PATH = 4 << 20


@dataclass(frozen=True)
class Original:
    path: str
    shows: Callable[[str], bool]  # asked of each entry


class Mirrors:
    def __init__(self, directory: str, originals: Mapping[str, Original]) -> None:
        """Each mirror lies in `directory`, under its name in `originals`."""
        self._directory = directory
        self._originals = originals
        # Our links all lead through here, which tells them from the suite's wherever they are moved or copied.
        self._gate = f"{directory}/originals/"

    def create(self) -> None:
        os.mkdir(self._gate)
        for name, original in self._originals.items():
            os.symlink(original.path, self._gate + name)
            os.mkdir(join(self._directory, name))
            self._fill(join(self._directory, name), self._gate + name)

    def prepare(self, path: str, use: Use) -> str:
        """Makes sure that this use of `path` cannot reach an original."""
        is_inside = path.startswith(f"{self._directory}/")
        if is_inside or use in (Use.WRITE, Use.REPLACE):
            here = self._directory if is_inside else ""
            for name in normpath(path).removeprefix(here).split("/")[1:]:
                here = f"{here}/{name}"
                self._prepare_entry(here, use)
        if is_inside and use is Use.LIST and isdir(path):  # a search does not descend into links
            for name in os.listdir(path):
                self._prepare_entry(join(path, name), Use.READ)
        return path

    def leave_out(self, path: str) -> bool:
        """Whether `path` is missing from a mirror though its original has it."""
        if not path.startswith(f"{self._directory}/") or exists(path):
            return False
        name, _, rest = path.removeprefix(f"{self._directory}/").partition("/")
        original = self._originals.get(name)
        return original is not None and exists(there := join(original.path, rest)) and not original.shows(there)

    def _prepare_entry(self, path: str, use: Use) -> None:
        target = _target(path)
        if target.startswith(self._gate):
            self._replace_link(path, target, use)
            target = _target(path)
        if target and not isabs(target) and path.startswith(self._directory) and exists(path):
            self.prepare(join(dirname(path), target), Use.READ if use is Use.LIST else use)

    def _replace_link(self, link: str, target: str, use: Use) -> None:
        original, path = self._behind(target)
        if islink(path) and f"{path}/".startswith(f"{realpath(path)}/"):
            return  # it leads round in a circle
        if _is_link_within(path, original.path) and link == join(self._directory, target.removeprefix(self._gate)):
            with contextlib.suppress(FileNotFoundError, FileExistsError):  # another thread was first
                os.unlink(link)
                os.symlink(os.readlink(path), link)
        elif isdir(path):
            folder = tempfile.mkdtemp(dir=dirname(link))
            self._fill(folder, target)
            try:
                os.unlink(link)
                os.rename(folder, link)
            except OSError:  # likewise
                shutil.rmtree(folder)
        elif isfile(path):
            is_small = getsize(path) <= _MOST_BYTES_TO_KEEP_A_PATH
            if use is Use.WRITE or (use is Use.EXAMINE and is_small and os.access(path, os.R_OK)):
                os.unlink(link)
                shutil.copy2(path, link)

    def _fill(self, folder: str, target: str) -> None:
        original, path = self._behind(target)
        names = []
        with contextlib.suppress(OSError):
            names = os.listdir(path)
        for name in names:
            if original.shows(join(path, name)):
                os.symlink(join(target, name), join(folder, name))

    def _behind(self, target: str) -> tuple[Original, str]:
        """Where one of our links leads."""
        name, _, rest = target.removeprefix(self._gate).partition("/")
        return self._originals[name], normpath(join(self._originals[name].path, rest))


def _target(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _is_link_within(path: str, top: str) -> bool:
    """Whether it is a relative link that would lead to the same in a mirror of `top`."""
    target = _target(path)
    named = normpath(join(dirname(path), target))
    return bool(target) and not isabs(target) and named.startswith(f"{top}/") and realpath(named) == realpath(path)
