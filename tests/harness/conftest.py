"""Real environments, built by the product and shared by all tests."""

import functools
import os
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from triton_matrix.config import cache, releases
from triton_matrix.environments import building
from triton_matrix.plan import choosing

ROOT = Path(__file__).parents[2]
TORCH = "2.10.0"

# Tests move the cache and change the environment. The shared environments stay where a user's would be.
_CACHE = cache.directory()
_VARIABLES = dict(os.environ)

# No test may fail because the machine is busy, or on examples that only some runs draw.
settings.register_profile(
    "steady", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("steady")
# Even so it would draw constants from whichever of our modules the worker's earlier tests had imported.
providers._get_local_constants = lambda: providers._local_constants

# A shell's background jobs ignore these, and pass that on to the processes to which our tests send them.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_virtual_gpu.py", "test_compiler_and_interpreter.py"))


@functools.cache
def _environment(triton="3.6.0", torch=TORCH):
    (spec,) = choosing.choose([triton], [torch], releases.load({}, {}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", dict(_VARIABLES))
        return building.prepare(spec, _CACHE).python


@pytest.fixture(scope="session")
def environment():
    """Gives the Python of an environment with this Triton and torch."""
    return _environment


@pytest.fixture(scope="session")
def run_inside():
    """Runs pytest on a file in such an environment, with the probe importable, and fails unless it passes."""

    def run(file, triton="3.6.0", *arguments):
        command = [_environment(triton), "-m", "pytest", "-q", "-p", "no:cacheprovider", file, *arguments]
        variables = {**_VARIABLES, "PYTHONPATH": f"{ROOT}/harness:{ROOT}/tests/inside"}
        done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
        return done

    return run
