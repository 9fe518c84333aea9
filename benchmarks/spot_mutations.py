"""Measures how many seeded faults in real kernels' PTX the spot checks catch, of those that change results on a GPU.

Put harness/ and benchmarks/ on PYTHONPATH.
`check` needs the Python of an environment, and `compare` a GPU and CuPy too.

    SPOT_CASES=DIR triton-matrix run TESTS --on virtual --gpu h100 -- -p spot_mutations     # saves each config
    python benchmarks/spot_mutations.py check DIR       # mutates their PTX, and spot-checks each mutant
    python benchmarks/spot_mutations.py compare DIR     # runs each on the GPU, and prints the share that was caught
"""

import argparse
import json
import os
import pickle
import random
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from triton_matrix_probe import attempt, emulator
from triton_matrix_probe.spot_checks import checking, jobs, seeds
from triton_matrix_probe.spot_checks.compiled import Compiled
from triton_matrix_probe.spot_checks.launches import Pointer
from triton_matrix_probe.spot_checks.source import Sample, Source
from triton_matrix_probe.tiers.spot_launches import Spot

# For each kind of fault: the text that it can strike, and what that becomes.
MUTATIONS = {
    "dropped barrier": (r"(?:bar|barrier)\.sync\s+0;", lambda found: ""),
    "dropped wait": (r"(?:cp\.async\.wait_group|wgmma\.wait_group\.sync\.aligned)\s+\d+;", lambda found: ""),
    "changed offset": (
        r"(\.(?:shared|global)\b[^;]*?\[ ?%\w+ ?\+ ?)(\d+)",
        lambda found: f"{found[1]}{int(found[2]) ^ 16}",
    ),
    "swapped operands": (
        r"((?:sub|div|shl|shr|selp)\.[\w.]+\s+%\w+, )(%\w+), (%\w+)",
        lambda found: f"{found[1]}{found[3]}, {found[2]}",
    ),
}
MOST_BYTES = 1 << 30
GPU_SECONDS = 20
FLOAT_TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}


@pytest.hookimpl(trylast=True)
def pytest_runtest_call():
    """Saves one config of each kernel that the test has launched."""
    folder = Path(os.environ["SPOT_CASES"])
    folder.mkdir(parents=True, exist_ok=True)
    for kernel, spot in attempt.current().trace.spots.items():
        file = folder / f"{kernel.src.name}.case"
        if isinstance(spot, Spot) and not file.exists() and not kernel.load_failure():
            metadata = kernel.built().metadata
            compiled = Compiled(
                kernel.assembly(), metadata.get("num_warps", kernel.options.num_warps), metadata["shared"]
            )
            file.write_bytes(pickle.dumps((jobs.readable_ir(kernel.request.job), compiled, spot.launch)))


def mutated(ptx, kind, place):
    pattern, change = MUTATIONS[kind]
    found = list(re.finditer(pattern, ptx))[place]
    return ptx[: found.start()] + change(found) + ptx[found.end() :]


def checked_mutants(file):
    """One of each kind, if the case's own code agrees."""
    ir, compiled, launch = pickle.loads(file.read_bytes())
    if (
        sum(each.size for each in launch.storages) > MOST_BYTES
        or checking.check(ir, compiled, launch).verdict != "agrees"
    ):
        return []
    mutants = []
    for kind, (pattern, _) in MUTATIONS.items():
        if places := len(re.findall(pattern, compiled.ptx)):
            place = random.Random(file.name + kind).randrange(places)
            checked = checking.check(ir, replace(compiled, ptx=mutated(compiled.ptx, kind, place)), launch)
            found = {"verdict": checked.verdict, "message": checked.message}
            mutants.append({"case": file.name, "kind": kind, "place": place, **found})
            print(*mutants[-1].values(), flush=True)
    return mutants


def check(folder):
    with ProcessPoolExecutor() as pool:
        mutants = [each for found in pool.map(checked_mutants, sorted(folder.glob("*.case"))) for each in found]
    (folder / "mutants.json").write_text(json.dumps(mutants, indent=1))
    for kind in MUTATIONS:
        print(kind, dict(Counter(each["verdict"] for each in mutants if each["kind"] == kind)))


