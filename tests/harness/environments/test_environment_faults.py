"""Runs that share a cache, are killed, or run out of disk."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from tiny_index import evaluate, installed

from triton_matrix.config.errors import NotRunError
from triton_matrix.environments import building, eviction, storage, subprocesses

HOST = """
import dataclasses, sys
from triton_matrix.config import cache, releases
from triton_matrix.environments import building
from triton_matrix.plan import choosing
[spec] = choosing.choose(sys.argv[1:2], [], releases.load())
print("ready", flush=True)
print(building.prepare(dataclasses.replace(spec, pythons=""), cache.directory()).fingerprint, flush=True)
sys.stdin.read()
"""


def start_host(triton="3.2"):
    host = subprocess.Popen(
        [sys.executable, "-c", HOST, triton], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    assert host.stdout.readline() == "ready\n"
    return host


def still_running(children):
    def runs(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 300
    while any(map(runs, children)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return list(filter(runs, children))


def test_runs_and_threads_that_want_one_environment_build_it_once(spec, cache, indexes):
    with start_host() as one, start_host() as other, ThreadPoolExecutor() as threads:
        mine = list(threads.map(building.prepare, [spec()] * 3, [cache] * 3))
        theirs = [host.communicate()[0].strip() for host in (one, other)]
    assert len({*theirs, *(environment.fingerprint for environment in mine)}) == 1
    assert indexes.requests.count("/pypi/torch/") == 1


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_no_installer_and_no_temporary_file_outlives_the_host(loopback, indexes, tmp_path, monkeypatch, how):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("TRITON_MATRIX_INDEX_TRITON_NIGHTLY", indexes.url("stall"))
    indexes.stalled.clear()
    with start_host("3.0-nightly") as host:
        assert indexes.stalled.wait(300)
        children = psutil.Process(host.pid).children(recursive=True)
        assert "uv" in [child.name() for child in children]
        assert list(tmp_path.glob("triton-matrix-*/pyproject.toml"))
        host.send_signal(how)
    assert not still_running(children)
    assert not list(tmp_path.glob("triton-matrix-*"))


def test_stop_all_frees_a_thread_that_waits_for_uv(build, indexes, monkeypatch):
    monkeypatch.setenv("TRITON_MATRIX_INDEX_TRITON_NIGHTLY", indexes.url("stall"))
    indexes.stalled.clear()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(build, "3.0-nightly")
        assert indexes.stalled.wait(300)
        subprocesses.stop_all()
        assert "killed" in str(waiting.exception(300))


def test_a_build_killed_at_any_moment_is_made_good(build, cache):
    started = time.monotonic()
    expected = build()
    seconds = time.monotonic() - started
    for fraction in (0.2, 0.5, 0.7, 0.9, 1.1):
        shutil.rmtree(cache)
        with start_host() as host:
            time.sleep(seconds * fraction)
            host.send_signal(signal.SIGSTOP)
            children = psutil.Process(host.pid).children(recursive=True)
            host.kill()
        assert not still_running(children)  # which would go on writing for a moment
        assert build() == expected
        assert evaluate(expected, "import triton; print(triton.__version__)") == "3.2.0"


@pytest.mark.parametrize(
    "damage",
    [
        lambda venv: (venv / storage.MARKER).unlink(),
        lambda venv: (venv / storage.MARKER).write_text('{"environment": {"pyth'),
        lambda venv: (venv / storage.MARKER).write_text("[]"),
        lambda venv: (venv / "bin" / "python").unlink(),
        lambda venv: shutil.rmtree(storage.site_packages(venv) / "triton"),
        lambda venv: (storage.site_packages(venv) / "triton-3.1.0.dist-info").mkdir(),
        # Through the hard link, this corrupts uv's cache too.
        lambda venv: (storage.site_packages(venv) / "triton" / "__init__.py").write_text("\0"),
    ],
)
def test_a_damaged_environment_is_rebuilt(build, damage):
    environment = build()
    damage(environment.python.parents[1])
    assert build() == environment
    assert installed(environment)["triton"] == evaluate(environment, "import triton; print(triton.__version__)")


def test_a_full_disk_is_the_reason_and_is_not_remembered(build, cache, monkeypatch):
    def full(source, target):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target))

    with monkeypatch.context() as patch, pytest.raises(NotRunError, match="No space left on device"):
        patch.setattr(os, "replace", full)
        build()
    assert not list(cache.glob("environments/triton-*"))
    assert build().triton == "3.2.0"


def test_only_environments_that_no_run_uses_are_evicted(loopback, cache):
    with start_host("3.1") as finished:
        finished.communicate()
    foreign = storage.environments(cache) / "my-own"
    foreign.mkdir()
    with start_host("3.2") as running:
        running.stdout.readline()
        used, idle = eviction.built(cache)
        assert (used.name, used.in_use, idle.in_use) == ("triton-3.2.0-torch-2.6.0", True, False)
        assert (eviction.evict(used), eviction.evict(idle)) == (False, True)
    assert sorted(storage.environments(cache).glob("[!.]*")) == [foreign, used.path]
    assert eviction.evict(used)


def test_environments_outlive_the_downloads(build, cache):
    environment = build()
    assert eviction.download_cache(cache) == cache / "uv"
    assert list(cache.glob("uv/**/*.py"))
    eviction.clear_downloads(cache)
    assert not list(cache.glob("uv/**/*.py"))
    assert evaluate(environment, "import torch; print(torch.__version__)") == "2.6.0"
