"""Reads the lists that runners keep of the files which a suite uses. `runner/files/loaded_files.py` writes them."""

import os
from collections.abc import Iterable, Set
from dataclasses import dataclass
from pathlib import Path

from triton_matrix.selection import imports
from triton_matrix_probe.contract.records import WRITTEN


@dataclass(frozen=True)
class UsedFiles:
    read: Set[str] = frozenset()  # code from outside the project, and data
    written: Set[str] = frozenset()


def listed_in(listings: Iterable[Path]) -> UsedFiles:
    names = {os.fsdecode(name) for listing in listings for name in imports.read(listing).split(b"\0") if name}
    marked = {name for name in names if name.startswith(WRITTEN)}
    return UsedFiles(read=names - marked, written={name.removeprefix(WRITTEN) for name in marked})
