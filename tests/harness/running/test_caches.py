"""A cache never changes a verdict, and every input invalidates what it should."""

import random

import pytest

SUITE = """
import os, pathlib, pytest, torch
from little_kernels import double, increment, ones
from helper import SIZE

def test_increment(warps):
    with open(os.environ["RUNS"], "a") as runs:
        runs.write(".")
    increment[(1,)](ones(64), ones(64), SIZE, num_warps=warps)

def test_double():
    size = int(pathlib.Path(os.environ["DATA"]).read_text())
    double[(1,)](ones(64), ones(64), size * int(os.environ.get("SCALE", 1)))

def test_name():
    assert "ASK" not in os.environ or "H100" in torch.cuda.get_device_name()
"""


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project().copy()
    project.write("test_it.py", SUITE)
    project.write("helper.py", "SIZE = 64")
    project.write("conftest.py", "import pytest\n@pytest.fixture\ndef warps(): return 4")
    runs, project.data = project.root.parent / "runs", project.root.parent / "size.txt"
    runs.touch()
    project.data.write_text("2")

    def rerun(*flags, **options):
        """Returns how often the suite's code ran, and how many binaries were built."""
        before = len(runs.read_text()), len(project.binaries())
        project.run(*flags, RUNS=str(runs), DATA=str(project.data), **options)
        return len(runs.read_text()) - before[0], len(project.binaries()) - before[1]

    project.rerun = rerun
    assert rerun() == (1, 3)  # with the kernel that shows whether the GPU is supported
    project.first_table = project.table()
    return project


def test_an_unchanged_suite_runs_again_and_compiles_nothing(project):
    assert project.rerun() == (1, 0)
    assert project.table() == project.first_table


def test_another_gpu_shares_the_run_unless_the_suite_can_tell_them_apart(project):
    assert project.rerun(gpu="h100,h800") == (1, 0)
    assert project.table("h800") == project.table("h100")
    assert project.rerun(gpu="h100,h800", ASK="1") == (2, 0)
    assert (project.results("h100")["test_name"].status, project.results("h800")["test_name"].status) == (
        "pass",
        "fail",
    )


def test_moving_a_kernel_compiles_nothing_and_moves_its_line(project):
    line = project.kernels("test_increment")[0].line
    project.edit("little_kernels.py", "STEP = ", "\n\n\nSTEP = ")
    assert project.rerun() == (1, 0)
    assert project.kernels("test_increment")[0].line == line + 3


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("little_kernels.py", "* 2", "* 3"),
        ("little_kernels.py", "x + STEP", "x - STEP"),
        ("little_kernels.py", "constexpr(1)", "constexpr(5)"),
        ("helper.py", "64", "32 "),
        ("conftest.py", "4", "1 "),
    ],
    ids=["kernel", "callee", "global", "helper", "conftest"],
)
def test_an_edit_compiles_only_what_it_reaches(project, file, old, new):
    project.edit(file, old, new)
    assert project.rerun() == (1, 1)


def test_a_data_file_outside_the_project(project):
    project.data.write_text("4")
    assert project.rerun() == (1, 1)


def test_a_variable_that_the_suite_reads(project):
    assert project.rerun(SCALE="4") == (1, 1)


def test_a_tool_that_fails_is_not_hidden_and_one_that_is_killed_is_not_remembered(project):
    real = next(project.python.parents[1].glob("lib/*/site-packages/triton/backends/nvidia/bin/ptxas"))
    tool, switch = project.root.parent / "ptxas", project.root.parent / "switch"
    tool.write_text(
        f'#!/bin/sh\ngrep -qs "entry double" $(echo "$@" | grep -o "/[^ ]*ptx ") && . {switch}\nexec {real} "$@"'
    )
    tool.chmod(0o755)
    outcomes = []
    for action in ("kill -9 $$", "sleep 1000", "echo 'ptxas fatal   : refused' >&2; exit 1"):
        switch.write_text(action)
        project.rerun("--compile-timeout", "5", TRITON_PTXAS_PATH=str(tool))
        results = project.results()
        assert results["test_increment"].status == "pass"
        outcomes.append(results["test_double"].kind or results["test_double"].status)
    assert outcomes == ["not-run", "timeout", "compile"]


def test_corrupt_entries_are_rebuilt_and_no_cache_gives_the_same_table(project):
    project.rerun()
    table, generator = project.table(), random.Random(0)
    for file in project.cache.glob("store/*/*"):
        content = bytearray(file.read_bytes())
        content[generator.randrange(8, min(len(content), 200))] ^= 1
        file.write_bytes(content if generator.random() < 0.5 else content[: len(content) // 2])
    assert project.rerun()[0] == 1
    assert project.table() == table
    assert project.rerun("--no-cache") == (1, 0)
    assert project.table() == table


def test_results_of_an_earlier_suite_are_set_aside_and_other_files_left(project):
    project.rerun(gpu="h800")
    (project.out / "notes.txt").write_text("mine")
    project.edit("helper.py", "SIZE", "# edited\nSIZE")
    project.start(RUNS="/dev/null", DATA=str(project.data)).communicate()
    assert [file.name.split("-")[4] for file in project.out.glob("*.jsonl")] == ["h100"]
    assert [file.name.split("-")[4] for file in project.out.glob("earlier/*.jsonl")] == ["h800"]
    assert (project.out / "notes.txt").read_text() == "mine"
