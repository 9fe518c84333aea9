"""A suite that passes under plain pytest also passes when several cells run it at once."""

import asyncio
import random
import socket
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import pytest

from triton_matrix.running import lanes
from triton_matrix.running.capacity import Capacity
from triton_matrix.running.company import Company
from triton_matrix.running.work import Watch, Work

WITH_ANY_MEMORY = Path(__file__).with_name("samples") / "with_any_memory.py"

# Whoever gets the thing first keeps it until another runner has failed to get it.
CLAIMS = """
import contextlib, ctypes, os, pathlib, socket, time

@contextlib.contextmanager
def folder():
    os.mkdir("busy")
    yield
    os.rmdir("busy")

@contextlib.contextmanager
def address():
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\\0claims-{os.stat('.').st_ino}")
        yield

@contextlib.contextmanager
def store():
    import torch
    kept = torch.distributed.TCPStore("127.0.0.1", int(os.environ["FREE_PORT"]), 1, True)
    yield

def claim(thing):
    collided = pathlib.Path("collided")
    try:
        with thing():
            deadline = time.monotonic() + 600
            while not collided.exists() and time.monotonic() < deadline:
                time.sleep(0.05)
    except (OSError, RuntimeError):
        ctypes.CDLL(None).mkdir(bytes(collided), 0o777)  # unseen, as a write would give the suite away
        raise
"""
WRONG = "\ndef test_wrong():\n    assert len([]) == 1\n"
SUITES = {
    "in a test": "import claims\ndef test_claims():\n    claims.claim(claims.folder)\n",
    "in torch": "import claims\ndef test_claims():\n    claims.claim(claims.store)\n",
    "at import": "import claims\nclaims.claim(claims.address)\ndef test_claims():\n    assert claims\n",
}


@pytest.mark.parametrize("where", SUITES)
def test_a_collision_fails_no_test_and_hides_no_failure(new_project, where):
    project = new_project()
    project.program = [WITH_ANY_MEMORY]
    project.write("claims.py", CLAIMS)
    project.write("test_it.py", SUITES[where] + WRONG)
    with socket.socket() as reserved:  # it does not listen, so the suite may, and nobody else is given the port
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        project.run("--jobs", "2", gpu="a100,h100", FREE_PORT=str(reserved.getsockname()[1]))
    assert (project.root / "collided").exists()
    for gpu in ("a100", "h100"):
        statuses = {test: result.status for test, result in project.results(gpu).items()}
        assert statuses == {"test_claims": "pass", "test_wrong": "fail"}


# The first runner keeps an address that the second needs, and its test lasts until the second has been cleared away.
SERVES = """
import os, socket

listener = socket.socket(socket.AF_UNIX)
try:
    listener.bind(f"\\0serves-{os.stat('.').st_ino}")
except OSError:
    os.symlink(os.environ["TMPDIR"], "collided")  # which goes with this runner
    raise
"""
WAITS = """
import os, time

def test_{name}():
    deadline = time.monotonic() + 600
    while (os.path.exists("collided") or not os.path.islink("collided")) and time.monotonic() < deadline:
        time.sleep(0.05)
"""


def test_a_second_runner_that_cannot_load_the_suite_costs_no_result(new_project):
    project = new_project()
    project.program = [WITH_ANY_MEMORY]
    project.write("conftest.py", SERVES)
    for name in "abc":
        project.write(f"test_{name}.py", WAITS.format(name=name))
    results = project.run("--jobs", "2")
    assert (project.root / "collided").is_symlink()
    assert [result.status for result in results.values()] == ["pass"] * 3


@pytest.mark.parametrize("seed", range(5))
def test_nobody_is_beside_a_pass_that_runs_alone(tmp_path, seed):
    chance = random.Random(seed)
    inside, seen = [], []

    async def one_pass(company, alone):
        for _ in range(chance.randrange(30)):
            await asyncio.sleep(0)
        async with company.alone(1) if alone else company.together(1, pause=pytest.fail):
            inside.append(alone)
            for _ in range(chance.randrange(1, 10)):
                seen.append(list(inside))
                await asyncio.sleep(0)
            inside.remove(alone)

    async def all_passes():
        company = Company(tmp_path / "mark")
        await asyncio.gather(*(one_pass(company, number % 5 == 0) for number in range(40)))

    asyncio.run(all_passes())
    assert [True] in seen
    assert any(len(each) > 1 for each in seen)
    assert all(each == [True] or not any(each) for each in seen)


def test_a_samples_repeat_waits_for_one_file_of_a_later_step_and_no_test_is_lost(tmp_path, monkeypatch):
    ran = []
    company, capacity = Company(tmp_path / "mark"), Capacity(1)

    async def run_runner(self, *_):
        work = self._work
        while work.remains:
            ran.extend(work.take_batch())
            await asyncio.sleep(0)
            await asyncio.sleep(0)
        return True

    async def one_pass(tests, step, alone):
        results = SimpleNamespace(files={}, urgent_files=set())
        batches = deque([test] for test in tests)
        work = Work(results=results, deliver=None, make_batches=None, batches=batches, alone=alone)
        setup = SimpleNamespace(company=company, watch=Watch(step=step), zygote=lambda: asyncio.sleep(0))
        await lanes.run(work, setup, lanes.Cores(capacity, 0, step))

    async def both():
        whole = asyncio.create_task(one_pass("abc", step=3, alone=False))
        while not ran:
            await asyncio.sleep(0)
        await one_pass("!", step=1, alone=True)
        await whole

    monkeypatch.setattr(lanes._Lanes, "_run_runner", run_runner)
    asyncio.run(both())
    assert "".join(ran) == "a!bc"
