"""Times triton-matrix beside a hand-made setup, on the same cores and environments. See docs/speed.md.

    python benchmarks/matrix.py --triton 3.7,3.8,3.9 --torch 2.10.0 -- tests/kernels

Run it in the directory of the suite, of which both sides get one copy. What follows `--` goes to pytest.
"""

import argparse
import ast
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

from timing import Took, side_by_side, timed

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
    parser.add_argument("--jobs", type=int, default=machine.cores())
    parser.add_argument("--xdist", type=int, default=0, help="workers for each cell by hand")
    parser.add_argument("--edit", metavar="FILE::KERNEL", help="then edit this kernel, and time both sides again")
    parser.add_argument("--twin", metavar="GPU", help="then time one more GPU, of an architecture among those")
    parser.add_argument("pytest_args", nargs="*")
    options = parser.parse_args()

    print(f"On {options.gpu} with {options.jobs} cores: {' '.join(options.pytest_args)}")
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        copy = shutil.copytree(Path.cwd(), scratch / "suite", symlinks=True, ignore=shutil.ignore_patterns(".*"))
        with contextlib.chdir(copy):
            pythons = set_up(options)
            compare("cold", options, pythons, scratch)
            if options.edit:
                edit(*options.edit.split("::"))
                compare("after an edit", options, pythons, scratch)
            if options.twin:
                without, with_twin = (
                    time_ours(options, options.gpu + more, scratch) for more in ("", f",{options.twin}")
                )
                print(f"with {options.twin}: {with_twin}, without {without}")


def compare(title: str, options: argparse.Namespace, pythons: list[Path], scratch: Path) -> None:
    ours = time_ours(options, options.gpu, scratch)
    cells = merging.load([scratch / "out"]).cells
    kernels = {(cell.about.triton, cell.about.arch, k.id) for cell in cells for k in cell.kernels() if k.seconds}
    in_tritons_cache = set(scratch.glob("by-hand/*/__grp__*.json"))
    by_hand, tests_by_hand = time_by_hand(options, pythons, scratch)
    compiled_by_hand = set(scratch.glob("by-hand/*/__grp__*.json")) - in_tritons_cache
    print(f"{title}: {side_by_side(ours, by_hand, 'by hand')}")
    print(f"  tests: {dict(sum((cell.statuses for cell in cells), Counter[str]()))}, by hand {dict(tests_by_hand)}")
    print(f"  kernels: {len(kernels)}, of which {len(compiled_by_hand)} were compiled by hand", flush=True)


def environments(options: argparse.Namespace) -> list[EnvironmentSpec]:
    if options.python:
        return [choosing.existing(python) for python in options.python]
    specs = choosing.choose(options.triton.split(","), [options.torch], releases.load({}, {}))
    requirements = (*options.requirements, *["pytest-xdist"] * bool(options.xdist))
    return [replace(spec, requirements=requirements, project=Project(root=Path.cwd(), install=False)) for spec in specs]


def set_up(options: argparse.Namespace) -> list[Path]:
    """What neither side is timed for: the environments, and the suite's bytecode. Returns their Pythons."""
    pythons = [building.prepare(spec, cache.directory()).python for spec in environments(options)]
    for python in pythons:
        subprocess.run([python, "-m", "compileall", "-qq", "-j0", "."])
    return pythons


def edit(file: str, kernel: str) -> None:
    """Adds a statement and moves no line, since Triton's own cache would lose every kernel that moves."""
    text = Path(file).read_text()
    function = next(node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef) and node.name == kernel)
    statement = next(node for node in function.body if isinstance(node, ast.Assign))
    lines = text.split("\n")
    line = lines[statement.lineno - 1]
    lines[statement.lineno - 1] = f"{line[: statement.col_offset]}tl.debug_barrier(); {line[statement.col_offset :]}"
    Path(file).write_text("\n".join(lines))


def time_ours(options: argparse.Namespace, gpu_ids: str, scratch: Path) -> Took:
    """In a process of its own, so that starting up counts."""
    shutil.rmtree(scratch / "out", ignore_errors=True)
    request = json.dumps({**vars(options), "gpu": gpu_ids, "scratch": str(scratch)})
    command = [sys.executable, str(HERE / "matrix.py"), "--ours", request]
    return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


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
        spot_checks=False,  # which the hand-made setup does not make
    )
    conclude(matrix.run(plan, lambda spec: building.prepare(spec, cache.directory())), settings.load(Path.cwd()))


def time_by_hand(options: argparse.Namespace, pythons: list[Path], scratch: Path) -> tuple[Took, Counter[str]]:
    """Cells side by side, as `nox -j` would run them. Also counts the tests."""
    plugins = scratch / "plugins"
    if not plugins.exists():
        plugins.mkdir()
        for source in (PROBE, HERE / "by_hand.py"):
            (plugins / source.name).symlink_to(source)
    tests: list[str] = []

    def run_cell(cell: tuple[Path, str]) -> None:
        python, gpu = cell
        variables = {
            **os.environ,
            "BY_HAND_GPU": json.dumps(vars(gpus.find(gpu))),
            "TRITON_CACHE_DIR": str(scratch / "by-hand"),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(plugins), os.environ.get("PYTHONPATH")])),
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
        }
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        own = ["-p", "by_hand", "-p", "no:cacheprovider", "-qq", "-rA", "--tb=no"]
        own += [f"-n{options.xdist}"] if options.xdist else []
        done = subprocess.run([python, "-m", "pytest", *options.pytest_args, *own], env=variables, capture_output=True)
        summary = done.stdout.decode(errors="replace").rpartition("short test summary info")[2]
        tests.extend(["SKIPPED"] * sum(map(int, re.findall(r"(?m)^SKIPPED \[(\d+)\]", summary))))
        tests.extend(re.findall(r"(?m)^(PASSED|FAILED|ERROR|XFAIL|XPASS) ", summary))

    with ThreadPoolExecutor(max(1, options.jobs // max(options.xdist, 1))) as pool:
        took = timed(lambda: list(pool.map(run_cell, product(pythons, options.gpu.split(",")))))
    return took, Counter(tests)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--ours"]:
        run_ours(argparse.Namespace(**json.loads(sys.argv[2])))
    else:
        main()
