"""Which files a value of the suite's stands for."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
from pathlib import PurePath
from typing import Any, Optional

from triton_matrix_probe.contract.digests import stamp

_MOST_ENTRIES = 300

Stamps = dict[str, Optional[tuple[int, int]]]


def path_of(file: Any) -> str:
    """It is empty for a descriptor or a buffer, and if the working directory is gone."""
    try:
        return os.path.abspath(os.fsdecode(file))
    except (TypeError, OSError):
        return ""


def path_written_by(value: Any) -> str:
    """If it is a file that is open for writing."""
    is_file = type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    return path_of(getattr(value, "name", None)) if is_file and not value.closed and value.writable() else ""


def is_path(value: Any) -> bool:
    """Whether it may name a file."""
    return type(value) is str or issubclass(type(value), PurePath)


def stamps_at(named: str | PurePath) -> Stamps:
    """Of that file, or of the files in that folder. A string such as "." or "/tmp" is not taken for a folder."""
    path = path_of(named)
    if not os.path.isdir(path):
        return {path: stamp(path)}
    if isinstance(named, PurePath):
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            return {entry.path: stamp(entry) for entry in itertools.islice(entries, _MOST_ENTRIES)}
    return {}
