"""Triton's own driver and launcher, over the stand-in for the vendor's library."""

import shutil
from pathlib import Path

import pytest

from triton_matrix.environments.linker import c_compiler

ONE_LAUNCH = "from little_kernels import *\ndef test_it(): increment[(1,)](ones(64), ones(64), 64)"

WATCHES_THE_COMPILES = """
from little_kernels import *
from triton_matrix_probe.contract.host_link import HostLink

def test_it(monkeypatch):
    waited_for, wait = set(), HostLink.wait_for_compile
    monkeypatch.setattr(HostLink, "wait_for_compile", lambda host, key: waited_for.add(key) or wait(host, key))
    tuned = triton.autotune([triton.Config({"N": size}) for size in (2, 4, 8)], key=[])(increment)
    tuned[(1,)](ones(8), ones(8))
    double[(1,)](ones(8), ones(8), 8)[(1, 1, 1)](ones(8), ones(8), 8)
    assert len(waited_for) <= 1  # the canary's
"""

# Stands for a Triton whose compiler finds that a kernel needs scratch memory, with no sign of it in the source.
NEEDS_SCRATCH = """
from little_kernels import *
from triton_matrix_probe.tiers import virtual
from test_driver import copy_through_descriptor

virtual._needs_its_binary = lambda kernel: False

def test_it():
    copy_through_descriptor[(1,)](ones(32), ones(32))
"""


def not_passed(project, gpu):
    results = project.results(gpu)
    assert sum(result.status == "pass" for result in results.values()) >= 12
    return {
        test: result.log or result.message for test, result in results.items() if result.status not in ("pass", "skip")
    }


def without_headers(python, directory):
    """The same environment, on a copy of its Python that has only a program and a library."""
    program, base, venv = Path(python).resolve(), directory / "base", directory / "venv"
    for folder in (base, venv):
        (folder / "bin").mkdir(parents=True)
    (venv / "bin" / "python").symlink_to(shutil.copy(program, base / "bin"))
    (base / "lib").symlink_to(program.parents[1] / "lib")
    (venv / "lib").symlink_to(Path(python).parents[1] / "lib")
    (venv / "pyvenv.cfg").write_text(f"home = {base / 'bin'}\n")
    return venv / "bin" / "python"


@pytest.mark.parametrize("triton", ["3.1.0", "3.6.0"])
def test_libraries_get_what_a_real_driver_gives(new_project, triton):
    project = new_project(triton).copy("sample_driver.py")
    project.run(gpu="mi300x,h100")
    assert not_passed(project, "h100") == not_passed(project, "mi300x") == {}


def test_a_machine_needs_no_c_compiler_and_no_headers(new_project, environment, tmp_path):
    project = new_project(python=without_headers(environment("3.9.0"), tmp_path)).copy("sample_driver.py")
    c_compiler(project.cache)
    project.run(gpu="mi300x,h100", PATH=str(tmp_path))
    assert not_passed(project, "h100") == not_passed(project, "mi300x") == {}


def test_a_compiler_that_does_not_work_gives_no_verdict(new_project):
    project = new_project().copy()
    project.write("test_it.py", ONE_LAUNCH)
    (result,) = project.run(CC="false").values()
    assert result.status == "not-run"
    assert "cannot build Triton's launcher" in result.message


def test_launches_wait_only_if_the_binary_matters(new_project):
    project = new_project().copy("sample_driver.py")
    project.write("test_waits.py", WATCHES_THE_COMPILES)
    project.write("test_scratch.py", NEEDS_SCRATCH.replace("test_it", "test_scratch"))
    results = project.run("test_waits.py", "test_scratch.py")
    assert results["test_it"].status == "pass"
    assert results["test_scratch"].status == "fail"
    assert "no allocator" in results["test_scratch"].message


SETS_PTXAS = """
import os
from little_kernels import *

def test_it():
    if os.environ["BEFORE"] == "a launch":
        double[(1,)](ones(64), ones(64), 64)
    if os.environ["BEFORE"] == "a hash":
        triton.compiler.make_backend(triton.runtime.driver.active.get_current_target()).hash()
    os.environ["TRITON_PTXAS_PATH"] = os.environ["TOO_NEW"]
    increment[(1,)](ones(64), ones(64), 64)
"""


@pytest.mark.parametrize(("before", "status"), [("nothing", "fail"), ("a launch", "pass"), ("a hash", "pass")])
def test_an_early_triton_keeps_the_ptxas_that_it_found_first(new_project, tmp_path, before, status):
    too_new = tmp_path / "ptxas"
    too_new.write_text("#!/bin/sh\necho release 99.0")
    too_new.chmod(0o755)
    project = new_project("3.2.0").copy()
    project.write("test_it.py", SETS_PTXAS)
    assert project.run(BEFORE=before, TOO_NEW=str(too_new))["test_it"].status == status
