"""What this process may use of its machine."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CPU_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2 and v1


def cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that the scheduler allows, or fewer if a container's quota pays for fewer."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _CPU_QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = (int(word) for name in names for word in (cgroup / name).read_text().split())
            if quota > 0:
                return min(allowed, math.ceil(quota / period))
    return allowed