def on_gpu(ptx, compiled, sample):
    """What the whole launch leaves, from the memory that the check began with."""
    import cupy

    launch, code = sample.launch, emulator.decode(compiled.ptx)
    storages = [
        torch.from_numpy(pattern.copy()).cuda().repeat(each.size // len(pattern) + 1)[: each.size]
        for each, pattern in zip(launch.storages, sample.patterns, strict=True)
    ]
    values = [
        cupy.uint64(storages[each.storage].data_ptr() + each.offset) if isinstance(each, Pointer) else value[0]
        for each, value in zip(launch.arguments, sample.values, strict=True)
    ]
    values += [cupy.uint64(0)] * (len(code.parameters) - len(values))
    module = cupy.cuda.Module()
    module.load(ptx.encode() + b"\0")
    function = module.get_function(code.name)
    attribute = cupy.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    cupy.cuda.driver.funcSetAttribute(function.ptr, attribute, compiled.shared_bytes)
    torch.cuda.synchronize()
    function(launch.grid, (32 * compiled.warps, 1, 1), tuple(values), compiled.shared_bytes)
    torch.cuda.synchronize()
    return storages


def differ(one, other, element):
    """By more than the order of atomics could explain."""
    if element not in FLOAT_TYPES or torch.equal(one, other):
        return not torch.equal(one, other)
    one, other = (each.view(FLOAT_TYPES[element]).float() for each in (one, other))
    typical = one.nan_to_num(0, 0, 0).abs().mean().item()
    return not torch.allclose(one, other, rtol=2.0**-6, atol=2.0**-6 * typical, equal_nan=True)


def try_on_gpu(folder, numbers):
    """Prints what becomes of each mutant, until one faults and takes the GPU's context with it."""
    mutants = json.loads((folder / "mutants.json").read_text())
    for mutant in (mutants[number] for number in numbers):
        ir, compiled, launch = pickle.loads((folder / mutant["case"]).read_bytes())
        sample = Sample(Source(ir), launch, (), seeds.Seed(0, 0))
        right = on_gpu(compiled.ptx, compiled, sample)
        is_steady = not any(map(differ, right, on_gpu(compiled.ptx, compiled, sample), sample.elements))
        print("began", flush=True)
        wrong = on_gpu(mutated(compiled.ptx, mutant["kind"], mutant["place"]), compiled, sample)
        has_changed = any(map(differ, right, wrong, sample.elements))
        print("unsteady" if not is_steady else "changed" if has_changed else "same", flush=True)


def outcomes(folder, numbers):
    found = {}
    while left := [number for number in numbers if number not in found]:
        command = ["timeout", str(GPU_SECONDS + len(left)), sys.executable, __file__, "try", folder, *map(str, left)]
        done = subprocess.run(command, capture_output=True, text=True)
        words = done.stdout.split()
        ended = [word for word in words if word != "began"]
        found.update(zip(left, ended, strict=False))
        if len(ended) < len(left):
            faulted = words[-1:] == ["began"] and re.search(
                "illegal|misaligned|launch fail", done.stderr, re.IGNORECASE
            )
            found[left[len(ended)]] = "changed" if faulted else f"not run: {done.stderr.strip()[-200:]}"
    return found


def compare(folder):
    mutants, processes = json.loads((folder / "mutants.json").read_text()), os.cpu_count()
    shares = [range(first, len(mutants), processes) for first in range(processes)]
    with ThreadPoolExecutor(processes) as pool:
        for found in pool.map(lambda numbers: outcomes(folder, numbers), shares):
            for number, outcome in found.items():
                mutants[number]["on_gpu"] = outcome
    (folder / "compared.json").write_text(json.dumps(mutants, indent=1))
    print(dict(Counter(each["on_gpu"] for each in mutants)))
    for kind in (*MUTATIONS, ""):
        changed = [each for each in mutants if kind in each["kind"] and each["on_gpu"] == "changed"]
        print(f"{kind or 'all'}: {sum(each['verdict'] == 'miscompile' for each in changed)} of {len(changed)} caught")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["check", "compare", "try"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("numbers", nargs="*", type=int, help="for `try`, which `compare` starts: the mutants")
    options = parser.parse_args()
    if options.step == "try":
        try_on_gpu(options.folder, options.numbers)
    else:
        {"check": check, "compare": compare}[options.step](options.folder)
