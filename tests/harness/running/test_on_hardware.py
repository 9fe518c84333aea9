"""These need a GPU, and a Python with torch and Triton for it: `GPU_PYTHON=/path/to/python pytest` this file."""

import os

import pytest

from triton_matrix.plan import detection

pytestmark = pytest.mark.skipif("GPU_PYTHON" not in os.environ, reason="needs a real GPU; set GPU_PYTHON")


@pytest.fixture
def run(new_project, tmp_path):
    project = new_project(python=os.environ["GPU_PYTHON"]).copy("sample_faults.py")
    gpu = detection.devices()[0].gpu.id

    def run(*flags):
        results = project.run("--test-timeout", "10", *flags, gpu=gpu, on="hardware", MARK=str(tmp_path / "mark"))
        return results, project.kernels("test_one_config_is_wrong", gpu)

    return run


def test_a_fault_or_a_hang_fails_its_test_alone(run):
    results, _ = run()
    failed = {test: result.kind for test, result in results.items() if result.status != "pass"}
    assert failed == {"test_out_of_bounds": "device-fault", "test_never_ends": "timeout"}
    assert [test for test, result in results.items() if result.flaky] == ["test_fails_once"]


def test_each_config_names_the_one_that_is_wrong(run):
    results, kernels = run("--each-config", "--", "-k", "one_config")
    assert results["test_one_config_is_wrong"].kind == "mismatch"
    assert [(kernel.name, kernel.config["BLOCK"]) for kernel in kernels if kernel.outcome == "mismatch"] == [
        ("wrong_in_large_blocks", 128)
    ]
