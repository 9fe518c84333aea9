"""The other-gpu tier and the tracing of wrong values, on a fake card that executes PTX with the emulator."""

import re
from collections import Counter
from pathlib import Path

import pytest

from triton_matrix.results import merging
from triton_matrix.running.tracing import Rerun
from triton_matrix_probe.contract.records import Result

WITH_FAKE_GPUS = Path(__file__).with_name("fake_gpu") / "with_fake_gpus.py"
SAMPLE = "test_on_a_card.py"
UNHURRIED = ("--trace-timeout", "900")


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
    flags = (SAMPLE, "--", "-k", "not multiprocessor")
    results = project.run(*flags, gpu="a100", on="other-gpu", FAKE_CARD="rtx4070", TARGET="a100")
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
        "test_compiled_for[sm80]": "pass",
        "test_compiled_for[sm89]": "error",
    }
    assert not any(result.flaky for result in results.values())
    for test in ("test_fits_only_the_target", "test_caught", "test_caught_in_a_child"):
        assert re.match("the rtx4070 cannot stand in for it: .* shared memory", results[test].message)
    assert "Hardware limit: 166912" in results["test_dropped_and_then_refused_by_the_target"].message
    assert [kernel.outcome for kernel in project.kernels("test_fits_only_the_target", "a100")] == ["ok"]
    assert (project.cell("a100").tier.name, project.cell("a100").about.card) == ("other-gpu", "rtx4070")


def test_what_only_the_target_refuses_fails(project):
    flags = (SAMPLE, "--", "-k", "sees or bf16 or cooperative and 4 or sm80 or multiprocessor")
    results = project.run(*flags, gpu="t4", on="other-gpu", FAKE_CARD="rtx4070", TARGET="t4")
    assert verdicts(results) == {
        "test_sees_the_target": "pass",
        "test_cooperative[40]": "pass",
        "test_cooperative[44]": "error",
        "test_cooperative[400]": "error",
        "test_bf16_instruction": "compile",
        "test_compiled_for[sm80]": "error",
        "test_asks_for_its_multiprocessor": "inconclusive",
        "test_from_a_file_for_all_multiprocessors": "inconclusive",
    }
    assert "no kernel image" in results["test_compiled_for[sm80]"].message
    assert "the card has more of them" in results["test_asks_for_its_multiprocessor"].message
    assert "too many blocks in cooperative launch" in results["test_cooperative[44]"].message


def test_auto_goes_virtual_where_this_triton_cannot_assemble_for_the_card(new_project):
    project = new_project("3.2.0").copy()
    project.program = [WITH_FAKE_GPUS]
    project.write("test_it.py", "from little_kernels import *\ndef test_it(): increment[(1,)](ones(8), ones(8), 8)")
    assert verdicts(project.run(gpu="a100", on="auto", FAKE_CARD="rtx5090")) == {"test_it": "pass"}
    assert [file.name.split("-")[-2] for file in project.out.glob("*.jsonl")] == ["virtual"]
    assert "could not be assembled for the card" in project.printed


def test_auto_compiles_what_lies_beyond_where_the_card_gave_up(project):
    test = "def test_it():\n    card.needs_136_kib()\n    card.transposed[(1,)](card.half(), 512, num_warps=16)"
    project.write("beyond/test_it.py", f"import test_on_a_card as card\n{test}")
    project.run("beyond", gpu="a100", on="auto", FAKE_CARD="rtx4070", TARGET="a100", PYTHONPATH=str(project.root))
    by_tier = {cell.tier.name: [*verdicts(cell.results).values()] for cell in merging.load([project.out]).cells}
    assert by_tier == {"other-gpu": ["inconclusive"], "virtual": ["resources"]}


def test_auto_finds_on_a_card_what_it_finds_without_one(project):
    test = """
import os, torch
from little_kernels import increment, ones

def test_it():
    increment[(1,)](ones(8), ones(8), 8)
    if os.environ["TRITON_MATRIX_EVIDENCE"] == "compiled":  # a real card would run this, and the fake one would not
        a, one = ones(32, 32).to(torch.float8_e4m3fn), ones(1)
        torch._scaled_mm(a, a.t(), one, one, out_dtype=torch.float16)
"""
    project.write("lacks/test_it.py", test)
    project.run("lacks", gpu="rtx3090", on="auto", FAKE_CARD="rtx4070", PYTHONPATH=str(project.root))
    cells = [cell for cell in merging.load([project.out]).cells if cell.about.gpu == "rtx3090"]
    assert {cell.tier.name: [*verdicts(cell.results).values()] for cell in cells} == {
        "other-gpu": ["pass"],
        "virtual": ["error"],
    }


