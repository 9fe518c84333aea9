"""A folder that shows what another holds, and keeps to itself what is written to it.

It starts as links. Whatever Python goes on to touch in it becomes a folder of links, or a copy, just in time.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

from triton_matrix_probe.runner.file_calls import Use

# Resolving the path of a larger file leads to the original. Such a file is a model, and too dear to copy for that.
_MOST_BYTES_TO_KEEP_A_PATH = 4 << 20


@dataclass(frozen=True)
class Mirror:
    path: str
    original: str
    shows: Callable[[str], bool]  # asked of each entry of the original

    def create(self) -> None:
        os.makedirs(self.path)
        self._fill(self.path, self.original)

    def prepare(self, path: str, use: Use) -> str:
        """Makes sure that this use of `path` cannot reach the original."""
        if f"{path}/".startswith(f"{self.path}/"):
            here, there = self.path, self.original
            for name in os.path.relpath(path, self.path).split("/"):
                if name != os.curdir:
                    here, there = os.path.join(here, name), os.path.join(there, name)
                    self._replace_link(here, there, use)
            if use is Use.LIST and os.path.isdir(here):  # a search does not descend into links
                for name in os.listdir(here):
                    self._replace_link(os.path.join(here, name), os.path.join(there, name), Use.READ)
        return path

    def _replace_link(self, link: str, original: str, use: Use) -> None:
        if not os.path.islink(link) or os.readlink(link) != original:
            return
        if os.path.islink(original) and f"{original}/".startswith(f"{os.path.realpath(original)}/"):
            return  # it leads round in a circle
        if os.path.isdir(original):
            folder = tempfile.mkdtemp(dir=os.path.dirname(self.path))
            self._fill(folder, original)
            with contextlib.suppress(IsADirectoryError):  # another thread was first
                os.unlink(link)
                os.rename(folder, link)
        elif os.path.isfile(original):
            is_small = os.path.getsize(original) <= _MOST_BYTES_TO_KEEP_A_PATH
            if use is Use.WRITE or (use is Use.EXAMINE and is_small and os.access(original, os.R_OK)):
                os.unlink(link)
                shutil.copy2(original, link)

    def _fill(self, folder: str, original: str) -> None:
        names = []
        with contextlib.suppress(OSError):
            names = os.listdir(original)
        for name in names:
            if self.shows(entry := os.path.join(original, name)):
                os.symlink(entry, os.path.join(folder, name))
