import copy

import pytest

GOOD = "from little_kernels import *\ndef test_good():\n    increment[(1,)](ones(64), ones(64), 64)\n"


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project().copy("sample_unruly.py")
    project.write("test_a_imports_what_is_gone.py", "import triton.ops")
    project.write("test_b_exits.py", "import sys; sys.exit(3)")
    project.write("test_c_aborts.py", "import os; os.abort()")
    project.write("test_d_skips.py", "import pytest; pytest.importorskip('absent')")
    project.write("test_e_needs_a_gpu.py", "raise RuntimeError('x must be a CUDA tensor')")
    project.write("test_f.py", "import torch\ndef test_two_gpus(): torch.ones(1, device='cuda:1')")
    project.write("bad/conftest.py", "raise ValueError('no')")
    project.write("bad/test_unreachable.py", GOOD)
    project.write("pytest.ini", "[pytest]\naddopts = -n auto -x --reruns 2 --pdb --timeout=1\n")
    project.run("--test-timeout", "10", TRITON_INTERPRET="1")
    return project


def test_each_costs_only_itself(project):
    assert {test: result.kind or result.status for test, result in project.results().items()} == {
        "bad": "import",
        "test_a_imports_what_is_gone.py": "import",
        "test_b_exits.py": "import",
        "test_c_aborts.py": "crash",
        "test_d_skips.py": "skip",
        "test_e_needs_a_gpu.py": "inconclusive",
        "test_two_gpus": "inconclusive",
        "test_unruly[os._exit]": "crash",
        "test_unruly[sys.exit]": "error",
        "test_unruly[pytest.exit]": "crash",
        "test_unruly[abort]": "crash",
        "test_unruly[kill]": "not-run",
        "test_unruly[hang]": "inconclusive",
        "test_unruly[flood]": "error",
        "test_unruly[disk]": "not-run",
        "test_fork_that_returns_into_pytest": "pass",
        "test_last": "pass",
    }


def test_an_inherited_interpreter_switch_changes_nothing(project):
    assert project.kernels("test_last")[0].registers


def test_messages_name_the_cause_and_logs_stay_small(project):
    results = project.results()
    assert results["test_a_imports_what_is_gone.py"].message == "ModuleNotFoundError: No module named 'triton.ops'"
    assert "test_unruly.py" in results["test_unruly[hang]"].log
    assert "No space left" in results["test_unruly[disk]"].message
    assert len(results["test_unruly[flood]"].log) < 10_000


def test_no_process_is_left(project):
    project.wait_for_its_processes_to_end()


def test_failures_to_start(new_project):
    project = new_project().copy()
    project.write("test_good.py", GOOD)
    project.write("test_broken.py", "import absent")
    results = project.run("test_broken.py::test_one", "test_good.py::test_good")
    assert (results["test_broken.py"].kind, results["test_good"].status) == ("import", "pass")

    (result,) = project.run("--", "--no-such-option").values()
    assert (result.status, project.code) == ("not-run", 3)
    assert "--no-such-option" in result.message

    project.write("conftest.py", "from triton import gone")
    (result,) = project.run().values()
    assert (result.test, result.kind, result.location) == ("(suite)", "import", "conftest.py:1")


def test_an_id_that_is_not_found_costs_only_itself(project):
    ids = ["test_f.py::test_typo", "test_unruly.py::test_last", "test_a_imports_what_is_gone.py::test_it"]
    results = copy_with_own_results(project).run(*ids, "test_d_skips.py::test_it")
    assert {test: result.kind or result.status for test, result in results.items()} == {
        "test_typo": "not-run",
        "test_last": "pass",
        "test_a_imports_what_is_gone.py": "import",
        "test_d_skips.py": "skip",
    }


def test_an_option_that_runs_no_test_is_refused(project):
    [result] = copy_with_own_results(project).run("--", "--collect-only").values()
    assert result.status == "not-run"
    assert "--collect-only runs no test" in result.message


def copy_with_own_results(project):
    other = copy.copy(project)
    other.out = project.out.with_name("other")
    return other


def test_an_error_in_reporting_one_test_is_called_so_and_costs_only_that_test(new_project):
    project = new_project()
    project.write("test_it.py", "def test_first(): pass\ndef test_second(): pass")
    breaking = [
        "from triton_matrix_probe.runner.reporter import Reporter",
        "report = Reporter._report",
        "Reporter._report = lambda self, it: 1 / 0 if 'first' in it.attempts[0].result.test else report(self, it)",
    ]
    project.write("conftest.py", "\n".join(breaking))
    first, second = project.run().values()
    assert (first.status, second.status) == ("not-run", "pass")
    assert "internal error" in first.message and "ZeroDivisionError" in first.log
