"""The hardware tier, with a fake executor. With `GPU_PYTHON=/path/to/python`, some of these use a real GPU too."""

import os
from pathlib import Path

import pytest

from triton_matrix.plan import detection

WITH_FAKE_GPUS = Path(__file__).with_name("fake_gpu") / "with_fake_gpus.py"
NEEDS_A_GPU = pytest.mark.skipif("GPU_PYTHON" not in os.environ, reason="needs a real GPU; set GPU_PYTHON")

LOGGED = """
import os, time, pytest, torch
from little_kernels import increment, ones

@pytest.fixture(autouse=True)
def logged(request):
    increment[(1,)](ones(64), ones(64), 64)
    if "FAKE_GPU" not in os.environ:
        pytest.skip("only compiling ahead")
    began = time.time()
    yield
    with open(os.environ["LOG"], "a") as log:
        print(request.node.name, os.environ["FAKE_GPU"], os.getpid(), began, time.time(), file=log)
"""


@pytest.fixture
def fake(new_project, tmp_path):
    project = new_project().copy()
    project.program = [WITH_FAKE_GPUS]

    def run(tests, *flags, **variables):
        """Returns the results, and for each execution its test, GPU, process, start and end."""
        project.write("test_it.py", LOGGED + tests)
        results = project.run(*flags, on="hardware", LOG=str(tmp_path / "log"), **variables)
        return results, [line.split() for line in (tmp_path / "log").read_text().splitlines()]

    project.run_logged = run
    return project


@pytest.fixture(params=["fake", pytest.param("real", marks=NEEDS_A_GPU)])
def run_faults(request, new_project, tmp_path):
    if request.param == "fake":
        project, gpu = request.getfixturevalue("fake"), "h100"
    else:
        project, gpu = new_project(python=os.environ["GPU_PYTHON"]), detection.devices()[0].gpu.id
    project.copy("sample_faults.py")

    def run(*flags):
        results = project.run(*flags, gpu=gpu, on="hardware", MARK=str(tmp_path / "mark"))
        return results, [kernel for test in results for kernel in project.kernels(test, gpu)]

    return run


def test_a_fault_or_a_hang_fails_its_test_alone(run_faults):
    # On a busy machine, tuning that test's configs could outlast so short a limit.
    results, _ = run_faults("--test-timeout", "10", "--", "-k", "not one_config")
    failed = {test: result.kind for test, result in results.items() if result.status != "pass"}
    assert failed == {"test_out_of_bounds": "device-fault", "test_never_ends": "timeout"}
    assert [test for test, result in results.items() if result.flaky] == ["test_fails_once"]


def test_each_config_names_the_one_that_is_wrong(run_faults):
    results, _ = run_faults("--", "-k", "one_config")
    assert results["test_one_config_is_wrong"].status == "pass"
    results, kernels = run_faults("--each-config", "--", "-k", "one_config")
    assert results["test_one_config_is_wrong"].kind == "mismatch"
    wrong = [(kernel.name, kernel.config["BLOCK"]) for kernel in kernels if kernel.outcome == "mismatch"]
    assert wrong == [("wrong_in_large_blocks", 128)]


def test_each_failure_is_repeated_in_a_process_of_its_own(fake):
    results, log = fake.run_logged("def test_a(): 1 / 0\ndef test_b(): pass\ndef test_c(): 1 / 0")
    assert [result.status for result in results.values()].count("fail") == 2
    assert [test for test, *_ in log] == ["test_a", "test_b", "test_c", "test_a", "test_c"]
    processes = [process for _, _, process, _, _ in log]
    assert len(set(processes[:3])) == 1
    assert len(set(processes[2:])) == 3


def test_gpus_share_the_tests_and_each_runs_one_at_a_time(fake):
    tests = """
@pytest.mark.parametrize("n", range(48))
def test_waits_for_both_gpus(n):
    open(os.environ["LOG"] + os.environ["FAKE_GPU"], "w").close()
    while not all(os.path.exists(os.environ["LOG"] + gpu) for gpu in "01"):
        time.sleep(0.05)
"""
    results, log = fake.run_logged(tests, FAKE_GPUS="2")
    assert [result.status for result in results.values()] == ["pass"] * 48
    assert len(log) == 48
    for gpu in ("0", "1"):
        times = [float(time) for _, on, _, *span in log if on == gpu for time in span]
        assert times
        assert times == sorted(times)


@pytest.mark.parametrize(("free", "status"), [("80", "fail"), ("10", "not-run")])
def test_running_out_of_memory_is_no_verdict_if_others_hold_it(fake, free, status):
    results, _ = fake.run_logged("def test_big(): raise RuntimeError('CUDA out of memory')", FREE_GIB=free)
    assert results["test_big"].status == status


def test_a_sample_on_hardware_does_not_say_that_it_works_without_saying_how_much(fake):
    tests = """
import triton
configs = [triton.Config({"N": n}, num_warps=warps) for n in (16, 32) for warps in (1, 2)]
tuned = triton.autotune(configs, key=[])(increment)

@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("columns", [64, 128])
def test_it(rows, columns):
    tuned[(1,)](ones(rows, columns), ones(rows, columns))
"""
    results, executions = fake.run_logged(tests, "--quick")
    assert all(result.sampled for result in results.values())
    assert len(executions) == 2 and fake.code == 0
    assert "works (2), sampled: 2 of 4 tests, 3 of 5 configs" in fake.printed
