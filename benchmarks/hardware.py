"""Times `run --on hardware` beside plain pytest, each with nothing compiled yet. See docs/speed.md.

    python benchmarks/hardware.py --python PYTHON -- @benchmarks/slices/mamba.txt

Run it in the directory of the suite, on a machine with one GPU. What follows `--` goes to pytest.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from timing import side_by_side, timed

from triton_matrix.results import merging


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", required=True, help="that of the environment that both sides use")
    parser.add_argument("pytest_args", nargs="*")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        variables = {**os.environ, "TRITON_CACHE_DIR": f"{scratch}/triton", "TRITON_MATRIX_CACHE": f"{scratch}/ours"}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        plain = [options.python, "-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider", *options.pytest_args]
        subprocess.run([*plain, "--collect-only"], env=variables, check=True)  # so that both find the files in memory
        flags = ["--python", options.python, "--on", "hardware", "--out", f"{scratch}/out"]
        command = [sys.executable, "-m", "triton_matrix", "run", *flags, "--", *options.pytest_args]
        ours = timed(lambda: subprocess.run(command, env=variables))
        cells = [cell for cell in merging.load([Path(scratch, "out")]).cells if cell.tier.needs_device]
        theirs = timed(lambda: subprocess.run(plain, env=variables))
    held = sum(run.end.gpu_seconds for cell in cells for run in cell.runs if run.end)
    print(f"on hardware: {side_by_side(ours, theirs, 'pytest')}")
    print(f"  GPU held: {held:.1f} s, {held / theirs.wall:.0%} of pytest's time")
    print(f"  results: {dict(sum((cell.statuses for cell in cells), Counter[str]()))}")


if __name__ == "__main__":
    main()
