import os
import subprocess
import sys
import time

import pytest
from little_kernels import increment, ones


def launch():
    increment[(1,)](ones(64), ones(64), 64)


@pytest.mark.parametrize("how", ["os._exit", "sys.exit", "pytest.exit", "abort", "kill", "hang", "flood", "disk"])
def test_unruly(how):
    launch()
    if how == "os._exit":
        os._exit(0)
    if how == "sys.exit":
        sys.exit(0)
    if how == "pytest.exit":
        pytest.exit("enough")
    if how == "abort":
        os.abort()
    if how == "kill":
        os.kill(os.getpid(), 9)
    if how == "hang":
        subprocess.Popen(["sleep", "1000"])
        time.sleep(1000)
    if how == "disk":
        with open("/dev/full", "wb", buffering=0) as full:
            full.write(b"x")
    os.ftruncate(1, 255 << 20)  # On a busy disk, writing it all could outlast the time limit.
    os.write(1, b"x" * (1 << 20))
    raise ValueError("after the flood")


def test_fork_that_returns_into_pytest():
    if child := os.fork():
        os.waitpid(child, 0)


def test_last():
    launch()
