import asyncio
import os
import random
import shutil
import signal
import sys
import time

import pytest
from stops import STEP, stop_at, times_taken

from triton_matrix.running import signals

SUITE = f"""{STEP}
import pytest
from little_kernels import chained_dots, double, ones, torch

step("import")

@pytest.mark.parametrize("size", [2**n for n in range(12)])
def test_double(size):
    step(size)
    kernel = double[(1,)](ones(size), ones(size), size)
    if size == 1:
        kernel.n_regs  # which waits for its compile, while those of the others go on

def test_abort():
    step("abort")
    chained_dots[(1,)](ones(3, 64, 64, dtype=torch.float16), ones(64, 64), num_warps=8)
"""


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project("3.1.0").copy()
    project.write("test_it.py", SUITE)
    project.steps = project.root.parent / "steps"
    project.steps.mkdir()
    project.run(STEPS=str(project.steps))
    project.undisturbed = project.table()
    return project


def forget(project):
    for cache in ("store", "unfinished"):
        shutil.rmtree(project.cache / cache, ignore_errors=True)


def end(project, run, number):
    run.send_signal(number)
    assert "Traceback" not in run.communicate()[0]
    project.wait_for_its_processes_to_end()


def test_each_signal_leaves_no_process_and_a_run_resumes_again_and_again(project):
    forget(project)
    kept = {}  # for each size that has its result, how often its test had run by then
    for step, number, passes in [("import", signal.SIGTERM, 0), ("16", signal.SIGKILL, 1), ("abort", signal.SIGINT, 1)]:
        run = stop_at(project.steps / step, lambda: project.start(STEPS=str(project.steps)))
        project.wait_for_passes(passes, run)
        end(project, run, number)
        passed = [test for test, result in project.results().items() if result.status == "pass"]
        sizes = {test.removeprefix("test_double[").removesuffix("]") for test in passed}
        assert len(sizes) >= passes and sizes >= kept.keys()
        kept = {size: times_taken(project.steps)[size] for size in sizes} | kept
    project.run(STEPS=str(project.steps))
    assert times_taken(project.steps).items() >= kept.items()
    assert project.table() == project.undisturbed


@pytest.mark.skipif("KILLS" not in os.environ, reason="a trial by chance; set KILLS to a number of signals")
def test_any_signal_at_any_moment_leaves_no_process_and_the_same_table(project):
    forget(project)
    began = time.monotonic()
    project.run(STEPS=str(project.steps))
    seconds = time.monotonic() - began
    for _ in range(int(os.environ["KILLS"])):
        forget(project)
        run = project.start(STEPS=str(project.steps))
        time.sleep(random.uniform(0.1, 0.9) * seconds)
        end(project, run, random.choice([signal.SIGKILL, signal.SIGINT, signal.SIGTERM]))
        project.run(STEPS=str(project.steps))
        assert project.table() == project.undisturbed


def test_sigterm_lets_a_task_finish_what_it_is_storing():
    done = []

    async def work():
        with signals.termination_between_tasks():
            signal.raise_signal(signal.SIGTERM)
            done.append("stored")
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                done.append("tidied up")

    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with pytest.raises(SystemExit):
            asyncio.run(work())
    finally:
        signal.signal(signal.SIGTERM, before)
    assert done == ["stored", "tidied up"]


def test_two_runs_share_one_cache(project):
    forget(project)
    other = project.start("--out", project.out.with_name("other"), STEPS=str(project.steps))
    project.run(STEPS=str(project.steps))
    assert "2 of 13 fail" in other.communicate()[0]
    assert project.table() == project.undisturbed
