"""Results are not passed off as those of one version of a suite that was edited while they were measured."""

import subprocess
import time
from types import SimpleNamespace

import pytest

from triton_matrix.selection import edits, suite_version
from triton_matrix.selection.used_files import UsedFiles

SUITE = """
import os, pathlib, time
from little_kernels import increment, ones

def test_it():
    increment[(1,)](ones(64), ones(64), 64)
    pathlib.Path("generated.py").write_text(f"STAMP = {time.time()}")
    pathlib.Path("sizes.txt").read_text()
    signals = pathlib.Path(os.environ["SIGNALS"])
    (signals / "running").touch()
    while not (signals / "edited").exists():
        time.sleep(0.02)
"""
# As a build does that writes the version into the project's code.
WITH_A_STAMPING_BUILD = """
import pathlib, sys, time
from triton_matrix.cli.main import main
from triton_matrix.environments import building

def prepare_and_stamp(*arguments, prepare=building.prepare, **options):
    pathlib.Path("_version.py").write_text(f"BUILT = {time.time_ns()}")
    return prepare(*arguments, **options)

building.prepare = prepare_and_stamp
sys.exit(main())
"""


def commit(project):
    for command in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "all"]):
        subprocess.run(["git", *command], cwd=project.root, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("in_git", "edited", "named"),
    [(False, "kernels.py", True), (True, "sizes.txt", True), (True, "notes.txt", False)],
)
def test_only_an_edit_that_may_matter_leaves_the_run_incomplete(new_project, tmp_path, in_git, edited, named):
    project = new_project().copy()
    project.write("test_it.py", SUITE)
    project.program = ["-c", WITH_A_STAMPING_BUILD]
    for name in ("_version.py", "kernels.py", "generated.py", "sizes.txt", "notes.txt"):
        project.write(name, "16")
    if in_git:
        commit(project)
    run = project.start(SIGNALS=str(tmp_path))
    while not (tmp_path / "running").exists() and run.poll() is None:
        time.sleep(0.02)
    project.write(edited, "24")
    if in_git:
        commit(project)
    (tmp_path / "edited").touch()
    printed = run.communicate()[0]
    assert run.returncode == (3 if named else 0), printed
    assert (f"{edited} was edited" in " ".join(printed.split())) == named
    assert project.results()["test_it"].status == "pass"
    assert "BUILT" in (project.root / "_version.py").read_text() and "_version.py" not in printed


@pytest.fixture
def plan(tmp_path):
    plan = SimpleNamespace(root=tmp_path / "project", cache=tmp_path / "cache", paths=["."])
    plan.root.mkdir()
    (plan.root / "kernels.py").write_text("BLOCK = 16")
    (plan.root / "sizes.txt").write_text("16")
    commit(plan)
    return plan


def test_committing_earlier_work_is_no_edit(plan):
    (plan.root / "kernels.py").rename(plan.root / "ops.py")
    (plan.root / "shapes.json").write_text("[]")
    used = UsedFiles(read={f"{plan.root}/shapes.json"})
    watcher = edits.Edits(plan)
    commit(plan)
    assert watcher.so_far(used) == []
    (plan.root / "ops.py").write_text("BLOCK = 128")
    assert watcher.so_far(used) == ["ops.py"]


def test_git_is_asked_only_once_something_that_matters_is_touched(plan, monkeypatch):
    watcher = edits.Edits(plan)
    (plan.root / "sizes.txt").write_text("128")
    with monkeypatch.context() as patch:
        patch.setattr(suite_version, "git", None)
        assert watcher.so_far(UsedFiles()) == []
    (plan.root / "kernels.py").unlink()
    assert watcher.so_far(UsedFiles(read={f"{plan.root}/sizes.txt"})) == ["kernels.py", "sizes.txt"]


def test_a_file_that_cannot_be_read_does_not_stop_the_run(plan):
    (plan.root / "sizes.txt").unlink()
    (plan.root / "sizes.txt").symlink_to("/proc/self/mem")  # reading its start fails, even for root
    assert edits.Edits(plan).so_far(UsedFiles()) == []


def test_each_edit_in_a_submodule_is_another_version_of_the_suite(plan):
    inner = SimpleNamespace(root=plan.root / "vendored")
    inner.root.mkdir()
    (inner.root / "ops.py").write_text("BLOCK = 16")
    commit(inner)
    commit(plan)
    versions = [suite_version.of(plan)]
    for block in (32, 64, 16):
        (inner.root / "ops.py").write_text(f"BLOCK = {block}")
        versions.append(suite_version.of(plan))
    assert len(set(versions)) == 3
    assert versions[-1] == versions[0]
