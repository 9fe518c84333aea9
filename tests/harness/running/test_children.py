"""Threads, other processes and the vendors' tools get the test's GPU."""

import os
import subprocess
from pathlib import Path

import pytest
import uv

VERDICTS = {
    "test_fork[64]": "pass",
    "test_fork[48]": "compile",
    "test_forked_pool": "pass",
    "test_fork_leaves_its_parents_garbage": "pass",
    "test_fork_after_cuda_has_started": "pass",
    "test_data_loader[64]": "pass",
    "test_data_loader[48]": "compile",
    "test_thread[64]": "pass",
    "test_thread[48]": "compile",
    "test_subprocess_with_a_path_of_its_own": "pass",
    "test_spawn_with_a_tensor": "pass",
    "test_nested_pytest": "compile",
    "test_error_in_a_child": "error",
    "test_out_of_reach[-I]": "inconclusive",
    "test_out_of_reach[cleared]": "inconclusive",
    "test_out_of_reach[shell]": "inconclusive",
    "test_certain_failure_beside_one_out_of_reach": "compile",
    "test_programs_that_need_no_gpu": "pass",
    "test_fork_with_too_deep_a_kernel": "resources",
    "test_abort_that_nobody_checks": "crash",
    "test_abort_in_a_thread": "crash",
    "test_value_from_a_child": "inconclusive",
}

TOOLS = """
import shutil, subprocess, pytest, torch

def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout

def test_only_the_vendors_tools_are_there():
    found = [bool(shutil.which(tool)) for tool in ("nvidia-smi", "rocm-smi", "amd-smi", "rocminfo", "neighbour")]
    assert found == ([False, True, True, True, True] if torch.version.hip else [True, False, False, False, True])

def test_name():
    if torch.version.hip:
        assert all("gfx942" in ask(*command.split()) for command in ("rocminfo", "rocm-smi --showproductname"))
    else:
        assert ask("nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader") == "NVIDIA H800, 9.0\\n"

def test_query_that_has_no_answer():
    ask("rocm-smi" if torch.version.hip else "nvidia-smi", "--showtemp")

def test_pynvml():
    import pynvml
    if torch.version.hip:
        pytest.raises(pynvml.NVMLError_LibraryNotFound, pynvml.nvmlInit)
        return
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(pynvml.nvmlDeviceGetCount() - 1)
    assert pynvml.nvmlDeviceGetCudaComputeCapability(card) == (9, 0)
    assert pynvml.nvmlDeviceGetMemoryInfo(card).total == 80 << 30
"""
ASKS_AT_IMPORT = """
import os
os.system("nvidia-smi topo -m; rocm-smi --showtopo")
def test_after_an_import_without_an_answer(): pass
"""


def kinds(results):
    return {test: result.kind or result.status for test, result in results.items()}


def test_on_a_virtual_gpu(new_project):
    project = new_project("3.1.0").copy("sample_children.py")
    results = project.run()
    assert kinds(results) == VERDICTS
    assert (results["test_forked_pool"].launches, results["test_spawn_with_a_tensor"].launches) == (3, 1)
    for test, outcome in {"test_forked_pool": "ok", "test_nested_pytest": "compile"}.items():
        assert ("increment", outcome) in [(kernel.name, kernel.outcome) for kernel in project.kernels(test)]
    assert [kernel.outcome for kernel in project.kernels("test_fork_with_too_deep_a_kernel")] == ["resources"]


def test_on_the_interpreter(new_project):
    project = new_project().copy("sample_children.py")
    results = project.run("--", "-k", "test_fork[ or data_loader or test_thread or value_from", on="interpreter")
    in_both_sizes = {test: kind for test, kind in VERDICTS.items() if test.endswith(("[64]", "[48]"))}
    assert kinds(results) == in_both_sizes | {"test_value_from_a_child": "pass"}


def test_on_hardware(new_project):
    project = new_project().copy("sample_children.py")
    project.program = [Path(__file__).with_name("fake_gpu") / "with_fake_gpus.py"]
    (result,) = project.run("--", "-k", "value_from", on="hardware").values()
    assert (result.status, result.launches, len(result.kernels)) == ("pass", 1, 1)


@pytest.fixture(scope="module")
def asking(new_project, tmp_path_factory):
    """A run on a machine that has real tools of both vendors."""
    project, machine = new_project(), tmp_path_factory.mktemp("machine")
    for tool in ("nvidia-smi", "rocminfo", "neighbour"):
        (machine / tool).write_text("#!/bin/sh\nexit 9\n")
        (machine / tool).chmod(0o755)
    install = ["pip", "install", "--python", project.python, "--target", machine / "lib", "nvidia-ml-py==13.580.82"]
    subprocess.run([uv.find_uv_bin(), *install], check=True, capture_output=True)
    project.write("test_it.py", TOOLS)
    project.write("test_import.py", ASKS_AT_IMPORT)
    project.run(gpu="h100,h800,mi300x", PATH=f"{machine}:{os.environ['PATH']}", PYTHONPATH=str(machine / "lib"))
    return project


@pytest.mark.parametrize("gpu", ["h100", "h800", "mi300x"])
def test_the_vendors_tools_answer_for_each_gpu(asking, gpu):
    assert kinds(asking.results(gpu)) == {
        "test_only_the_vendors_tools_are_there": "pass",
        "test_name": "error" if gpu == "h100" else "pass",
        "test_query_that_has_no_answer": "inconclusive",
        "test_pynvml": "pass",
        "test_after_an_import_without_an_answer": "inconclusive",
    }
