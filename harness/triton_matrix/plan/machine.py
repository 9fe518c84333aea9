"""What this process may use of its machine, and whether Triton runs on it."""

import math
import os
import platform
from contextlib import suppress
from pathlib import Path

_CPU_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2 and v1
_PROCESSORS = ("x86_64", "aarch64")  # that Triton has wheels for


def cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that the scheduler allows, or fewer if a container's quota pays for fewer."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _CPU_QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = (int(word) for name in names for word in (cgroup / name).read_text().split())
            if quota > 0:
                return min(allowed, math.ceil(quota / period))
    return allowed


def obstacle(*, building: bool) -> str:
    """Why this machine cannot run a suite, or build environments for one, and what to do; "" if it can."""
    system, processor = platform.system(), platform.machine()
    if system != "Linux":
        here = "macOS" if system == "Darwin" else system
        return f"Triton does not run on {here}; use a Linux container, WSL or CI, and `report` on its results here"
    if building and processor not in _PROCESSORS:
        return f"Triton has no wheels for {processor}; build it yourself, and name that environment with --python"
    if building and platform.libc_ver()[0] != "glibc":
        return "Triton's wheels need glibc; use a container that has it, or name an environment with --python"
    return ""
