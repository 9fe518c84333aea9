import json
import platform
import subprocess
import sys

import pytest

from triton_matrix.config import shipped
from triton_matrix.plan import planning


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rnu", "did you mean 'run'"),
        ("run --gpus h100", "did you mean '--gpu'"),
        ("run -k dot", "go after --"),
        ("run --gpu h1000", "did you mean 'h100'"),
        ("run --triton 3.2.7", "did you mean '3.2.0'"),
        ("run --torch 2.6.0+rcom6.1", "did you mean 'rocm6.1'"),
        ("run --on hardwre", "did you mean 'hardware'"),
        ("run test/test_kernel.py", "did you mean 'tests/test_kernels.py'"),
        ("run --jobs many", "--jobs: expected a whole number"),
        ("run --shard 3/2", "--shard: expected I/N"),
        ("run --phase pr", "unknown phase 'pr'"),
        ("run --python nowhere/python", "no such interpreter"),
        ("run --python python3 --triton 3.2", "cannot be combined with --triton"),
        ("run --compile-only --on virtual", "needs --on hardware"),
        ("run --out tests/test_kernels.py", "is a file"),
        ("run --triton", "expected one argument"),
        ("plan --format jsno", "did you mean 'json'"),
        ("doctor now", "unexpected argument 'now'"),
        ("clean --limit 5", "--limit: expected a size"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_is_installed(command, tmp_path, words, message):
    code, out, err = command(*words.split())
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("name", ["run", "lock"])
@pytest.mark.parametrize(
    ("host", "advice"),
    [
        ({"system": "Darwin", "machine": "arm64"}, "does not run on macOS; use a Linux container"),
        ({"machine": "ppc64le"}, "no wheels for ppc64le"),
        ({"libc_ver": ("", "")}, "need glibc"),
    ],
)
def test_an_unsupported_host_gets_one_line_and_can_still_plan(command, monkeypatch, tmp_path, name, host, advice):
    for fact, value in host.items():
        monkeypatch.setattr(platform, fact, lambda value=value: value)
    code, out, err = command(name)
    assert (code, out, err.count("\n")) == (3, "", 1)
    assert advice in err
    assert not (tmp_path / "cache").exists()
    assert command("plan").code == 0


def test_paths_may_follow_flags(select, project):
    (project / "test_more.py").touch()
    assert select("tests", "--gpu", "t4", "test_more.py").paths == ("tests", "test_more.py")


def test_ctrl_c_exits_130_without_a_traceback(command, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(planning, "plan", interrupt)
    assert command("plan") == (130, "", "triton-matrix: interrupted\n")


@pytest.mark.parametrize("form", ["table", "json", "github"])
def test_a_plan_shows_no_credentials(configure, command, form):
    configure('indexes.pypi = "https://me:hunter2@127.0.0.1/simple"\nenv = {TOKEN = "hunter2"}')
    wheel = "https://me:hunter2@127.0.0.1/triton-3.6.0-cp312-cp312-linux_x86_64.whl"
    code, out, _ = command("plan", "--triton", wheel, "--format", form)
    assert code == 0
    assert "3.6.0" in out
    assert "hunter2" not in out


def test_planning_imports_nothing_heavy(project):
    script = "import sys; from triton_matrix.cli.main import main; main(['plan']); print(*sys.modules, file=sys.stderr)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    assert "triton_matrix.plan.planning" in imported
    assert not {"rich", "jinja2", "nox", "uv", "psutil", "submitit", "torch", "triton"} & set(imported)


def test_doctor_says_what_runs_and_checks_every_phase(configure, command, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code, out, _ = command("doctor")
    assert code == 0
    assert "a mask may be hiding one: CUDA_VISIBLE_DEVICES=" in out
    configure('phases.later.gpu = "h1000"')
    code, out, _ = command("doctor")
    assert code == 2
    assert "phase later: unknown GPU 'h1000'" in out


def test_lock_goes_on_past_an_environment_that_cannot_be_resolved(command, project, monkeypatch):
    from triton_matrix.config.errors import NotRunError
    from triton_matrix.environments import locking

    def lock(spec, _):
        if spec.indexes:
            raise NotRunError("out of reach")
        return spec.locks / spec.name

    monkeypatch.setattr(locking, "lock", lock)
    code, out, err = command("lock", "--triton", "3.0-nightly,3.2")
    assert (code, out) == (3, "locked constraints/triton-3.2.0-torch-2.6.0\n")
    assert "3.0-nightly" in err


def nox(*words, cwd):
    return subprocess.run([sys.executable, "-m", "nox", *words], cwd=cwd, capture_output=True, text=True, check=False)


def test_this_repository_has_a_session_for_every_triton():
    from triton_matrix.config import releases
    from triton_matrix.plan import choosing

    sessions = [session["name"] for session in json.loads(nox("--list", "--json", cwd=shipped.root()).stdout)]
    assert sessions == [f"triton-{word}" for word in ("3.0-nightly", *choosing.minors(releases.load()))]


def test_listing_sessions_imports_only_what_comes_with_nox():
    script = "import nox, sys; had = set(sys.modules); import triton_matrix.nox; print(*set(sys.modules) - had)"
    added = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    packages = {name.partition(".")[0] for name in added} - sys.stdlib_module_names
    assert packages - {"packaging"} == {"triton_matrix", "triton_matrix_probe"}


def test_a_users_sessions_follow_the_settings_and_pass_their_arguments_on(configure, command, project):
    configure("triton = [3.1, 3.2]")
    command("init")
    assert [session["name"] for session in json.loads(nox("--list", "--json", cwd=project).stdout)] == [
        "triton-3.1",
        "triton-3.2",
    ]
    failed = nox("-s", "triton-3.2", "--", "--gpu", "h1000", cwd=project)
    assert failed.returncode == 1
    assert "did you mean 'h100'" in failed.stderr
