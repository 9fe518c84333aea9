"""The emulator tier, from the command line."""

import subprocess
import sys

import pytest

from triton_matrix.analysis.causes import Causes

BLAME = "Triton 3.6.0 compiles this kernel wrongly for sm_90"


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project("3.6.0").copy("sample_emulated.py")
    project.run(on="emulator")
    return project


def test_verdicts(project):
    assert {test: (result.status, result.kind) for test, result in project.results().items()} == {
        "test_right": ("pass", None),
        "test_wrong_in_the_source": ("fail", "mismatch"),
        "test_past_the_end": ("fail", "device-fault"),
        "test_miscompiled": ("fail", "mismatch"),
        "test_false_hint": ("fail", "device-fault"),
        "test_needs_the_last_bit": ("inconclusive", None),
        "test_each_config_needs_the_last_bit": ("inconclusive", None),
        "test_forbids_fusing[False]": ("fail", "mismatch"),
        "test_forbids_fusing[True]": ("fail", "mismatch"),
        "test_needs_an_order_of_programs": ("fail", "mismatch"),
        "test_exact_product": ("pass", None),
        "test_too_tight_for_tf32": ("fail", "mismatch"),
        "test_load_that_gets_too_few_buffers[left]": ("fail", "race"),
        "test_load_that_gets_too_few_buffers[right]": ("pass", None),
        "test_race": ("fail", "race"),
        "test_warps_disagree[1]": ("fail", "race"),
        "test_warps_disagree[2]": ("fail", "mismatch"),
        "test_instruction_that_is_lacking_though_the_suite_carries_on": ("inconclusive", None),
        "test_too_large": ("inconclusive", None),
        "test_benchmark_reaches_a_registered_operator": ("pass", None),
        "test_second_config_is_wrong": ("pass", None),
        "test_descriptor_of_the_host_and_a_table_of_pointers": ("pass", None),
        "test_distance_to_another_tensor": ("pass", None),
        "test_matches_torch_on_a_gpu[allclose]": ("inconclusive", None),
        "test_matches_torch_on_a_gpu[difference]": ("inconclusive", None),
        "test_matches_torch_on_a_gpu[numpy]": ("inconclusive", None),
        "test_matches_torch_on_a_gpu[then_wrong]": ("fail", "mismatch"),
        "test_truncates_a_quotient[41.0]": ("inconclusive", None),
        "test_truncates_a_quotient[42.0]": ("fail", "mismatch"),
        "test_count_is_off_by_one": ("fail", "mismatch"),
        "test_address_of_a_storage_with_no_tensor": ("inconclusive", None),
        "test_past_the_end_through_a_table": ("fail", "device-fault"),
        "test_falls_back_after_a_fault": ("inconclusive", None),
        "test_skips_after_a_race": ("fail", "race"),
        "test_expects_an_assertion": ("inconclusive", None),
        "test_address_depends_on_rounding": ("fail", "device-fault"),
        "test_accumulates_into_empty[int32]": ("inconclusive", None),
        "test_accumulates_into_empty[bfloat16]": ("inconclusive", None),
        "test_compares_padding[2]": ("inconclusive", None),
        "test_compares_padding[3]": ("fail", "mismatch"),
        "test_writes_only_half": ("fail", "mismatch"),
        "test_keeps_its_garbage": ("inconclusive", None),
        "test_caches_a_miscompiled_result[both]": ("fail", "mismatch"),
        "test_caches_a_miscompiled_result[second]": ("fail", "mismatch"),
        "test_keeps_a_comparison": ("inconclusive", None),
        "test_uses_the_kept_comparison": ("fail", "error"),
    }


def test_only_what_the_interpreter_gets_right_is_blamed_on_triton(project):
    results = project.results()
    blamed = {test for test, result in results.items() if "wrongly" in result.message}
    assert blamed == {"test_miscompiled", "test_load_that_gets_too_few_buffers[left]"}
    assert results["test_miscompiled"].message.startswith(f"{BLAME}: launch 2, of quotients,")
    outcomes = {kernel.name: kernel.outcome for kernel in project.kernels("test_miscompiled")}
    assert outcomes == {"pass_on": "ok", "quotients": "mismatch"}
    assert "tf32" in results["test_too_tight_for_tf32"].log
    for test in ("test_forbids_fusing[False]", "test_forbids_fusing[True]", "test_needs_an_order_of_programs"):
        assert "depend on rounding, on order" in results[test].log
    assert "depend on rounding, on order" in results["test_address_depends_on_rounding"].log
    assert results["test_false_hint"].message.startswith("from_offset gives the compiler a false tl.multiple_of")


