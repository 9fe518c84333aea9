"""Checks a compiled config against its source: a few programs of a launch run in both, and must store the same.

launches, reasons      what a check is given, and how it gives up; these need no numpy
jobs, checking         a check as a worker gets it, and its steps
seeds, memory          the values that nothing computed, and memory that exists only where it is touched
source, compiled       the runs on the interpreter and on the emulator
steering               which values decide addresses and loops, and which are stored
noise, comparing       what another correct compiler might have stored, and the differences that are left
assumptions            the values on which a compiler owes a kernel nothing
"""

from __future__ import annotations

import functools
import importlib.util
import sys
from pathlib import Path

from triton_matrix_probe.contract.digests import digest, digest_of_file
from triton_matrix_probe.contract.messages import Job
from triton_matrix_probe.contract.spot_checks import Checked


def do(job: Job) -> Checked:
    """In a worker."""
    if not importlib.util.find_spec("numpy"):
        return Checked("unchecked", "the environment lacks numpy")
    from triton_matrix_probe.spot_checks import jobs

    return jobs.do(job)


@functools.cache
def own_code() -> str:
    """A digest of what a check runs and a compile does not, as part of a key."""
    probe = Path(__file__).parents[1]
    files = [file for name in ("emulator", "interpreter", "spot_checks") for file in (probe / name).rglob("*.py")]
    versions = [getattr(sys.modules.get(name), "__version__", "") for name in ("numpy", "torch")]
    return digest([digest_of_file(file) for file in sorted(files)], versions)
