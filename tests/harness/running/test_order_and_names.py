"""Each case gets the verdict, under a name of its own, that plain pytest would give it in its file."""

import subprocess
import warnings
from pathlib import Path

import pytest
import uv

from triton_matrix_probe.runner import library_warnings

PAST_AN_ERROR = """
import functools, os, pytest, torch
from little_kernels import *
from triton.runtime.errors import OutOfResources

def multiply(stages):
    factors = ones(4, 64, 128, dtype=torch.float16)
    products[(1,)](factors, factors, ones(64, 64), 4, num_stages=stages)

@functools.cache
def roomy():
    try:
        multiply(10)
    except OutOfResources:
        return False
    return True

STEPS = []

def test_before():
    STEPS.append("before")

@pytest.mark.parametrize("size", [32, 48, 64])
def test_fallback(size):
    increment[(1,)](ones(64), ones(64), 64 if roomy() else size)

def test_rests_on_an_earlier_test():
    assert STEPS == ["before"]

def test_would_die_of_the_wrong_answer():
    if roomy():
        os.abort()
"""

OTHER_GUESSES = """
from little_kernels import *
RUNS = []

def test_branch():
    RUNS.append(1)
    out = ones(64)
    increment[(1,)](ones(64), out, 64)
    if out.sum() > 0:
        double[(1,)](out, out, 64)

def test_it_ran_once():
    assert len(RUNS) == 1
"""

ONE_ID = """
import pytest
from little_kernels import *

@pytest.mark.parametrize("second", ["b-c", "c"])
@pytest.mark.parametrize("first", ["a", "a-b"])
def test_twins(first, second):
    increment[(1,)](ones(64), ones(64), 48 if (first, second) == ("a-b", "c") else 64)
"""

ENDLESS = """
from little_kernels import *

@triton.jit
def unrolled(out):
    for _ in tl.static_range(10**12):
        pass

def test_endless_front_end():
    unrolled[(1,)](ones(1))
"""

WARNINGS = """
import warnings, pytest, torch, triton
from little_kernels import *

warnings.simplefilter("ignore")
torch.FloatStorage()

@pytest.fixture
def noisy():
    torch.nn.functional.softmax(torch.ones(2, 2))

@pytest.mark.filterwarnings("ignore")
def test_quiet():
    increment[(1,)](ones(64), ones(64), 64)

@pytest.mark.filterwarnings("ignore")
def test_warned(noisy):
    warnings.warn("the suite's own")
    torch.range(0, 1)
    torch.cuda.amp.autocast()

@pytest.mark.filterwarnings("error")
def test_filters_still_hold():
    with pytest.raises(UserWarning):
        torch.nn.functional.softmax(torch.ones(2, 2))
"""


def kinds(results):
    return {test: result.kind or result.status for test, result in results.items()}


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project().copy()
    project.write("test_a.py", OTHER_GUESSES)
    project.write("test_b.py", PAST_AN_ERROR)
    project.write("test_c.py", ONE_ID)
    project.first = kinds(project.run("--jobs", "1"))
    return project


def test_what_ran_past_an_error_leaves_nothing_behind(project):
    assert [project.first[f"test_fallback[{size}]"] for size in (32, 48, 64)] == ["pass", "compile", "pass"]
    assert project.first["test_rests_on_an_earlier_test"] == "pass"
    assert project.first["test_would_die_of_the_wrong_answer"] == "pass"


def test_other_guesses_fail_no_later_test(project):
    assert (project.first["test_branch"], project.first["test_it_ran_once"]) == ("pass", "pass")


def test_cases_with_one_id_both_run_and_can_be_asked_for_by_name(project):
    twins = {"test_twins[a-b-c]": "pass", "test_twins[a-b-c]#2": "compile"}
    assert twins.items() <= project.first.items()
    assert kinds(project.run("test_c.py::test_twins[a-b-c]#2")) == twins


def test_a_front_end_that_never_ends_fails_its_test(new_project):
    project = new_project().copy()
    project.write("test_it.py", ENDLESS)
    for is_known in (False, True):
        (result,) = project.run("--compile-timeout", "3").values()
        assert (result.kind, result.message) == ("timeout", "the compile of unrolled did not end within 3 s")
        assert ("known from an earlier run: the compile of unrolled" in project.printed) == is_known


def test_warnings_of_triton_and_torch_are_stored_whatever_the_filters(new_project):
    project = new_project("3.9.0").copy()
    project.write("test_it.py", WARNINGS)
    results = project.run()
    assert set(kinds(results).values()) == {"pass"}
    first, second = (" | ".join(results[test].warnings) for test in ("test_quiet", "test_warned"))
    assert "fusion" in first and "UserWarning: TypedStorage is deprecated" in first
    assert "Implicit dimension choice" in second and "FutureWarning: `torch.cuda.amp.autocast" in second
    assert "suite's own" not in second and "fusion" not in second


def test_a_warning_that_torch_itself_silences_is_not_stored():
    def as_torch(code):
        exec(code, {"__name__": "torch.part", "warnings": warnings})

    with warnings.catch_warnings(record=True), pytest.MonkeyPatch.context() as patch:
        for name in ("filterwarnings", "simplefilter", "resetwarnings"):
            patch.setattr(warnings, name, getattr(warnings, name))  # to be put back
        library_warnings.listen()
        warnings.filterwarnings("ignore", "by the suite")
        as_torch("warnings.filterwarnings('ignore', 'by text')")
        as_torch("warnings.filterwarnings('ignore', category=FutureWarning, module='torch.part')")
        as_torch("warnings.filterwarnings('ignore', module='torch.other')")
        as_torch("warnings.warn('by text'); warnings.warn('by kind', FutureWarning); warnings.warn('by the suite')")
    assert library_warnings.take() == ["UserWarning: by the suite"]


def test_pytest_7_repeats_a_failure_in_a_package(new_project, tmp_path):
    project = new_project().copy()
    install = ["pip", "install", "--python", project.python, "--target", tmp_path / "old", "pytest==7.4.4"]
    subprocess.run([uv.find_uv_bin(), *install], check=True, capture_output=True)
    project.program = [Path(__file__).with_name("fake_gpu") / "with_fake_gpus.py"]
    project.write("outer/__init__.py", "")
    project.write("outer/inner/__init__.py", "")
    project.write("outer/inner/test_it.py", "import pytest\ndef test_it():\n    raise ValueError(pytest.__version__)")
    (result,) = project.run(on="hardware", PYTHONPATH=str(tmp_path / "old")).values()
    assert (result.status, result.message) == ("fail", "ValueError: 7.4.4")


def test_a_repeat_on_a_gpu_takes_no_named_file_of_another_folder_for_missing(new_project):
    project = new_project()
    project.program = [Path(__file__).with_name("fake_gpu") / "with_fake_gpus.py"]
    for name in "ab":
        project.write(f"{name}/test_{name}.py", f"def test_{name}():\n    raise ValueError")
    results = project.run("a/test_a.py", "b/test_b.py", on="hardware")
    assert {test: result.status for test, result in results.items()} == {"test_a": "fail", "test_b": "fail"}
