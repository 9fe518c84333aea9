"""Tells whether a file has been touched since some moment, without reading it."""

import os
import time
from collections.abc import Iterable
from typing import NamedTuple


class _Stamp(NamedTuple):
    size: int
    changed_ns: int  # no program can set this time back, as it can the time of modification


class Moment:
    def __init__(self, known_files: Iterable[str] = ()) -> None:
        """Now. Only of `known_files` does it notice that one has gone, or that an older file has taken its place."""
        self._time_ns = time.time_ns()
        self._stamps = {file: _stamp(file) for file in known_files}

    def touched_since(self, file: str) -> bool:
        stamp = _stamp(file)
        if file in self._stamps:
            return stamp != self._stamps[file]
        return stamp is not None and stamp.changed_ns >= self._time_ns


def _stamp(file: str) -> _Stamp | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return _Stamp(status.st_size, status.st_ctime_ns)
