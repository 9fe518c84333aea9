"""An interrupted run resumes only if nothing that its results may rest on has changed."""

import os
import subprocess
import time
from pathlib import Path

import pytest
from stops import STEP, stop_at

from triton_matrix.running import resuming
from triton_matrix.running.resuming import UnfinishedCell, digest_of_files, steady_variables
from triton_matrix.running.zygotes import PROBE
from triton_matrix_probe.contract.bounds import Bounds
from triton_matrix_probe.contract.messages import Listed, Reported
from triton_matrix_probe.contract.records import Result

SUITE = f"""{STEP}
import pathlib
from little_kernels import increment, ones

def test_first(tmp_path):
    assert "increment" in pathlib.Path(__file__).resolve().with_name("little_kernels.py").read_text()
    assert not os.path.exists("no/such/file") and not list(tmp_path.iterdir())
    step("first")
    increment[(1,)](ones(64), ones(64), 64).n_regs  # which waits for the compile, so that it is reported at once

def test_second():
    step("second")
"""


@pytest.fixture
def tree(tmp_path):
    for folder in ("project/out", "project/.git", "project/venv", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    for name, text in {"a.json": "16", "b.json": "16", "venv/pyvenv.cfg": ""}.items():
        (tmp_path / "project" / name).write_text(text)
    (tmp_path / "project/shared").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "project/chosen.json").symlink_to("a.json")
    (tmp_path / "elsewhere/circle").symlink_to(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def bounds(tmp_path_factory):
    bounds = Bounds(tmp_path_factory.mktemp("bounds"))
    bounds.set([])
    return bounds


def digest_of(tree):
    return digest_of_files([tree], leaving_out=[tree / "out"])


def edit_keeping_size_and_time(tree):
    before = (tree / "a.json").stat()
    (tree / "a.json").write_text("24")
    os.utime(tree / "a.json", ns=(before.st_atime_ns, before.st_mtime_ns))


def edit_and_put_back(tree):
    time.sleep(0.02)  # a file's times are coarser than the clock
    (tree / "a.json").write_text("24")
    (tree / "a.json").write_text("16")


def retarget(tree):
    (tree / "chosen.json").unlink()
    (tree / "chosen.json").symlink_to("b.json")


@pytest.mark.parametrize(
    "change",
    [
        edit_keeping_size_and_time,
        retarget,
        edit_and_put_back,
        lambda tree: (tree / ".env").touch(),
        lambda tree: (tree / "shared/test_new.py").touch(),
        lambda tree: (tree / "empty").mkdir(),
        lambda tree: (tree / "b.json").rename(tree / "c.json"),
    ],
)
def test_any_change_to_the_projects_files_is_noticed(tree, change):
    before = digest_of(tree)
    change(tree)
    assert digest_of(tree) not in (before, None)


def test_what_tools_leave_behind_is_no_change(tree):
    before = digest_of(tree)
    for name in ("out/report.html", ".git/index", "venv/new.py", "triton-3.6.0-h100.jsonl"):
        (tree / name).touch()
    assert digest_of(tree) == before is not None


def test_a_project_that_is_too_large_to_read_never_resumes(tree, monkeypatch):
    monkeypatch.setattr(resuming, "_MOST_BYTES", 3)
    assert digest_of(tree) is None


def test_only_a_slurm_job_may_change_its_node():
    def job(number, **more):
        return steady_variables({"SLURM_JOB_ID": number, "HOSTNAME": f"node{number}", **more})

    assert job("1") == job("2") != job("2", ENVIRONMENT="prod")
    assert steady_variables({"SHLVL": "1"}) == steady_variables({"SHLVL": "2"})
    assert steady_variables({"HOSTNAME": "a"}) != steady_variables({"HOSTNAME": "b"})


def test_damage_at_any_byte_loses_only_what_follows_it(tmp_path, bounds):
    path, tests = tmp_path / "cell", ["a", "b", "c"]
    cell = UnfinishedCell(path, bounds)
    for entry in [Listed(dict.fromkeys(tests, "f"), []), *(Reported(Result(test, "pass"), [], []) for test in tests)]:
        cell.append(entry)
    cell.close(run_has_ended=False)
    whole = path.read_bytes()
    for position in range(len(whole)):
        for damaged in (whole[:position], whole[:position] + b"~" + whole[position + 1 :]):
            path.write_bytes(damaged)
            cell = UnfinishedCell(path, bounds)
            assert list(cell.read().results) == tests[: max(whole.count(b"\n", 0, position) - 1, 0)]
            cell.close(run_has_ended=False)


def test_a_run_that_is_still_going_is_not_taken_for_an_interrupted_one(tmp_path, bounds):
    going = UnfinishedCell(tmp_path / "cell", bounds)
    with pytest.raises(BlockingIOError):
        UnfinishedCell(tmp_path / "cell", bounds)
    going.close(run_has_ended=True)
    assert not list(tmp_path.iterdir())


def interrupt_second_test(project, steps, **options):
    run = stop_at(steps / "second", lambda: project.start(STEPS=str(steps), **options))
    project.wait_for_passes(1, run)
    run.terminate()
    run.communicate()


def test_a_resumed_test_does_not_fail_for_want_of_the_earlier_ones(new_project, tmp_path):
    project = new_project().copy()
    project.write("test_it.py", SUITE + "    assert increment.device_caches  # which its first launch fills\n")
    interrupt_second_test(project, tmp_path)
    assert [result.status for result in project.run(STEPS=str(tmp_path)).values()] == ["pass", "pass"]
    assert "resuming an interrupted run, with 1 result" in project.printed


ON_A_GPU = f"""{STEP}
import triton, triton.language as tl
from little_kernels import ones

DONE = []

@triton.jit
def far_store(out, offset):
    tl.store(out + offset, 1.0)

def test_first():
    DONE.append("first")

def test_second():
    if "FAKE_GPU" in os.environ:
        step("second")
    assert DONE == ["first"]

def test_faults():
    far_store[(1,)](ones(1), 1 << 40)

def test_after_the_fault():
    assert DONE == ["first"]

def test_wrong():
    assert not DONE, "after the earlier tests"
    assert DONE, "without them"
"""


def test_nor_does_one_on_a_gpu_even_after_a_fault(new_project, tmp_path):
    project = new_project().copy()
    project.program = [Path(__file__).with_name("fake_gpu") / "with_fake_gpus.py"]
    project.write("test_it.py", ON_A_GPU)
    interrupt_second_test(project, tmp_path, on="hardware")
    results = project.run(STEPS=str(tmp_path), on="hardware")
    assert "hardware: resuming an interrupted run, with 1 result" in project.printed
    failed = {test: result.kind for test, result in results.items() if result.status != "pass" or result.flaky}
    assert failed == {"test_faults": "device-fault", "test_wrong": "error"}
    assert "after the earlier tests" in results["test_wrong"].message


def test_the_same_command_resumes_once_and_says_so_but_no_other_does(new_project, tmp_path):
    project, runs = new_project().copy(), tmp_path / "first"
    project.write("test_it.py", SUITE)
    interrupt_second_test(project, tmp_path)

    def resumes(*flags, **variables):
        runs.write_text("")
        results = project.run(*flags, STEPS=str(tmp_path), **variables)
        assert [result.status for result in results.values()] == ["pass", "pass"]
        assert project.kernels("test_first")
        assert ("resuming an interrupted run, with 1 result" in project.printed) == (runs.read_text() == "")
        return runs.read_text() == ""

    assert not resumes(ENVIRONMENT="prod")
    assert not resumes("--no-cache")
    assert not resumes("--shard", "1/1")
    project.write(".env", "")
    assert not resumes()
    (project.root / ".env").unlink()
    assert resumes()
    assert not resumes()


LOOKS = {
    "os.path.exists('../tuned.json')": True,
    "pathlib.Path('../tuned.json').is_file()": True,
    "glob.glob('../cases/*.json')": True,
    "runpy.run_path('../helper.py')": True,
    "sys.path.append('../more'); importlib.util.find_spec('extra')": True,
    "os.path.exists('.git/HEAD')": True,
    "torch.from_file('../helper.py', size=1, dtype=torch.uint8)": True,
    "subprocess.run('true')": True,
    "process = multiprocessing.Process(); process._Popen = mock.Mock(); process.start()": True,  # as when it spawns
    "ctypes.CDLL('libm.so.6')": True,
    "open('made.json', 'w').close(); open('made.json').close()": True,
    "for_pytest(runpy.run_path, '../helper.py')": True,
    "for_pytest(os.path.exists, '../pytest.ini')": False,
    "open('../report.txt', 'w').close()": False,
    "glob.glob('shared/*'); pathlib.Path('chosen.json').resolve().read_text()": False,
    "import decimal, numpy.fft": False,
}
LOOKING = """
import ctypes, glob, importlib.util, multiprocessing, os, pathlib, runpy, subprocess, sys, torch
from unittest import mock
from triton_matrix_probe.contract.bounds import Bounds
from triton_matrix_probe.runner.files import straying
from triton_matrix_probe.runner.processes import commands

# A call with none of the suite's code behind it, as when pytest loads a plugin.
for_pytest = eval(compile("lambda function, path: function(path)", straying.triton.__file__, "eval"))
bounds = Bounds(pathlib.Path(sys.argv[1]))
commands.watch(None, has_real_gpu=True)  # as in any runner
for look in sys.argv[2:]:
    bounds.set(bounds.paths())
    if os.fork() == 0:
        straying.watch(bounds, "/no/scratch", "/no/mirrors")
        exec(look)
        os._exit(0)
    assert os.wait()[1] == 0
    print(bounds.crossed, flush=True)
"""


def test_a_look_beyond_what_was_digested_is_noticed(tree, bounds, environment, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    (library / PROBE.name).symlink_to(PROBE)
    (tree.parent / "helper.py").write_text("SIZE = 16")
    (tree / "look.py").write_text(LOOKING)
    bounds.set(digest_of(tree).paths | {str(library)})
    command = [environment(), tree / "look.py", bounds.directory, *LOOKS]
    printed = subprocess.check_output(command, cwd=tree, env={**os.environ, "PYTHONPATH": str(library)}, text=True)
    assert dict(zip(LOOKS, [word == "True" for word in printed.split()], strict=True)) == LOOKS


def test_results_from_after_such_a_look_are_not_kept(tmp_path, bounds):
    cell = UnfinishedCell(tmp_path / "cell", bounds)
    cell.append(Reported(Result("before", "pass"), [], []))
    bounds.cross()
    cell.append(Reported(Result("after", "pass"), [], []))
    assert list(cell.read().results) == ["before"]
    cell.close(run_has_ended=True)


def test_a_cache_without_locks_only_keeps_a_run_from_resuming(new_project):
    project = new_project()
    project.write("test_it.py", "def test_it(): pass")
    refusing = "import unittest.mock as mock; from triton_matrix.running import resuming; "
    refusing += "resuming.fcntl = mock.MagicMock(flock=mock.Mock(side_effect=OSError(37, 'No locks available'))); "
    project.program = ["-c", refusing + "from triton_matrix.cli.main import main; raise SystemExit(main())"]
    assert project.run()["test_it"].status == "pass"
