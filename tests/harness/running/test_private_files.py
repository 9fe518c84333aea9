"""What a suite saves on a CPU tier stays with its runner, and what was there before stays readable."""

import pytest

TUNER = """
import json, os, pathlib, sqlite3, subprocess, tempfile, torch
from triton.runtime.cache import get_cache_manager

HOME = pathlib.Path.home()

def folders():
    named = [os.environ[name] for name in ("XDG_DATA_HOME", "MYLIB_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")]
    ours = [tempfile.gettempdir(), get_cache_manager("ab" * 32).cache_dir, os.path.dirname(__file__) + "/tuned"]
    return [(HOME / ".cache/mylib/deep").resolve(), *map(pathlib.Path, named + ours)]

def save():
    for folder in folders():
        folder.mkdir(parents=True, exist_ok=True)
        assert not (folder / "best.json").exists()
        (folder / "draft").write_text("pretend")
        os.replace(folder / "draft", folder / "best.json")
        assert (folder / "best.json").read_text() == "pretend"
    with open(HOME / ".cache/mylib/log.txt", "a") as log:
        log.write("pretend")
    torch.save("pretend", HOME / ".cache/mylib/state.pt")
    sqlite3.connect(HOME / ".cache/mylib/times.db").execute("create table pretend (ms)")
    subprocess.run("echo pretend > ~/.cache/by-a-child", shell=True, check=True)
"""
SUITE = """
import shutil, subprocess, sys, torch, triton
from mylib.tuner import HOME, save

def test_saves():
    torch.cuda.get_device_name()
    triton.testing.do_bench(lambda: None)
    save()

def test_reads(tmp_path):
    assert (HOME / ".cache/huggingface/hub/model/weights").read_text() == "real"
    assert (HOME / ".cache/mylib/log.txt").read_text().startswith("real")
    assert (HOME / "NVIDIA H100 80GB HBM3.csv").exists()
    assert len(list((HOME / ".cache/huggingface").rglob("weights"))) == 1
    shutil.copytree(HOME / ".cache/huggingface", tmp_path / "copy")

def test_a_child_saves():
    code = "import torch; from mylib.tuner import HOME; (HOME / '.cache/mylib/deep/other.json').write_text('pretend')"
    subprocess.run([sys.executable, "-c", code], check=True)

def test_sees_no_real_tuning():
    if "H100" in torch.cuda.get_device_name():
        assert not list((HOME / ".cache/mylib").glob("real*"))

def test_shares_tensors_with_other_processes():
    from multiprocessing.connection import Listener
    Listener().close()
"""
BEFORE = {
    ".cache/huggingface/hub/model/weights": "real",
    ".cache/mylib/deep/other.json": "real",
    ".cache/mylib/log.txt": "real",
    ".cache/mylib/state.pt": "real",
    ".cache/mylib/times.db": "",
    ".cache/mylib/real-NVIDIA_H100_80GB_HBM3.bin": "real",
    ".cache/mylib/real.json": '{"NVIDIA H100 80GB HBM3": 64}',
    "NVIDIA H100 80GB HBM3.csv": "real",
    **{f".cache/mylib/{name}": "real" for name in ("copied/a.txt", "renamed/a.txt", "renamed/inner/a.txt", "raw.bin")},
    "entered/inner/kept": "real",
}
CHECKPOINTS = """
import os, torch, triton

def save(folder):
    triton.testing.do_bench(lambda: None)
    os.makedirs(folder, exist_ok=True)
    torch.save(torch.ones(3), f"{folder}/model.pt")
"""
# These cannot work as they do under plain pytest, and so must not fail. A socket's path may or may not be too long.
UNDECIDED = {
    "test_a_helpers_output_is_listed": "inconclusive",
    "test_a_socket_in_the_temporary_folder": "not-run",
    "test_a_file_that_names_the_gpu_and_is_needed": "inconclusive",
}


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project().copy("sample_everyday_files.py")
    project.home = project.root.parent / "home"
    for name, text in BEFORE.items():
        (project.home / name).parent.mkdir(parents=True, exist_ok=True)
        (project.home / name).write_text(text)
    (project.home / "tmp").mkdir()
    (project.home / "current").symlink_to(".cache/mylib/deep")
    project.write("checkpoints.py", CHECKPOINTS)
    project.write("settings.json", "1")
    project.write("mylib/__init__.py", "")
    project.write("mylib/tuner.py", TUNER.replace('"draft"', '"best.json.tmp"'))
    project.write("test_it.py", SUITE)
    folders = {"HOME": "", "TMPDIR": "tmp", "XDG_DATA_HOME": "data", "MYLIB_CACHE_DIR": "mine"}
    folders["XDG_CACHE_HOME"] = ".cache"
    project.run(gpu="a100,h100", **{name: str(project.home / folder) for name, folder in folders.items()})
    return project


