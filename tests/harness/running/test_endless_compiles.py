import asyncio
import contextlib
import os
import signal
import subprocess
from types import SimpleNamespace

import pytest

from triton_matrix.running.compile_cache import CompileCache
from triton_matrix.running.compile_clock import CompileClock
from triton_matrix.running.endless_compiles import EndlessCompiles

SPIN = "while :; do :; done"


def clock_after(script, stopped=False, patience=None):
    """It raises TimeoutError if the `patience` runs out first."""

    async def watch(clock):
        with contextlib.suppress(TimeoutError):
            async with clock.running():
                await asyncio.Event().wait()
        return clock

    process = subprocess.Popen(["sh", "-c", script], process_group=0)
    try:
        if stopped:
            process.send_signal(signal.SIGSTOP)
        return asyncio.run(asyncio.wait_for(watch(CompileClock(SimpleNamespace(pid=process.pid), 0.2)), patience))
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_the_cpu_time_of_a_tool_counts():
    assert clock_after(f"sh -c '{SPIN}'; true").cpu_seconds >= 0.2


def test_sleeping_runs_out_without_cpu_time():
    assert clock_after("sleep 1000; true").cpu_seconds < 0.2


def test_a_process_that_gets_no_core_does_not_run_out():
    with pytest.raises(TimeoutError):
        clock_after(SPIN, stopped=True, patience=1)


def test_it_is_known_up_to_the_limit_that_it_used_as_cpu_time(tmp_path):
    said = []

    def run_with(limit):
        return EndlessCompiles(CompileCache(tmp_path), limit, said.append)

    first = run_with(10)
    first.add("busy", cpu_seconds=10.5)
    first.add("asleep", cpu_seconds=0.1)
    assert first.has("busy", "") and first.has("asleep", "") and not said
    assert [run_with(limit).has("busy", "k") for limit in (5, 10, 11)] == [True, True, False]
    assert not run_with(10).has("asleep", "")
    assert len(said) == 2 and "the compile of k does not end within 10 s" in said[0]


def test_a_back_end_that_never_ends_is_named_and_tried_once(new_project):
    project = new_project().copy()
    project.write("test_it.py", "from little_kernels import *\ndef test_it(): double[(1,)](ones(64), ones(64), 64)")
    real = next(project.python.parents[1].glob("lib/*/site-packages/triton/backends/nvidia/bin/ptxas"))
    tool, tries = project.root.parent / "ptxas", project.root.parent / "tries"
    is_ours = 'grep -qs "entry double" $(echo "$@" | grep -o "/[^ ]*ptx ")'
    tool.write_text(f'#!/bin/sh\n{is_ours} && echo >> {tries} && {SPIN}\nexec {real} "$@"')
    tool.chmod(0o755)
    for said in ("slow: the compile of double with N=64", "known from an earlier run: the compile of double with"):
        assert project.run("--compile-timeout", "3", TRITON_PTXAS_PATH=str(tool))["test_it"].kind == "timeout"
        assert said in project.printed
    assert tries.read_text() == "\n"
