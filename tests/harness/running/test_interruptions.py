import asyncio
import os
import random
import shutil
import signal
import sys
import time

import psutil
import pytest

from triton_matrix.running import signals

# For a longer trial: KILLS=50 pytest tests/harness/running/test_interruptions.py
KILLS = int(os.environ.get("KILLS", "3"))

SUITE = """
import os, time, pytest
from little_kernels import chained_dots, double, ones, torch

@pytest.mark.parametrize("size", [2**n for n in range(12)])
def test_double(size):
    with open(os.environ["RUNS"], "a") as runs:
        runs.write(".")
    double[(1,)](ones(size), ones(size), size)
    time.sleep(0.1)

def test_abort():
    chained_dots[(1,)](ones(3, 64, 64, dtype=torch.float16), ones(64, 64), num_warps=8)
"""


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project("3.1.0").copy()
    project.write("test_it.py", SUITE)
    project.runs = project.root.parent / "runs"
    project.run("--", "-k", "nothing")  # only a first run tries torch.compile, so that must not be timed
    started = time.monotonic()
    project.run(RUNS=str(project.runs))
    project.seconds, project.undisturbed = time.monotonic() - started, project.table()
    return project


def forget(project):
    for cache in ("store", "unfinished"):
        shutil.rmtree(project.cache / cache, ignore_errors=True)
    project.runs.write_text("")


def survivors(project):
    def ours(process):
        return process.info["cwd"] == str(project.root) and process.info["status"] != psutil.STATUS_ZOMBIE

    return psutil.wait_procs(list(filter(ours, psutil.process_iter(["cwd", "status"]))), timeout=20)[1]


def test_any_signal_at_any_moment_leaves_no_process_and_the_same_table(project):
    generator = random.Random(0)
    for kill in range(KILLS):
        if kill % 3 == 0:
            forget(project)
        run = project.start(RUNS=str(project.runs))
        time.sleep(generator.uniform(0.1, 0.9) * project.seconds)
        run.send_signal((signal.SIGKILL, signal.SIGINT, signal.SIGTERM)[(kill + kill // 3) % 3])
        assert "Traceback" not in run.communicate()[0]
        assert not survivors(project)
        if kill % 3 == 2 or kill == KILLS - 1:
            project.run(RUNS=str(project.runs))
            assert project.table() == project.undisturbed


def test_a_run_that_was_killed_keeps_its_results_and_resumes(project):
    forget(project)
    shutil.rmtree(project.out)
    run = project.start(RUNS=str(project.runs))
    while not any('"status":"pass"' in file.read_text() for file in project.out.glob("*.jsonl")):
        time.sleep(0.02)
    run.kill()
    run.communicate()
    assert not survivors(project)
    kept = [result for result in project.results().values() if result.status != "not-run"]
    assert 0 < len(kept) < 13
    project.runs.write_text("")
    project.run(RUNS=str(project.runs))
    assert len(project.runs.read_text()) <= 12 - len(kept)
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
    other = project.start("--out", project.out.with_name("other"), RUNS=str(project.runs))
    project.run(RUNS=str(project.runs))
    assert "2 of 13 fail" in other.communicate()[0]
    assert project.table() == project.undisturbed
