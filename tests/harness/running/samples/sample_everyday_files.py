"""Each of these passes under plain pytest, given the home folder of `test_private_files.py`."""

import io
import json
import os
import pickle
import shutil
import socket
import sqlite3
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import checkpoints
import numpy
import pytest
import torch

DATA = Path.home() / ".cache/mylib"


@pytest.fixture
def in_a_shared_folder(monkeypatch):
    """Each cell has its own, though it is none of those that are mirrored."""
    monkeypatch.chdir(tempfile.mkdtemp(dir="."))


def test_temporary_files(tmp_path):
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(suffix=".pt") as file:
        torch.save(torch.ones(3), file.name)
        shutil.move(shutil.copy(file.name, folder), tmp_path / "a.pt")
    assert torch.load(tmp_path / "a.pt").sum() == 3
    numpy.save(tmp_path / "b.npy", numpy.ones(3))
    assert numpy.load(tmp_path / "b.npy", mmap_mode="r").sum() == 3
    sqlite3.connect(tmp_path / "c.db").execute("create table t (a)").connection.close()
    with tarfile.open(fileobj=io.BytesIO(), mode="w") as archive:
        archive.add(DATA / "deep", "data")
        assert not any(member.issym() for member in archive.getmembers())


@pytest.mark.parametrize("function", [open, os.stat, os.remove, torch.save, torch.load], ids=lambda f: f.__name__)
def test_functions_can_go_to_another_process(function):
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("answer", [True, False])
def test_mocks_see_only_the_suites_calls(answer):
    with mock.patch("os.path.isdir", return_value=answer) as isdir, open("settings.json") as file:
        assert json.load(file) == 1
    assert not isdir.called


def test_a_link_in_the_home_folder_stays_one():
    assert (Path.home() / "current").is_symlink()
    assert os.readlink(Path.home() / "current") == ".cache/mylib/deep"
    assert (Path.home() / "current/other.json").read_text() == "real"


def test_a_copy_is_not_the_original(tmp_path):
    shutil.copytree(DATA / "copied", tmp_path / "copy", symlinks=True)
    (tmp_path / "copy/a.txt").write_text("pretend")
    assert (DATA / "copied/a.txt").read_text() == "real"


def test_a_folder_that_was_renamed_is_still_private():
    (DATA / "renamed").rename(DATA / "backup")
    (DATA / "backup/a.txt").write_text("pretend")
    (DATA / "backup/inner/a.txt").write_text("pretend")


def test_so_is_the_working_directory(monkeypatch):
    monkeypatch.chdir(Path.home() / "entered/inner")
    Path("best.bin").write_text("pretend")


def test_so_is_a_file_that_is_opened_in_another_way():
    with io.FileIO(DATA / "raw.bin", "w") as file:
        file.write(b"pretend")


def test_a_file_that_is_named_after_the_gpu_is_private_anywhere():
    tuned = Path(f"../{torch.cuda.get_device_name().replace(' ', '_')}.json")
    tuned.write_text("pretend")
    assert tuned.read_text() == "pretend"


def test_a_socket_in_the_temporary_folder():
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")


def test_a_helpers_output_is_listed(in_a_shared_folder):
    checkpoints.save("listed")
    assert os.listdir("listed") == ["model.pt"]


def test_a_helpers_output_moves_with_its_folder(in_a_shared_folder):
    checkpoints.save("draft")
    os.rename("draft", "final")
    assert torch.load("final/model.pt").sum() == 3


def test_a_helpers_output_goes_with_its_folder(in_a_shared_folder):
    checkpoints.save("removed")
    shutil.rmtree("removed")
    assert not os.path.exists("removed/model.pt")


def test_two_names_of_one_folder():
    assert Path(os.environ["XDG_CACHE_HOME"], "mylib") == DATA


def test_a_file_that_names_the_gpu_and_is_needed():
    assert json.loads((DATA / "real.json").read_text())
