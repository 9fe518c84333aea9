import json
import signal
import socket
from typing import NamedTuple

import pytest

from triton_matrix.cli import main
from triton_matrix.plan import detection


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def closed_indexes(monkeypatch):
    """The nightly feed and the vendors' indexes are a port of our own on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("TRITON_NIGHTLY", "PYTORCH", "PYTORCH_NIGHTLY"):
            monkeypatch.setenv(f"TRITON_MATRIX_INDEX_{name}", f"http://127.0.0.1:{closed.getsockname()[1]}/")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        yield


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current directory: a repository with one empty test file, and a space in its name."""
    root = tmp_path / "my project"
    (root / "tests").mkdir(parents=True)
    (root / ".git").mkdir()
    (root / "tests" / "test_kernels.py").touch()
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def configure(project):
    return lambda text: (project / "pyproject.toml").write_text(f"[tool.triton-matrix]\n{text}\n")


@pytest.fixture
def present(monkeypatch):
    """The devices that detection finds: none until the test adds some."""
    devices = []
    monkeypatch.setattr(detection, "devices", lambda: tuple(devices))
    return devices


@pytest.fixture
def command(project, present, capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, with a cache of its own."""
    monkeypatch.setenv("TRITON_MATRIX_CACHE", str(tmp_path / "cache"))
    handler = signal.getsignal(signal.SIGTERM)
    yield lambda *words: Outcome(main.main([str(word) for word in words]), *capsys.readouterr())
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def planned(command):
    """The cells of `plan --format json`."""

    def cells(*flags):
        outcome = command("plan", "--format", "json", *flags)
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out)["cells"]

    return cells


@pytest.fixture
def select(command):
    """The plan that `run` would be given."""
    from triton_matrix.cli import plan_from_flags

    return lambda *flags: plan_from_flags.settings_and_plan(main.parse(["run", *map(str, flags)]))[1]
