"""The compiler is blamed only on evidence, and a fault of the machine is never kept."""

import errno
import os
import resource
import signal
import subprocess
import sys

import pytest

from triton_matrix.running import deaths, shortages
from triton_matrix.running.workplace import scratch_directory
from triton_matrix_probe.contract.failures import host_fault_behind

# What ptxas meets, and the verdict. Each gets a kernel of its own, which the tool knows by its name.
MISHAPS = {
    "hangup": ("kill -HUP $$", "not-run"),
    "out_of_cpu_time": ("kill -XCPU $$", "not-run"),
    "killed_in_a_shell": ("exit 137", "not-run"),
    "silent": ("exit 1", "not-run"),
    "file_size_limit": ("ulimit -f 1", "not-run"),
    "unchecked_writes": ("trap '' XFSZ; ulimit -f 1", "not-run"),
    "open_file_limit": ("ulimit -n 3", "not-run"),
    "worker_stopped": ("kill -QUIT $PPID; sleep 9", "not-run"),
    "crashes_once": ('mkdir "$0.once" 2>/dev/null && kill -SEGV $$', "pass"),
    "always_crashes": ("kill -SEGV $$", "compile"),
    "worker_crashes": ("kill -SEGV $PPID; sleep 9", "crash"),
    "refuses": ("echo 'ptxas fatal   : refused' >&2; exit 255", "compile"),
}
KERNEL = """
@triton.jit
def {name}(x):
    tl.store(x, 1.0)

def test_{name}():
    {name}[(1,)](torch.ones(1, device="cuda"))
"""
IMPORTS = "import torch, triton, triton.language as tl\n"
PTX_ASSEMBLY = """
@triton.jit
def cosine(x):
    i = x + tl.arange(0, 64)
    tl.store(i, tl.inline_asm_elementwise("cos.approx.f32 $0, $1;", "=f,f", [tl.load(i)], tl.float32, True, 1))

def test_fallback_is_not_taken():
    try:
        cosine[(1,)](torch.ones(64, device="cuda"))
    except RuntimeError:
        pass

def test_with_tritons_own_compile(monkeypatch):
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    cosine[(1,)](torch.ones(64, device="cuda"), num_warps=1)
"""


def verdicts(results):
    return {test.removeprefix("test_"): result.kind or result.status for test, result in results.items()}


def test_what_befalls_a_tool_is_told_from_what_it_says_of_a_kernel(new_project, tmp_path):
    project, tool, broken = new_project(), tmp_path / "ptxas", tmp_path / "broken"
    project.write("test_it.py", IMPORTS + "".join(KERNEL.format(name=name) for name in MISHAPS))
    real = next(project.python.parents[1].glob("lib/*/site-packages/triton/backends/nvidia/bin/ptxas"))
    cases = "".join(f"*'entry {name}('*) {action};;\n" for name, (action, _) in MISHAPS.items())
    source = 'cat /dev/null $(echo "$@" | grep -o "/[^ ]*ptx ")'
    tool.write_text(f'#!/bin/sh\n[ -e {broken} ] && case "$({source})" in\n{cases}esac\nexec {real} "$@"\n')
    tool.chmod(0o755)
    broken.touch()
    expected = {name: verdict for name, (_, verdict) in MISHAPS.items()}
    assert verdicts(project.run(TRITON_PTXAS_PATH=str(tool))) == expected
    broken.unlink()
    mended = {name: verdict.replace("not-run", "pass") for name, verdict in expected.items()}
    assert verdicts(project.run(TRITON_PTXAS_PATH=str(tool))) == mended


def test_a_compiler_that_prints_an_error_and_goes_on_has_failed(new_project):
    project = new_project("3.9.0")
    project.write("test_it.py", IMPORTS + PTX_ASSEMBLY)
    results = project.run(gpu="h100,mi300x").values()
    assert [(result.kind, result.message[:6]) for result in results] == [("compile", "error:")] * 2
    assert set(verdicts(project.results("h100")).values()) == {"pass"}


SIGNALLED_ONCE = """
import os, signal

def once(name, number):
    if not os.path.exists(mark := f"{os.environ['MARKS']}/{name}"):
        os.mkdir(mark)
        os.kill(os.getpid(), number)

once("loading", signal.SIGABRT)

def test_once():
    once("running", signal.SIGSEGV)

def test_always():
    os.kill(os.getpid(), signal.SIGSEGV)
"""


def test_a_runners_crash_counts_only_if_it_repeats(new_project, tmp_path):
    project = new_project()
    project.write("test_it.py", SIGNALLED_ONCE)
    assert verdicts(project.run(on="interpreter", MARKS=str(tmp_path))) == {"once": "pass", "always": "crash"}


def hidden_by_from_none(error):
    try:
        try:
            raise error
        except Exception:
            raise RuntimeError("could not save") from None
    except RuntimeError as outer:
        return outer


@pytest.mark.parametrize(
    "wrap", [hidden_by_from_none, ValueError, lambda error: ExceptionGroup("tasks", [KeyError(), error])]
)
def test_a_fault_is_found_however_it_is_wrapped(wrap):
    numbers = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENOMEM, errno.EAGAIN, errno.EIO)
    faults = [OSError(number, os.strerror(number)) for number in numbers]
    faults += [MemoryError(), subprocess.CalledProcessError(1, "cc", stderr=b"as: No space left on device")]
    faults += [
        OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH)),
        RuntimeError("[enforce fail at inline_container.cc:664] . unexpected pos 704 vs 598"),
        RuntimeError("DataLoader worker (pid 7) is killed by signal: Bus error. "),
    ]
    assert all(host_fault_behind(wrap(fault)) for fault in faults)
    others = [FileNotFoundError(errno.ENOENT, "No such file"), subprocess.CalledProcessError(1, "cc"), KeyError("x")]
    assert not any(host_fault_behind(wrap(error)) for error in others)


def test_only_a_crash_signal_is_a_process_own_doing():
    own = {number for number in range(1, signal.NSIG) if not deaths.fault_of_the_machine(-number, "", "it")}
    assert own == {signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP}


@pytest.mark.parametrize("limit", [resource.RLIMIT_FSIZE, resource.RLIMIT_AS])
def test_a_tight_limit_is_a_shortage(tmp_path, limit):
    assert not shortages.shortage(tmp_path)
    before = resource.getrlimit(limit)
    resource.setrlimit(limit, ((1 << 24) if limit == resource.RLIMIT_FSIZE else (15 << 30), before[1]))
    try:
        assert shortages.shortage(tmp_path)
    finally:
        resource.setrlimit(limit, before)


def test_only_the_scratch_folders_of_killed_runs_are_removed(tmp_path):
    code = "import os, pathlib, sys; from triton_matrix.running.workplace import scratch_directory as scratch\n"
    subprocess.run([sys.executable, "-c", code + "with scratch(pathlib.Path(sys.argv[1])): os._exit(0)", tmp_path])
    [left] = tmp_path.glob("scratch/*/")
    theirs = [tmp_path / "scratch" / name for name in ("lock", "run-2024/lock", "job-12345678/weights")]
    for file in theirs:
        file.parent.mkdir(exist_ok=True)
        file.write_text("precious")
    with scratch_directory(tmp_path) as first, scratch_directory(tmp_path):
        assert first.exists()
        assert not left.exists()
    assert {file.read_text() for file in theirs} == {"precious"}