SAVES = """
import os, pathlib, time, torch, triton.testing
from little_kernels import increment, ones

def launch():
    increment[(1,)](ones(8), ones(8), 8)

def test_it():
    pathlib.Path("before.json").write_text("")
    if os.environ["TIMER"] == "events":
        taken = triton.testing.do_bench(launch, warmup=0, rep=0)
    else:
        began = time.perf_counter()
        launch()
        taken = time.perf_counter() - began
    pathlib.Path("tuning.json").write_text(f"{torch.cuda.get_device_name()}: {taken}")
"""


@pytest.mark.parametrize(
    "timer, on, flags",
    [("events", "other-gpu", []), ("clock", "other-gpu", []), ("events", "hardware", ["--each-config"])],
)
def test_timings_that_are_not_the_targets_own_are_not_saved(project, timer, on, flags):
    project.write("saves/test_it.py", SAVES)
    variables = {"TIMER": timer, "PYTHONPATH": str(project.root), "FAKE_HARDWARE": "emulated_hardware"}
    results = project.run("saves", *flags, gpu="rtx3090", on=on, FAKE_CARD="rtx3090", **variables)
    assert verdicts(results) == {"test_it": "pass"}
    assert [file.name for file in project.root.glob("*.json")] == ["before.json"]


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
    variables = {"FAKE_HARDWARE": "emulated_hardware", "BAD_PTXAS": "spoilt timed", "MARK": str(tmp_path / "mark")}
    results = project.run(*UNHURRIED, on="hardware", SPOILT_BY_FUSING="fused", **variables)
    traces = {test: project.cell().trace_of(result.test) for test, result in results.items()}
    assert {test: trace.partition(":")[0] for test, trace in traces.items()} == {
        "test_wrong_in_the_source": "the kernel or the test is wrong",
        "test_miscompiled": "Triton 3.6.0 compiles quotients wrongly",
        "test_spoilt": "probably ptxas 12.8.93",
        "test_wrong_in_the_config_that_won_once": "the kernel or the test is wrong",
        "test_with_a_tuner_of_its_own": "not traced",
        "test_fails_another_check_on_a_cpu": "not traced",
        "test_faults_only_on_the_gpu": "not traced",
        "test_too_strict_for_a_fused_product": "not traced",
    }
    assert "it passes when ptxas fuses no product with a sum" in traces["test_too_strict_for_a_fused_product"]
    assert "it times kernels by itself" in traces["test_with_a_tuner_of_its_own"]
    draws = Counter((tmp_path / "mark-draws").read_text().split())
    assert sum(count > 1 for count in draws.values()) >= 5  # each seed comes again in another step
    assert re.search(r"ptxas [\d.]+ mends it$", traces["test_spoilt"])
    assert all(" ".join(trace.split()[:4]) in " ".join(project.printed.split()) for trace in traces.values())


def test_a_failure_in_the_cards_own_machine_code_has_no_verdict(new_project, tmp_path):
    project = with_a_card(new_project, "sample_spoilt_for_the_card.py")
    (tmp_path / "mark-luck").mkdir()
    results = project.run(*UNHURRIED, gpu="a100", on="other-gpu", BAD_PTXAS="spoilt", MARK=str(tmp_path / "mark"))
    first = int((tmp_path / "mark").read_text())
    traced, wrong_as_well, alike = (results[f"test_spoilt[{(first + step) % 3}]"] for step in range(3))
    assert (traced.status, wrong_as_well.kind, alike.status) == ("inconclusive", "mismatch", "inconclusive")
    assert re.match("it fails on the h100: probably ptxas .* real a100 may be spared", alike.message)
    assert project.cell("a100").trace_of(wrong_as_well.test).startswith("not traced: it fails with ptxas unoptimised")


def test_a_pass_with_a_warning_of_a_race_does_not_point_to_ptxas():
    assert Rerun(Result("test", "pass", launches=1, kernels=["k"], warnings=["UserWarning: slow"])).passed
    racy = Rerun(Result("test", "pass", launches=1, kernels=["k"], warnings=["Race: k: a later copy"]))
    assert not racy.passed
    assert racy.ending("there") == "it passes there with a warning (Race: k: a later copy)"


def test_the_disguise_fits_the_real_torch(run_inside):
    assert "2 passed" in run_inside("tests/inside/tiers").stdout