@pytest.mark.parametrize("gpu", ["a100", "h100"])
def test_a_cell_reads_what_was_there_and_what_it_saved_but_nothing_of_another_cell(project, gpu):
    results = project.results(gpu)
    assert len(results) == 25
    wrong = {test for test, result in results.items() if result.status not in ("pass", UNDECIDED.get(test))}
    assert {test: results[test].log for test in wrong} == {}


def test_nothing_outlives_the_run(project):
    files = [file for file in project.home.rglob("*") if file.is_file()]
    assert {str(file.relative_to(project.home)): file.read_text() for file in files} == BEFORE
    assert not list(project.root.parent.rglob("best.json*"))
    assert not list(project.root.parent.glob("NVIDIA*"))


# Each gives the suite a timing in another way. A file is written in `OUT` before, during and after it.
TIMINGS = {
    "benchmark": "triton.testing.do_bench(launch)",
    "events": "torch.cuda.Event(enable_timing=True).elapsed_time(torch.cuda.Event(enable_timing=True))",
    "clock": "time.perf_counter(); launch(); time.perf_counter()",
    "timeit": "timeit.timeit(launch, number=1)",
    "tuner": "tuned[(1,)](ones(64), ones(64)); tuned.best_config",
    "none": "tuned[(1,)](ones(64), ones(64)); time.time(); time.time()",
}
TIMED = """
import ctypes, os, pathlib, sqlite3, time, timeit, torch, triton
from little_kernels import increment, ones

OUT = pathlib.Path(os.environ["OUT"])
(BLOCK,) = [parameter.name for parameter in increment.params if parameter.is_constexpr]
tuned = triton.autotune([triton.Config({{BLOCK: size}}) for size in (32, 64)], key=[])(increment)

def launch():
    increment[(1,)](ones(64), ones(64), 64)

def test_saves():
    (OUT / "before").write_text("early")
    database = sqlite3.connect(f"file:{{OUT}}/times.db", uri=True)
    with open(OUT / "during", "w") as file, open(OUT / "log", "a") as log:
        {timing}
        file.write("late")
        log.write("late")
    database.execute("create table late (ms)")
    (OUT / "best").rename(OUT / "best.old")
    (OUT / "draft").write_text("late")
    (OUT / "draft").rename(OUT / "best")
    (OUT / "gone").unlink()
    (OUT / "choice.py").write_text("SIZE = 2")
    seen = [(OUT / name).read_text() for name in ("during", "log", "best", "best.old")]
    assert seen == ["late", "reallate", "late", "real"]

def test_native_code_reads():
    assert ctypes.CDLL(None).access(bytes(OUT / "best.old"), os.R_OK) == 0

def test_imports(monkeypatch):
    monkeypatch.syspath_prepend(OUT)
    import choice
    assert choice.SIZE == 2

def test_fails_for_its_own_reasons():
    assert 1 == 2
"""


@pytest.fixture(scope="module")
def timed_project(new_project):
    return new_project().copy()


@pytest.mark.parametrize("timing", TIMINGS)
def test_after_a_pretend_timing_nothing_is_saved_anywhere(timed_project, tmp_path, timing):
    before = {"best": "real", "log": "real", "gone": "", "choice.py": "SIZE = 1"}
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    timed_project.write("test_it.py", TIMED.format(timing=TIMINGS[timing]))
    statuses = [result.status for result in timed_project.run(OUT=str(tmp_path)).values()]
    left = {file.name: file.read_text() for file in tmp_path.iterdir() if file.is_file()}
    if timing == "none":
        assert statuses == ["fail", "pass", "pass", "pass"]
        assert (left["best"], left["during"], left["log"]) == ("late", "late", "reallate")
    else:
        assert statuses == ["fail", "inconclusive", "inconclusive", "pass"]
        assert left == {"best": "real", "log": "real", "choice.py": "SIZE = 1", "before": "early"}


LOGS = """
import logging, pathlib, triton

def test_times():
    triton.testing.do_bench(lambda: None)
    logging.warning("after the timing")
    pathlib.Path("out").write_text("pretend")

def test_fails():
    raise ValueError("without a reason")
"""
REPORTS = """
import sqlite3

def pytest_sessionfinish():
    sqlite3.connect("{name}.db").execute("create table lines (number)")
"""


def test_the_reports_that_the_user_asked_for_are_kept(new_project):
    project = new_project()
    project.write("test_it.py", LOGS)
    site = project.root.parent / "site-packages"
    for name in ("pytest_cov", "pytest_tuner"):
        (site / name).mkdir(parents=True)
        (site / name / "__init__.py").write_text(REPORTS.format(name=name))
    results = project.run("--", "--log-file=run.log", "-ppytest_cov", "-ppytest_tuner", PYTHONPATH=str(site))
    assert "after the timing" in (project.root / "run.log").read_text()
    assert {file.name for file in project.root.iterdir() if file.is_file()} == {
        "test_it.py",
        "run.log",
        "pytest_cov.db",
    }
    assert results["test_fails"].status == "fail"  # "without" does not name the file "out"
