"""Which files share a process is chance, so what torch's compiler or a wrong guess leaves must not reach the next."""

import pytest

LIBRARY = """
import os, torch
from little_kernels import *

SIZES = [48]
doubled = torch.compile(lambda x: x * 2, backend="eager", fullgraph=True, dynamic=False)

def launch(size=64):
    with open(os.environ["LOG"], "a") as log:
        print(os.environ["PYTEST_CURRENT_TEST"].partition("::")[0], os.getpid(), file=log)
    out = ones(64)
    increment[(1,)](ones(64), out, size)
    return out
"""
# Dynamo compiles one function only eight times.
FILES = {
    "a": "def test_five_shapes():\n    launch()\n    for n in range(2, 7):\n        doubled(ones(n))",
    "b": "def test_five_more_shapes():\n    launch()\n    for n in range(7, 12):\n        doubled(ones(n))",
    "c": "def test_branch():\n    if launch().sum() > 0:\n        SIZES[0] = 64\n    else:\n        launch(32)",
    "d": "def test_size_after_a_branch():\n    launch(SIZES[0])",
    "e": "def test_ordinary():\n    launch()",
    "f": "def test_also_ordinary():\n    launch()",
}


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project().copy()
    project.write("library.py", LIBRARY)
    for name, text in FILES.items():
        project.write(f"test_{name}.py", f"from library import *\n\n{text}\n")
    project.log = project.root.with_name("log")
    project.run("--jobs", "1", LOG=str(project.log))
    return project


def test_compiles_of_another_file_do_not_count(project):
    results = project.results()
    assert [results[test].status for test in ("test_five_shapes", "test_five_more_shapes")] == ["pass", "pass"]


def test_guesses_of_another_file_hide_no_failure(project):
    results = project.results()
    assert (results["test_branch"].status, results["test_size_after_a_branch"].kind) == ("pass", "compile")


def test_ordinary_files_share_a_process(project):
    processes = dict(line.split() for line in project.log.read_text().splitlines())
    assert processes["test_e.py"] == processes["test_f.py"] != processes["test_a.py"]
