"""`--quick`, `--budget` and interruptions, on a real Triton."""

import os
import re
import signal
from pathlib import Path

import pytest
from stops import wait_until

from triton_matrix.analysis import samples
from triton_matrix.analysis.causes import Causes

WHOLE_FILE = """
import os
from little_kernels import increment, ones

def test_small():
    with open(os.environ["RUNS"], "a") as runs:
        runs.write(".")
    increment[(1,)](ones(64), ones(64), 64)
"""

ONE_CASE_NEVER_ENDS = """
import os, time, pytest
from little_kernels import increment, ones

@pytest.mark.parametrize("size", [32, 64])
def test_sizes(size):
    if size == 64:
        with open(os.environ["PIPE"], "w") as pipe:
            pipe.write("here")
        time.sleep(1000)
    increment[(1,)](ones(size), ones(size), size)

def test_after_it():
    increment[(1,)](ones(32), ones(32), 32)
"""

WAITS_FOR_A_SAMPLE = """
import os, time, pytest
from little_kernels import double, ones

@pytest.mark.parametrize("case", range(3))
def test_waits(case):
    while case and not os.path.exists(os.environ["MARK"]):
        time.sleep(0.05)

def test_last():
    open(os.environ["MARK"], "w").close()
    double[(1,)](ones(2048), ones(2048), 2048)
"""

PRUNES_BY_SIZE = """
import torch, triton
from little_kernels import chained_dots, ones

def one_if_small(configs, given, **_):
    return configs[:1] if given["n"] < 64 else configs

configs = [triton.Config({}, num_warps=warps) for warps in (4, 8)]

@triton.autotune(configs, key=["n"], prune_configs_by={"early_config_prune": one_if_small})
@triton.jit
def sized(a, out, n):
    chained_dots(a, out)

def test_small_and_then_large():
    for n in (16, 64):
        sized[(1,)](ones(3, 64, 64, dtype=torch.float16), ones(64, 64), n)
"""

# The samples hold only the first case and the last. Each waits for its compile, so the host has heard of those before.
TOO_LARGE_AND_THEN_SLOW = """
import os, time, pytest, torch, triton
from little_kernels import ones, products

@pytest.mark.parametrize("a", [0, 1])
@pytest.mark.parametrize("b", [0, 1])
def test_stages(a, b):
    x = ones(16, 8192, dtype=torch.float16)
    try:
        products[(1,)](x, x, ones(64, 64), 16, num_stages=12 if a > b else 1 + b).metadata
    except triton.OutOfResources:
        if not os.environ.get("CATCHES"):
            raise
    if a < b:
        with open(os.environ["PIPE"], "w") as pipe:
            pipe.write("here")
        time.sleep(1000)
"""


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project("3.1.0").copy("sample_steps.py")
    project.write("test_a_whole_file.py", WHOLE_FILE)  # It comes first, or a void attempt would have it repeated.
    project.runs = project.root.parent / "runs"
    project.quick = project.run("--quick", RUNS=str(project.runs))
    project.quick_cell, project.quick_printed = project.cell(), project.printed
    return project


def test_a_sample_fails_only_what_a_full_run_does(project):
    failed = {test: result.kind for test, result in project.quick.items() if result.status == "fail"}
    assert failed == {"test_aborts_with_many_warps": "crash"}
    assert [result.status for result in project.quick.values()].count("pass") == 8


def test_a_sample_says_how_much_it_is(project):
    assert sum(result.left_out for result in project.quick.values()) == 2
    sample = samples.of(project.quick_cell)
    assert (sample.tests, sample.all_tests, sample.all_configs - sample.configs) == (9, 11, 3 + 3 + 2)
    assert f"sampled: 9 of 11 tests, {sample.configs} of {sample.all_configs} configs" in project.quick_printed


def test_a_cause_is_printed_before_the_table_under_its_id(project):
    (cause,) = Causes([project.quick_cell]).ranked
    assert re.findall(r"(?m)^found (\w+) crash: .*chained_dots", project.quick_printed) == [cause.id]


def test_a_file_of_which_nothing_is_left_out_is_no_sample(project):
    assert not project.quick["test_small"].sampled


def test_a_full_run_is_the_same_with_samples_first_as_without(project):
    project.runs.write_text("")
    project.run("--budget", "1h", RUNS=str(project.runs))
    assert project.runs.read_text() == "."
    with_samples = project.table()
    assert not project.cell().sampled
    project.run(RUNS=str(project.runs))
    assert project.table() == with_samples


def test_a_large_full_run_reaches_its_last_function_before_the_first_ones_other_cases(new_project, project, tmp_path):
    other = new_project().copy()
    other.cache, other.program = project.cache, [Path(__file__).with_name("samples") / "with_samples_at_once.py"]
    other.write("test_it.py", WAITS_FOR_A_SAMPLE)
    other.write("test_whole.py", WHOLE_FILE)
    results = other.run("--jobs", "1", MARK=str(tmp_path / "mark"), RUNS=str(tmp_path / "runs"))
    assert [result.kind or result.status for result in results.values()] == ["compile", *["pass"] * 4]
    assert not other.cell().sampled


def test_an_interruption_prints_the_table_so_far(new_project, project, tmp_path):
    other = new_project().copy()
    other.cache = project.cache
    other.write("test_it.py", ONE_CASE_NEVER_ENDS)
    os.mkfifo(tmp_path / "pipe")
    run = other.start("--budget", "1h", PIPE=str(tmp_path / "pipe"))
    (tmp_path / "pipe").read_text()
    run.send_signal(signal.SIGTERM)
    printed = run.communicate()[0]
    assert run.returncode == 128 + signal.SIGTERM
    assert "incomplete (2), sampled: 2 of 3 tests" in printed
    assert "To go on, run the same command again" in printed


def test_a_launch_whose_sample_is_all_of_another_is_still_a_sample(new_project, project):
    other = new_project("3.1.0").copy()
    other.cache = project.cache
    other.write("test_it.py", PRUNES_BY_SIZE)
    assert [result.kind for result in other.run("--budget", "1h").values()] == ["crash"]


def stuck_after_an_error(new_project, project, tmp_path, *flags, **variables):
    other = new_project("3.1.0").copy()
    other.cache = project.cache
    other.write("test_it.py", TOO_LARGE_AND_THEN_SLOW)
    os.mkfifo(tmp_path / "pipe")
    run = other.start(*flags, PIPE=str(tmp_path / "pipe"), **variables)
    (tmp_path / "pipe").read_text()
    return other, run


def test_an_interruption_tells_of_an_error_that_a_test_ran_past(new_project, project, tmp_path):
    other, run = stuck_after_an_error(new_project, project, tmp_path)
    run.send_signal(signal.SIGTERM)
    run.communicate()
    assert re.match("it seemed to fail.*out of resource", other.results()["test_stages[0-1]"].message)


@pytest.mark.parametrize(("catches", "status"), [("", "fail"), ("1", "pass")])
def test_under_a_budget_such_an_error_is_judged_before_its_pass_ends(new_project, project, tmp_path, catches, status):
    other, run = stuck_after_an_error(new_project, project, tmp_path, "--budget", "1h", CATCHES=catches)
    try:
        wait_until(lambda: other.results()["test_stages[0-1]"].status == status, run)
    finally:
        run.send_signal(signal.SIGTERM)
        run.communicate()


def test_a_budget_that_reaches_no_verdict_is_no_pass(new_project):
    project = new_project().copy()
    project.write("test_it.py", "import time; time.sleep(1000)")
    (result,) = project.run("--budget", "1s").values()
    assert result.left_out and project.code == 3
    assert "the budget is used up" in project.printed
