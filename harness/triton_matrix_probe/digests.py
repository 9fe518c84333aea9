"""Names for content."""

from __future__ import annotations

import hashlib
import os


def digest(*parts: object) -> str:
    """Parts other than text must have a `repr` that is the same in every process."""
    state = hashlib.sha256()
    for part in parts:
        state.update((part if isinstance(part, str) else repr(part)).encode(errors="backslashreplace") + b"\0")
    return state.hexdigest()[:40]


def stamp(path: str) -> str:
    """Changes whenever the file does, or comes or goes."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"
