import shlex

import pytest
from stored_runs import MMA, MMA_TEXT, cell, failed, kernel, passed, write

from triton_matrix.cli import main

A = "test_ops.py::test_a[two words]"


@pytest.fixture
def cause(ask, results):
    return lambda: ask("report", results, "--format", "json").json["causes"][0]["id"]


def aborting(script):
    other = kernel("compile", "another fault", name="other", reproducer="#")
    return failed(A, "crash", MMA, kernel("crash", MMA, config={"num_warps": 8}, reproducer=script), other)


def test_a_compile_failure_gives_its_script_and_a_report(ask, results, tmp_path):
    write(results, cell("3.0.0"), aborting("# for 3.0\n"))
    write(results, cell("3.1.0"), aborting("# for 3.1\n"))
    write(results, cell("3.2.0"), passed(A))
    name = ask("report", results, "--format", "csv").rows[0]["cause"]
    assert ask("reproduce", results, name).code == 0
    script = tmp_path / f"reproduce_{name}.py"
    assert script.read_text() == "# for 3.1\n"
    report = script.with_suffix(".md").read_text()
    for part in (MMA_TEXT, "triton==3.1.0", "sm_90", "num_warps=8", "compiles with Triton 3.2.0", "# for 3.1"):
        assert part in report

    assert "exists and differs" in ask("reproduce", results, name, "--triton", "3.0").err
    assert script.read_text() == "# for 3.1\n"
    ask("reproduce", results, name, "--triton", "3.0", "--out", "older")
    assert (tmp_path / "older" / script.name).read_text() == "# for 3.0\n"
    assert "was seen only with Triton 3.0.0 and 3.1.0" in ask("reproduce", results, name, "--triton", "3.2").err


def test_any_other_failure_gives_a_command_that_parses(ask, results, cause):
    write(results, cell(evidence="hardware", requirements=["numpy<2"], pytest_args=["-m", "not slow"]), failed(A))
    words = shlex.split(ask("reproduce", results, cause()).out)
    arguments = main.parse(words[1:])
    assert (arguments.command, arguments.paths, arguments.pytest_args) == ("run", [A], ["-m", "not slow"])
    assert shlex.join(words[3:13]) == "--triton 3.2.0 --torch 2.6.0 --on hardware --gpu h100 --with 'numpy<2'"
