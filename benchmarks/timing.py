"""Times commands by the clock, and by the CPU time of every process that they start."""

import contextlib
import ctypes
import os
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass

_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Took:
    wall: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.wall:.1f} s ({self.cpu:.1f} s of CPU)"


def timed(start_and_wait: Callable[[], object]) -> Took:
    """Orphans come to this process, so that their time counts too. It must have no other children meanwhile."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    started, cpu_before = time.monotonic(), _cpu_of_children()
    start_and_wait()
    wall = time.monotonic() - started
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    return Took(wall, _cpu_of_children() - cpu_before)


def side_by_side(ours: Took, theirs: Took, whose: str) -> str:
    return f"{ours}, {whose} {theirs}, ratio {theirs.wall / ours.wall:.2f} ({theirs.cpu / ours.cpu:.2f} by CPU)"


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
