"""Times a suite of tests that do nothing, under triton-matrix and under plain pytest. See docs/speed.md.

What one test takes is subtracted, which leaves the cost of each further test.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import Took, timed

_IN_EACH_FILE = 200
_FILE = 'import pytest\n\n@pytest.mark.parametrize("n", range({}))\ndef test_it(n):\n    assert n >= 0\n'
_NOTHING_WAS_LAUNCHED = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="that of an environment with torch, Triton and pytest")
    parser.add_argument("--tests", type=int, default=20_000)
    options = parser.parse_args()
    ours = ["-m", "triton_matrix", "run", "--python", options.python, "--on", "virtual", "--gpu", "h100", "--jobs", "1"]
    commands = {"triton-matrix": [sys.executable, *ours], "pytest": [options.python, "-m", "pytest", "-q"]}
    for name, command in commands.items():
        one, many = time_suite(command, 1), time_suite(command, options.tests)
        wall, cpu = (1000 * more / options.tests for more in (many.wall - one.wall, many.cpu - one.cpu))
        print(f"{name}: {options.tests:,} tests in {many}; {wall:.2f} ms for each ({cpu:.2f} ms of CPU)", flush=True)


def time_suite(command: list[str], tests: int) -> Took:
    with tempfile.TemporaryDirectory() as directory:
        for first in range(0, tests, _IN_EACH_FILE):
            Path(directory, f"test_{first}.py").write_text(_FILE.format(min(_IN_EACH_FILE, tests - first)))

        def run() -> None:
            done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
            if done.returncode not in (os.EX_OK, _NOTHING_WAS_LAUNCHED) or str(tests) not in done.stdout + done.stderr:
                sys.exit(done.stdout + done.stderr)

        return timed(run)


if __name__ == "__main__":
    main()
