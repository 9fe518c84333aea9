"""Results do not merge across an edit to what only a run shows that the suite uses."""

import shutil
import subprocess

import pytest

from triton_matrix.config.errors import UsageError
from triton_matrix.results import merging

SUITE = """
import pathlib, sys
sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "vendored"))

def test_it():
    import sizes.small
"""


def test_an_edit_refuses_the_merge(new_project):
    project = new_project()
    project.write("test_it.py", SUITE)
    library, before = project.root.parent / "vendored" / "sizes", project.root.parent / "before"
    library.mkdir(parents=True)
    (library / "__init__.py").touch()
    (library / "small.py").write_text("SIZE = 16")
    project.run(gpu="h100,h800")
    shutil.copytree(project.out, before)
    assert [list(cell.runs[0].end.libraries) for cell in merging.load([before]).cells] == [
        ["sizes/__init__.py", "sizes/small.py"]
    ] * 2
    (library / "small.py").write_text("SIZE = 24")
    project.run()
    with pytest.raises(UsageError, match=r"versions of the library sizes/small\.py"):
        merging.load([before, project.out])


READS = """
import pathlib, time

def test_it():
    pathlib.Path("log.txt").write_text(str(time.time()))
    for name in ("log.txt", "ignored/sizes.bin", "../beside.csv", ".tool/state"):
        pathlib.Path(name).read_bytes()
"""


def test_an_edit_to_data_refuses_the_merge_whatever_git_knows_of_it(new_project):
    project = new_project()
    project.write("test_it.py", READS)
    project.write(".gitignore", "ignored")
    for command in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "all"]):
        subprocess.run(["git", *command], cwd=project.root, check=True, capture_output=True)
    for name in ("ignored/sizes.bin", "../beside.csv", ".tool/state", "new.safetensors", "unread.json"):
        project.write(name, "16")
    project.run()
    before = shutil.copytree(project.out, project.root.parent / "before")
    states = project.cell().runs[0].end.libraries
    assert list(states) == ["../beside.csv", "./ignored/sizes.bin", "./log.txt", "./new.safetensors"]
    project.write("ignored/sizes.bin", "24")
    project.run()
    with pytest.raises(UsageError, match=r"versions of the file ignored/sizes\.bin;"):
        merging.load([before, project.out])


KEEPS = """
import os, pathlib

def test_it():
    kept = pathlib.Path("reference.bin")
    if kept.exists():
        assert kept.read_bytes()
    else:
        kept.write_bytes(os.urandom(16))
"""


def test_what_a_suite_made_on_each_machine_refuses_no_merge(new_project):
    here, there = new_project(), new_project()
    for project in (here, there):
        project.write("test_it.py", KEEPS)
    here.run()
    first = shutil.copytree(here.out, here.root.parent / "first")
    there.write("reference.bin", "what the suite drew there")
    for project in (here, there):
        project.run()
    assert len(merging.load([first, here.out, there.out]).cells[0].runs) == 3
