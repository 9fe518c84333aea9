"""The other-gpu tier and the tracing of wrong values, on a fake card that executes PTX with the emulator."""

import re
from pathlib import Path

import pytest

WITH_FAKE_GPUS = Path(__file__).with_name("fake_gpu") / "with_fake_gpus.py"
SAMPLE = "test_on_a_card.py"


def with_a_card(new_project, sample):
    project = new_project().copy(sample)
    project.program = [WITH_FAKE_GPUS]
    return project


def verdicts(results):
    return {test: result.kind or result.status for test, result in results.items()}


@pytest.fixture(scope="module")
def project(new_project):
    return with_a_card(new_project, "sample_on_a_card.py")


def test_what_only_a_smaller_card_refuses_has_no_verdict(project):
    results = project.run(SAMPLE, gpu="a100", on="auto", FAKE_CARD="rtx4070", TARGET="a100")
    assert verdicts(results) == {
        "test_sees_the_target": "pass",
        "test_torch_builds_extensions_for_the_card": "pass",
        "test_compiled_by_triton_itself": "pass",
        "test_fits_only_the_target": "inconclusive",
        "test_caught": "inconclusive",
        "test_after_it_was_caught": "pass",
        "test_dropped_by_the_autotuner[1]": "inconclusive",
        "test_dropped_by_the_autotuner[2]": "inconclusive",
        "test_dropped_and_then_refused_by_the_target": "resources",
        "test_caught_in_a_child": "inconclusive",
        "test_cooperative[40]": "pass",
        "test_cooperative[44]": "pass",
        "test_cooperative[100]": "inconclusive",
        "test_cooperative[400]": "error",
        "test_bf16_instruction": "pass",
        "test_out_of_memory": "inconclusive",
        "test_python_out_of_reach": "inconclusive",
    }
    assert not any(result.flaky for result in results.values())
    for test in ("test_fits_only_the_target", "test_caught", "test_caught_in_a_child"):
        assert re.match("the rtx4070 cannot stand in for it: .* shared memory", results[test].message)
    assert "Hardware limit: 166912" in results["test_dropped_and_then_refused_by_the_target"].message
    assert [kernel.outcome for kernel in project.kernels("test_fits_only_the_target", "a100")] == ["ok"]
    assert (project.cell("a100").tier.name, project.cell("a100").about.card) == ("other-gpu", "rtx4070")


def test_what_only_the_target_refuses_fails(project):
    flags = (SAMPLE, "--", "-k", "sees or bf16 or cooperative and 4")
    results = project.run(*flags, gpu="t4", on="other-gpu", FAKE_CARD="rtx4070", TARGET="t4")
    assert verdicts(results) == {
        "test_sees_the_target": "pass",
        "test_cooperative[40]": "pass",
        "test_cooperative[44]": "error",
        "test_cooperative[400]": "error",
        "test_bf16_instruction": "compile",
    }
    assert "too many blocks in cooperative launch" in results["test_cooperative[44]"].message


def test_auto_goes_virtual_where_this_triton_cannot_assemble_for_the_card(new_project):
    project = new_project("3.2.0").copy()
    project.program = [WITH_FAKE_GPUS]
    project.write("test_it.py", "from little_kernels import *\ndef test_it(): increment[(1,)](ones(8), ones(8), 8)")
    assert verdicts(project.run(gpu="a100", on="auto", FAKE_CARD="rtx5090")) == {"test_it": "pass"}
    assert [file.name.split("-")[-2] for file in project.out.glob("*.jsonl")] == ["virtual"]
    assert "could not be assembled for the card" in project.printed


CATCHES = """
import os, pytest
from little_kernels import increment, ones

def test_it():
    with open(os.environ["LOG"], "a") as log:
        print(os.environ["TRITON_MATRIX_EVIDENCE"], file=log)
    increment[(1,)](ones(8), ones(8), 8)
    with pytest.raises(Exception, match="out of resource|threads"):
        increment[(1,)](ones(8), ones(8), 8, num_warps=64)
"""


def test_another_machine_can_assemble_for_the_card_and_runs_each_test_once(project, tmp_path):
    project.write("ahead/test_it.py", CATCHES)
    variables = {"LOG": str(tmp_path / "log"), "PYTHONPATH": str(project.root), "gpu": "rtx3090", "on": "other-gpu"}
    compiling = project.start("ahead", "--compile-only", "--card", "h100", FAKE_GPUS="0", **variables)
    assert "nothing was run" in compiling.communicate()[0]
    assert (tmp_path / "log").read_text().split() == ["compiled"]
    compiled_ahead = project.binaries()
    assert verdicts(project.run("ahead", **variables)) == {"test_it": "pass"}
    assert project.binaries() == compiled_ahead


def test_wrong_values_are_traced_to_their_stage(new_project, tmp_path):
    project = with_a_card(new_project, "sample_traced.py")
    variables = {"FAKE_HARDWARE": "emulated_hardware", "BAD_PTXAS": "spoilt", "MARK": str(tmp_path / "mark")}
    results = project.run(on="hardware", **variables)
    traces = {test: project.cell().trace_of(result.test) for test, result in results.items()}
    assert {test: trace.partition(":")[0] for test, trace in traces.items()} == {
        "test_wrong_in_the_source": "the kernel or the test is wrong",
        "test_miscompiled": "Triton 3.6.0 compiles quotients wrongly",
        "test_spoilt": "probably ptxas 12.8.93",
        "test_wrong_in_the_config_that_won_once": "the kernel or the test is wrong",
        "test_faults_only_on_the_gpu": "not traced",
    }
    assert re.search(r"ptxas [\d.]+ mends it$", traces["test_spoilt"])
    assert all(" ".join(trace.split()[:4]) in " ".join(project.printed.split()) for trace in traces.values())


def test_the_disguise_fits_the_real_torch(run_inside):
    assert "1 passed" in run_inside("tests/inside/tiers").stdout
