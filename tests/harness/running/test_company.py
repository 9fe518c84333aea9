"""A suite that passes under plain pytest also passes when several cells run it at once."""

import asyncio
import random

import pytest

from triton_matrix.running.company import Company

# Whoever gets the thing first keeps it until another runner has failed to get it.
CLAIMS = """
import contextlib, os, pathlib, socket, time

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

def claim(thing):
    collided = pathlib.Path("collided")
    try:
        with thing():
            deadline = time.monotonic() + 100
            while not collided.exists() and time.monotonic() < deadline:
                time.sleep(0.05)
    except OSError:
        collided.touch()
        raise
"""
WRONG = "\ndef test_wrong():\n    assert len([]) == 1\n"
SUITES = {
    "in a test": "import claims\ndef test_claims():\n    claims.claim(claims.folder)\n",
    "at import": "import claims\nclaims.claim(claims.address)\ndef test_claims():\n    assert claims\n",
}


@pytest.mark.parametrize("where", SUITES)
def test_a_collision_fails_no_test_and_hides_no_failure(new_project, where):
    project = new_project()
    project.write("claims.py", CLAIMS)
    project.write("test_it.py", SUITES[where] + WRONG)
    project.run("--jobs", "2", gpu="a100,h100")
    assert (project.root / "collided").exists()
    for gpu in ("a100", "h100"):
        statuses = {test: result.status for test, result in project.results(gpu).items()}
        assert statuses == {"test_claims": "pass", "test_wrong": "fail"}


@pytest.mark.parametrize("seed", range(5))
def test_nobody_is_beside_a_pass_that_runs_alone(tmp_path, seed):
    chance = random.Random(seed)
    inside, seen = [], []

    async def one_pass(company, alone):
        for _ in range(chance.randrange(30)):
            await asyncio.sleep(0)
        async with company.alone() if alone else company.together():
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
