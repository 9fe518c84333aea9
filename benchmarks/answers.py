"""Times `report`, `audit` and `advise` on a generated matrix of 200,000 results, and the opening of its page.

usage: python benchmarks/answers.py [--tests N] [--kernels N] [--only COMMAND] [--keep DIR]

The matrix is 4 Tritons by 5 GPUs. Its kernels are autotuned over 12 configs, and each test names 12 kernel records.
One result in 20 fails, with a log of 2 KB.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from triton_matrix.config import gpus
from triton_matrix_probe.contract.records import Cell, Collected, End, Kernel, Record, Result, to_line
from triton_matrix_probe.contract.tiers import VIRTUAL

PAIRS = {"3.1.0": "2.5.1+cu124", "3.2.0": "2.6.0+cu124", "3.6.0": "2.10.0+cu128", "3.9.0": "2.15.0+cu132"}
GPUS = ("a100", "rtx4090", "h100", "b200", "mi300x")
CONFIGS = [{"num_warps": warps, "num_stages": stages} for warps in (2, 4, 8, 16) for stages in (2, 3, 4)]
COMMANDS = [
    *(f"report --format {style}" for style in ("table", "markdown", "csv", "json", "junit", "html")),
    "audit --from 3.1.0 --to 3.2.0",
    "advise",
]


def records(triton: str, gpu_id: str, count: int, kernel_count: int) -> Iterator[Record]:
    chance, gpu = random.Random(triton + gpu_id), gpus.find(gpu_id)
    tests = [f"tests/ops/test_op{n // 200}.py::test_chunk[B4-T{n}-H16-D128-torch.bfloat16]" for n in range(count)]
    cell = Cell(triton, PAIRS[triton], gpu_id, VIRTUAL.evidence, triton_build=triton, suite="generated")
    yield replace(cell, vendor=gpu.vendor, arch=gpu.arch, shared_bytes=gpu.shared_bytes)
    yield Collected(tests)
    sharing = max(1, count * len(CONFIGS) // kernel_count)  # tests to a kernel
    for start in range(0, count, sharing):
        broken = chance.random() < 0.05
        fault = f"python: /project/lib/Pass.cpp:47: lower(): Assertion `layout{chance.randrange(20)}.valid()' failed."
        kernels = list(autotuned(start, fault if broken else "", chance))
        yield from kernels
        ids = [kernel.id for kernel in kernels]
        for test in tests[start : start + sharing]:
            seconds = round(chance.random(), 3)
            if broken:
                log = "\n".join(f"{test}: frame {chance.getrandbits(64):x}" for _ in range(20))
                yield Result(test, "fail", "crash", fault, log, "ops/chunk.py:90", 3, ids, seconds)
            else:
                yield Result(test, "pass", launches=3, kernels=ids, seconds=seconds)
    yield End()


def autotuned(number: int, fault: str, chance: random.Random) -> Iterator[Kernel]:
    constants = {"H": 16, "K": 128, "V": 128, "BT": 64, "BK": 32, "T": number, "IS_VARLEN": False, "USE_G": True}
    for config in CONFIGS:
        crashes = bool(fault) and config["num_warps"] >= 8
        grew = not crashes and chance.random() < 0.02
        shared_bytes = 8192 * config["num_stages"] + (4096 if grew else 0)
        yield Kernel(
            id=f"{chance.getrandbits(64):016x}",
            name=f"chunk_kernel_{number // 120}",
            file=f"ops/op{number // 600}/chunk.py",
            line=40,
            config=constants | config,
            signature="*bf16:16, *bf16:16, *bf16:16, *fp32:16, *fp32:16, *i32:16, fp32, i32:16, i32",
            outcome="crash" if crashes else "ok",
            message=fault if crashes else "",
            autotuned=True,
            shared_bytes=None if crashes else shared_bytes,
            registers=chance.randrange(32, 255),
            spills=0,
            seconds=round(0.4 + chance.random() / 2, 3),
        )


def measure(command: str, results: Path, output: Path) -> str:
    name, *flags = command.split()
    with output.open("wb") as file:
        started = time.perf_counter()
        words = [sys.executable, "-m", "triton_matrix", name, str(results), *flags]
        _, status, usage = os.wait4(subprocess.Popen(words, stdout=file, cwd=results).pid, 0)
        seconds = time.perf_counter() - started
    if os.waitstatus_to_exitcode(status) not in (0, 1) or not output.stat().st_size:
        sys.exit(f"`{command}` failed")
    return f"{seconds:.1f} | {usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss * 1024 / 1e6:.0f}"


def opening_seconds(page: Path) -> float:
    """From the start of navigation until the tests are listed and a frame has been drawn."""
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.add_argument("--headless")
    options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get(page.resolve().as_uri())
        drawn = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now())))"
        milliseconds: float = browser.execute_async_script(drawn)
        if not browser.find_elements("css selector", "#tests details"):
            sys.exit("the page lists no test")
    return milliseconds / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=10_000, help="in each of the 20 cells")
    parser.add_argument("--kernels", type=int, default=10_000, help="kernel records in each cell")
    parser.add_argument("--only", choices=COMMANDS, action="append", metavar="COMMAND", help="time just this one")
    parser.add_argument("--keep", type=Path, help="leave the results and the reports here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = (arguments.keep or Path(scratch)).resolve()
        results.mkdir(parents=True, exist_ok=True)
        for triton, gpu in product(PAIRS, GPUS):
            with (results / f"{triton}-{gpu}.jsonl").open("w") as file:
                file.writelines(map(to_line, records(triton, gpu, arguments.tests, arguments.kernels)))
        size = sum(file.stat().st_size for file in results.glob("*.jsonl"))
        print(f"{arguments.tests * len(PAIRS) * len(GPUS):,} results in {size / 1e6:.0f} MB\n")
        print("| Command | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|")
        for command in arguments.only or COMMANDS:
            print(f"| `{command}` | {measure(command, results, results / f'out.{command.split()[-1]}')} |", flush=True)
        if (page := results / "out.html").exists() and shutil.which("chromedriver"):
            print(f"\nThe page is {page.stat().st_size / 1e6:.0f} MB and opens in {opening_seconds(page):.1f} s.")


if __name__ == "__main__":
    main()
