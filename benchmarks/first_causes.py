"""Gives the CPU time until 90% of a run's causes were known, from one run. See docs/speed.md.

    python benchmarks/first_causes.py tests --triton 3.1,3.2 --gpu h100 --on virtual --no-cache

Run it in the directory of the suite, with the environments already built. The arguments go to `triton-matrix run`.
"""

import contextlib
import ctypes
import json
import math
import os
import re
import subprocess
import sys
import tempfile

import psutil

SHARE = 0.9
PROGRAM = [sys.executable, "-m", "triton_matrix"]
SIGHTING = re.compile(r"(?:found|suspected) (c\w{7}) ")
PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    # Workers that outlive their zygote then become our children, and their time is not lost.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    with tempfile.TemporaryDirectory() as out:
        known_after = follow([*PROGRAM, "run", "--out", out, *sys.argv[1:]])
        whole = cpu_seconds()
        report = subprocess.run([*PROGRAM, "report", out, "--format", "json"], stdout=subprocess.PIPE)
    causes = json.loads(report.stdout)["causes"]
    times = sorted((known_after.get(cause["id"], whole), cause["id"], cause["headline"]) for cause in causes)
    for seconds, cause, headline in times:
        print(f"{seconds:8.1f} s  {cause}  {headline[:100]}")
    print(f"{whole:8.1f} s  the whole run")
    if times:
        seconds, *_ = times[math.ceil(SHARE * len(times)) - 1]
        print(f"{SHARE:.0%} of {len(times)} causes were known after {seconds:.1f} s, {seconds / whole:.1%} of the run")


def follow(command: list[str]) -> dict[str, float]:
    """The CPU seconds after which each cause was first printed."""
    known_after: dict[str, float] = {}
    with subprocess.Popen(command, stdout=sys.stderr, stderr=subprocess.PIPE, text=True) as run:
        assert run.stderr
        for line in run.stderr:
            if sighting := SIGHTING.match(line):
                known_after.setdefault(sighting[1], cpu_seconds())
            sys.stderr.write(line)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    return known_after


def cpu_seconds() -> float:
    """Of all the processes under this one, ended or not."""
    ended = os.times()
    seconds = ended.children_user + ended.children_system
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


if __name__ == "__main__":
    main()
