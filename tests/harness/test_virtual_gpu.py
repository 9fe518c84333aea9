"""Runs the suites in tests/inside that describe a virtual GPU, and checks each test's verdict."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import pytest

from triton_matrix.config import releases

INSIDE = Path(__file__).parents[1] / "inside"
# The virtual GPU patches torch's private names, and users run it with each Triton's own torch.
TORCHES = releases.load().torch
OLDEST_AND_NEWEST = [min(TORCHES), max(TORCHES)]
TOO_OLD = "this torch is too old"  # how the one reason to skip a test begins

# What the message of each test that does not pass must say, so that none gets its verdict for another reason.
FAILURES = {
    "test_wrong_shape_in_a_helper[equal]": "False is not true",
    "test_wrong_shape_in_a_helper[torch.testing]": "'shape' do not match",
    "test_wrong_shape_in_a_helper[numpy.testing]": "Not equal to tolerance",
    "test_wrong_shape_in_a_helper[numpy.testing on tensors]": "Arrays are not equal",
    "test_wrong_shape_in_a_helper[triton.testing]": "Not equal to tolerance",
    "test_wrong_shape_in_a_helper[early return]": "must match the size",
    "test_wrong_shape_in_a_helper[report]": "must match the size",
    "test_wrong_dtype_after_a_guess": "dtypes differ",
    "test_unrelated_assertion_after_a_guess": "assert 17 == 3",
    "test_kernel_after_a_check": "CompileTimeAssertionFailure",
    "test_kernel_on_both_sides_of_a_branch": "CompileTimeAssertionFailure",
    "test_known_integers": "assert [0, 1, 3, 6] == [0, 1, 3, 7]",
    "test_exception_that_never_comes": "DID NOT RAISE",
    "test_compiler_error_that_never_comes": "DID NOT RAISE",
}
DOUBTS = {
    "test_kernel_on_one_side_of_a_branch[False]": "CompileTimeAssertionFailure may be caused by a guess",
    "test_kernel_on_one_side_of_a_branch[True]": "steer this test",
    "test_kernel_on_one_side_of_a_plain_number[False]": "CompileTimeAssertionFailure may be caused by a guess",
    "test_kernel_on_one_side_of_a_plain_number[True]": "steer this test",
    "test_unknown_constexpr": "constexpr depends on values",
    "test_constexpr_from_a_plain_number": "steer this test",
    "test_constexpr_from_an_unknown_float": "steer this test",
    "test_constexpr_from_a_plain_float": "steer this test",
    "test_exception_caused_by_a_guess": "RuntimeError may be caused by a guess",
    "test_guess_passed_straight_to_a_function": "ValueError may be caused by a guess",
    "test_plain_number_that_no_guess_satisfies": "AssertionError may be caused by a guess",
    "test_unknown_arrays_of_different_shapes[array_equal]": "AssertionError may be caused by a guess",
    "test_unknown_arrays_of_different_shapes[array_equiv]": "AssertionError may be caused by a guess",
    "test_exception_expected_of_values": "whether the expected exception is raised",
    "test_exception_expected_of_a_running_kernel": "whether the expected exception is raised",
    "test_failure_expected_of_values": "marked xfail and did not fail",
    "test_estimate_that_fails_a_check": "values that a GPU would compute differently",
    "test_about_torch_compile": "may be about torch.compile",
    "test_about_the_clock": "uses perf_counter",
    "test_needs_the_driver": "needs a real GPU",
}


def triton_matrix(*arguments, cwd):
    command = [Path(sys.executable).with_name("triton-matrix"), *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.fixture(params=[None, *OLDEST_AND_NEWEST], ids=lambda torch: f"torch {torch or 'of the other tests'}")
def python(request, environment):
    torch = request.param
    return environment(TORCHES[torch].triton, str(torch)) if torch else environment()


@pytest.fixture
def rows_of(python, tmp_path):
    def run(file, *arguments):
        done = triton_matrix("run", INSIDE / file, "--python", python, "--out", "out", *arguments, cwd=tmp_path)
        report = triton_matrix("report", "out", "--format", "csv", cwd=tmp_path)
        rows = list(csv.DictReader(io.StringIO(report.stdout)))
        assert len(rows) > 10, done.stdout + done.stderr
        return rows

    return run


@pytest.mark.parametrize(
    "where",
    [("--on", "virtual", "--gpu", "h100"), ("--on", "virtual", "--gpu", "mi300x"), ("--on", "interpreter")],
    ids=" ".join,
)
def test_torch_behaves_as_with_a_gpu(rows_of, where):
    rows = rows_of("test_virtual_torch.py", *where)
    assert [row for row in rows if row["status"] != "pass" and not row["message"].startswith(TOO_OLD)] == []


def verdict_is_right(row):
    _file, group, name = row["test"].split("::")
    if group == "TestFails":
        kind = "compile" if FAILURES[name] == "CompileTimeAssertionFailure" else "error"
        return row["status"] == "fail" and row["kind"] == kind and FAILURES[name] in row["message"]
    if group == "TestInconclusive":
        return row["status"] == "inconclusive" and DOUBTS[name] in row["message"]
    return row["status"] == "pass"


def test_unknown_values_give_no_wrong_verdict(rows_of):
    rows = rows_of("test_virtual_verdicts.py", "--on", "virtual", "--gpu", "h100")
    assert [(row["test"], row["status"], row["message"]) for row in rows if not verdict_is_right(row)] == []
