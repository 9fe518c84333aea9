"""Times triton-matrix beside a hand-made setup, on the same cores and environments. See docs/speed.md.

    python benchmarks/matrix.py --triton 3.7,3.8,3.9 --torch 2.10.0 -- tests/kernels

Run it in the directory of the suite. What follows `--` goes to pytest.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

from triton_matrix.config import cache, gpus, releases
from triton_matrix.environments import building
from triton_matrix.plan import choosing, machine
from triton_matrix.plan.cells import EnvironmentSpec, Plan, PlannedCell, Project
from triton_matrix.results import merging
from triton_matrix.running.zygotes import PROBE
from triton_matrix_probe.contract import tiers

HERE = Path(__file__).resolve().parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--triton", default="3.7,3.8,3.9")
    parser.add_argument("--torch", default="2.10.0")
    parser.add_argument("--python", action="append", help="an existing environment, instead of those two; repeatable")
    parser.add_argument("--with", action="append", dest="requirements", default=[])
    parser.add_argument("--gpu", default="a100,rtx4090,h100,mi300x")
    parser.add_argument("--twin", default="h800", help="one more GPU, of an architecture among those")
    parser.add_argument("--jobs", type=int, default=machine.cores())
    parser.add_argument(
        "--xdist", type=int, action="append", help="workers for each cell by hand (default: 0 and --jobs)"
    )
    parser.add_argument("pytest_args", nargs="*")
    options = parser.parse_args()

    specs, cells = environments(options), options.gpu.split(",")
    pythons = [building.prepare(spec, cache.directory()).python for spec in specs]
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        cold = time_ours(options, options.gpu, scratch)
        warm = time_ours(options, options.gpu, scratch)
        matrix = merging.load([scratch / "out"])
        with_twin = time_ours(options, f"{options.gpu},{options.twin}", scratch)
        arrangements = {
            workers: time_by_hand(options, pythons, workers, scratch / f"by-hand-{workers}")
            for workers in options.xdist or (0, options.jobs)
        }
        best = min(arrangements, key=lambda workers: arrangements[workers][0])
        by_hand_cold, by_hand_tests = arrangements[best]
        by_hand_warm, _ = time_by_hand(options, pythons, best, scratch / f"by-hand-{best}")
        by_hand_kernels = sum(1 for _ in (scratch / f"by-hand-{best}").glob("*/__grp__*.json"))

    kernels = {(cell.about.triton, cell.about.arch, k.id) for cell in matrix.cells for k in cell.kernels() if k.seconds}
    print(f"{len(specs)} Tritons by {len(cells)} GPUs on {options.jobs} cores: {' '.join(options.pytest_args)}")
    print(f"tests: {sum(len(cell.results) for cell in matrix.cells)}, by hand {by_hand_tests}")
    print(f"kernels: {len(kernels)}, by hand {by_hand_kernels}")
    print("by hand, by xdist workers a cell:", {workers: round(took, 1) for workers, (took, _) in arrangements.items()})
    print(f"cold: {cold:.1f} s, by hand {by_hand_cold:.1f} s, ratio {by_hand_cold / cold:.2f}")
    print(f"compiles cached: {warm:.1f} s, by hand {by_hand_warm:.1f} s, ratio {by_hand_warm / warm:.2f}")
    twin = with_twin - warm
    print(f"one more GPU: {twin:.2f} s, {twin / (cold / len(cells)):.0%} of a GPU's share of the cold run")


def environments(options: argparse.Namespace) -> list[EnvironmentSpec]:
    if options.python:
        return [choosing.existing(python) for python in options.python]
    specs = choosing.choose(options.triton.split(","), [options.torch], releases.load({}, {}))
    requirements = (*options.requirements, "pytest-xdist")
    return [replace(spec, requirements=requirements, project=Project(root=Path.cwd(), install=False)) for spec in specs]


def time_ours(options: argparse.Namespace, gpu_ids: str, scratch: Path) -> float:
    """In a process of its own, so that starting up counts."""
    started = time.monotonic()
    request = json.dumps({**vars(options), "gpu": gpu_ids, "scratch": str(scratch)})
    subprocess.run([sys.executable, __file__, "--ours", request], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started


def run_ours(options: argparse.Namespace) -> None:
    """What `triton-matrix run` does, but with built environments, an empty store, and several `--python`."""
    from triton_matrix.cli.conclusion import conclude
    from triton_matrix.config import settings
    from triton_matrix.running import matrix

    pairs = product(environments(options), map(gpus.find, options.gpu.split(",")))
    plan = Plan(
        root=Path.cwd(),
        paths=(),
        pytest_args=tuple(options.pytest_args),
        requirements=(),
        cells=tuple(PlannedCell(environment=spec, target=gpu, tier=tiers.VIRTUAL) for spec, gpu in pairs),
        out=Path(options.scratch, "out"),
        cache=Path(options.scratch, "cache"),
        jobs=options.jobs,
    )
    conclude(matrix.run(plan, lambda spec: building.prepare(spec, cache.directory())), settings.load(Path.cwd()))


def time_by_hand(
    options: argparse.Namespace, pythons: list[Path], workers: int, triton_cache: Path
) -> tuple[float, int]:
    """Cells side by side, as `nox -j` would run them, each with that many xdist workers. Also counts the tests."""
    plugins = triton_cache.with_name("plugins")
    if not plugins.exists():
        plugins.mkdir()
        for source in (PROBE, HERE / "by_hand.py"):
            (plugins / source.name).symlink_to(source)

    def run_cell(cell: tuple[Path, str]) -> int:
        python, gpu = cell
        variables = {
            **os.environ,
            "BY_HAND_GPU": json.dumps(vars(gpus.find(gpu))),
            "TRITON_CACHE_DIR": str(triton_cache),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(plugins), os.environ.get("PYTHONPATH")])),
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
        }
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        own = ["-p", "by_hand", "-p", "no:cacheprovider", "-qq", "-rA", "--tb=no", f"-n{workers}"]
        done = subprocess.run([python, "-m", "pytest", *options.pytest_args, *own], env=variables, capture_output=True)
        summary = done.stdout.decode(errors="replace")
        skipped = sum(map(int, re.findall(r"(?m)^SKIPPED \[(\d+)\]", summary)))
        return skipped + len(re.findall(r"(?m)^(PASSED|FAILED|ERROR|XFAIL|XPASS) ", summary))

    started = time.monotonic()
    with ThreadPoolExecutor(max(1, options.jobs // max(workers, 1))) as pool:
        tests = sum(pool.map(run_cell, product(pythons, options.gpu.split(","))))
    return time.monotonic() - started, tests


if __name__ == "__main__":
    if sys.argv[1:2] == ["--ours"]:
        run_ours(argparse.Namespace(**json.loads(sys.argv[2])))
    else:
        main()