def test_a_race_that_gpus_let_pass_is_a_warning(project):
    warned = {test for test, result in project.results().items() if any("wgmma" in each for each in result.warnings)}
    assert warned == {"test_load_that_gets_too_few_buffers[right]"}


def test_what_has_no_verdict_says_why(project):
    results = project.results()
    assert "prmt.b32.f4e" in results["test_instruction_that_is_lacking_though_the_suite_carries_on"].message
    assert "last bits" in results["test_needs_the_last_bit"].message
    assert "last bits" in results["test_matches_torch_on_a_gpu[allclose]"].message
    assert "no live tensor" in results["test_address_of_a_storage_with_no_tensor"].message
    assert "torch.empty holds garbage" in results["test_accumulates_into_empty[int32]"].message
    assert "catches a fault" in results["test_falls_back_after_a_fault"].message
    assert "too large" in results["test_too_large"].message and results["test_too_large"].seconds < 60


def test_the_script_for_a_gpu_fails_as_the_test_did(project, new_project):
    (cause,) = (cause for cause in Causes([project.cell()]).ranked if f"{BLAME}: launch 2" in cause.message)
    elsewhere = new_project("3.6.0")
    command = [sys.executable, *project.program, "reproduce", project.out, cause.id, "--out", elsewhere.root]
    subprocess.run(command, cwd=project.root, check=True)
    assert "an sm_90 GPU" in (elsewhere.root / f"reproduce_{cause.id}.md").read_text()
    elsewhere.write(
        "test_script.py", f"import runpy\ndef test_it(): runpy.run_module('reproduce_{cause.id}', None, '__main__')"
    )
    result = elsewhere.run(on="emulator")["test_it"]
    assert result.kind == "mismatch" and BLAME in result.message


def test_triton_is_not_blamed_for_what_there_was_no_time_to_look_into(new_project):
    project = new_project("3.6.0").copy("sample_emulated.py")
    project.write("conftest.py", "from triton_matrix_probe.tiers import emulator\nemulator._SHARE_FOR_LEEWAY = 0")
    result = project.run("--", "-k", "forbids_fusing", on="emulator")["test_forbids_fusing[True]"]
    assert result.kind == "mismatch" and "wrongly" not in result.message and "could not be told" in result.log


@pytest.mark.parametrize("tier", ["emulator", "interpreter"])
def test_torchs_operators_give_the_values_of_cuda(new_project, tier):
    results = new_project("3.6.0").copy("sample_cuda_numbers.py").run(on=tier)
    assert results and {test: each.message for test, each in results.items() if each.status != "pass"} == {}


def test_each_config(new_project):
    project = new_project("3.6.0").copy("sample_emulated.py")
    results = project.run("--each-config", "--", "-k", "second_config or each_config", on="emulator")
    assert results["test_each_config_needs_the_last_bit"].status == "inconclusive"
    assert results["test_second_config_is_wrong"].kind == "mismatch"
    wrong = [
        kernel.config["STEP"] for kernel in project.kernels("test_second_config_is_wrong") if kernel.outcome != "ok"
    ]
    assert wrong == [2]


def test_a_difference_in_tensor_memory_alone_is_no_verdict(new_project):
    project = new_project("3.6.0").copy("sample_emulated.py")
    results = project.run("--", "-k", "product or tf32", gpu="b200", on="emulator")
    assert results["test_exact_product"].status == "pass"
    assert results["test_too_tight_for_tf32"].status == "inconclusive"
    assert "tcgen05" in results["test_too_tight_for_tf32"].message


CONVERSION = """
import torch, triton, triton.language as tl

@triton.jit
def narrow(source, target):
    tl.store(target + tl.arange(0, 512), tl.load(source + tl.arange(0, 512)).to(tl.float8e5))

def test_only_the_instruction_of_newer_gpus_saturates():
    target = torch.zeros(512, device="cuda").to(torch.float8_e5m2)
    narrow[(1,)](torch.full((512,), torch.inf, device="cuda").half(), target)
    assert target.float().isfinite().all() == (torch.cuda.get_device_capability() >= (8, 9))
"""


def test_each_gpu_of_a_run_gets_its_own_conversions(new_project):
    project = new_project("3.6.0")
    project.write("test_conversion.py", CONVERSION)
    process = project.start("--no-cache", gpu="a100,h100", on="emulator")
    assert (process.communicate()[0].count("emulates (1)"), process.returncode) == (2, 0)


def test_another_vendors_gpu_is_refused(project):
    process = project.start(gpu="h100,mi300x", on="emulator")
    assert "--on emulator serves only nvidia GPUs, and so not mi300x" in process.communicate()[0]
    assert process.returncode == 2
