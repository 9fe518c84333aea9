"""Asks NVIDIA's assembler which release it is."""

from __future__ import annotations

import functools
import re
import subprocess


@functools.cache
def version(program: str) -> str:
    """Such as "12.8.93", or "" if it does not say."""
    try:
        printed = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    found = re.search(r"\bV(\d+(?:\.\d+)+)", printed)
    return found[1] if found else ""
