"""Finds what this machine is so short of that a compiler could fail of it without saying so."""

import os
import resource
import tempfile
from pathlib import Path

_ROOM_BYTES = 32 << 20
# A worker holds torch, whose libraries alone take several gigabytes of address space.
_AMPLE = {
    resource.RLIMIT_AS: ("memory (ulimit -v)", 16 << 30),
    resource.RLIMIT_DATA: ("memory (ulimit -d)", 8 << 30),
    resource.RLIMIT_STACK: ("the stack (ulimit -s)", 4 << 20),
    resource.RLIMIT_NOFILE: ("open files (ulimit -n)", 128),
}


def shortage(scratch: Path) -> str:
    """In words, or "". Room is tried rather than asked for, since quotas and file size limits do not show."""
    try:
        with tempfile.TemporaryFile(dir=scratch) as file:
            os.posix_fallocate(file.fileno(), 0, _ROOM_BYTES)
    except OSError as error:
        return f"there is too little room in the cache: {error.strerror}"
    for limit, (what, ample) in _AMPLE.items():
        if 0 <= resource.getrlimit(limit)[0] < ample:
            return f"the limit on {what} is tight"
    return ""
