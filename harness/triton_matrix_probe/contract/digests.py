"""Names for content."""

from __future__ import annotations

import hashlib
import json
import os

_CHUNK_BYTES = 1 << 20


def digest(*parts: object, length: int = 40) -> str:
    """A hash of JSON-like values. Any other part must have a `str` that is the same in every process.

    Lock files and stored results hold these, so the same parts must give the same digest in every release.
    """
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()[:length]


def digest_of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digest_of_file(path: str | os.PathLike[str]) -> str:
    """Equal to `digest_of_bytes` of its content, which need not fit in memory."""
    state = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            state.update(chunk)
    return state.hexdigest()


def stamp(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """A file's size and time of change, or None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns
