"""Measures how many seeded faults in real kernels' PTX the spot checks catch, of those that change results on a GPU.

Put harness/ and benchmarks/ on PYTHONPATH. Each step but the first needs the Python of an environment.

    SPOT_CASES=DIR triton-matrix run TESTS --on virtual --gpu h100 -- -p spot_mutations     # saves each config
    python benchmarks/spot_mutations.py check DIR       # mutates their PTX, and spot-checks each mutant
    python benchmarks/spot_mutations.py emulate DIR     # with no GPU: runs more programs of those that were missed
    python benchmarks/spot_mutations.py compare DIR     # runs each on a Hopper GPU, and counts those that were caught

`compare` needs Triton 3.4 or later, with a ptxas that is no older than the cases' own.
"""

import argparse
import contextlib
import ctypes
import json
import math
import multiprocessing
import os
import pickle
import random
import re
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import triton

from triton_matrix_probe import attempt, emulator
from triton_matrix_probe.contract.failures import DeviceFault
from triton_matrix_probe.emulator.lanes import ALL
from triton_matrix_probe.interpreter.values import storage
from triton_matrix_probe.spot_checks import checking, jobs
from triton_matrix_probe.spot_checks.compiled import Compiled, Decoded
from triton_matrix_probe.spot_checks.launches import Pointer
from triton_matrix_probe.spot_checks.reasons import Unchecked
from triton_matrix_probe.spot_checks.source import Sample, Source, first_seed
from triton_matrix_probe.tiers.spot_launches import Spot

# For each kind of fault: the text that it can strike, and what that becomes.
MUTATIONS = {
    "dropped barrier": (r"(?:bar|barrier)\.sync\s+0;", lambda found: ""),
    "dropped wait for copies": (r"cp\.async\.wait_group\s+\w+;", lambda found: ""),
    "dropped wait for wgmma": (r"wgmma\.wait_group\.sync\.aligned\s+\w+;", lambda found: ""),
    "changed offset": (
        r"(\.(?:shared|global)\b[^;]*?\[ ?%\w+ ?\+ ?)(\d+)",
        lambda found: f"{found[1]}{int(found[2]) ^ 16}",
    ),
    "swapped operands": (
        r"((?:sub|div|shl|shr|selp)\.[\w.]+\s+%\w+, )(%\w+), (%\w+)",
        lambda found: f"{found[1]}{found[3]}, {found[2]}",
    ),
}
MOST_BYTES = 1 << 28  # Each core holds a few copies on the GPU.
EMULATED_PROGRAMS, EMULATED_BUDGETS = 32, 100
GPU_RUNS = 5  # A race need not show in each.
LAUNCH_SECONDS, SILENT_SECONDS = 10, 90
MOST_DYNAMIC_SHARED_BYTES = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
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


def cores():
    return len(os.sched_getaffinity(0))


def check(folder):
    with ProcessPoolExecutor(cores()) as pool:
        mutants = [each for found in pool.map(checked_mutants, sorted(folder.glob("*.case"))) for each in found]
    (folder / "mutants.json").write_text(json.dumps(mutants, indent=1))
    for kind in MUTATIONS:
        print(kind, dict(Counter(each["verdict"] for each in mutants if each["kind"] == kind)))


def differ(one, other, element):
    """Two tensors of bytes, by more than the order of atomics could explain."""
    if element not in FLOAT_TYPES or torch.equal(one, other):
        return not torch.equal(one, other)
    one, other = (each.view(FLOAT_TYPES[element]).float() for each in (one, other))
    typical = one.nan_to_num(0, 0, 0).abs().mean().item()
    return not torch.allclose(one, other, rtol=2.0**-6, atol=2.0**-6 * typical, equal_nan=True)


def load_case(file):
    """Its code, and the launch with the memory that a check begins with."""
    ir, compiled, launch = pickle.loads(file.read_bytes())
    source = Source(ir)
    return compiled, Sample(source, launch, (), first_seed(source, launch))


def mutant_of(compiled, mutant):
    return replace(compiled, ptx=mutated(compiled.ptx, mutant["kind"], mutant["place"]))


def on_emulator(folder, mutant):
    """The real arguments, and the whole grid or programs from all over it. What was caught has changed here already."""
    if mutant["verdict"] == "miscompile":
        return "changed"
    compiled, sample = load_case(folder / mutant["case"])
    programs = np.unique(np.linspace(0, math.prod(sample.launch.grid) - 1, EMULATED_PROGRAMS).astype(int))
    sample = replace(sample, programs=tuple(programs.tolist()), budgets=EMULATED_BUDGETS)
    right = None
    try:
        right = Decoded(compiled).run(sample)
        wrong = Decoded(mutant_of(compiled, mutant)).run(sample)
    except (DeviceFault, Unchecked) as error:
        return "changed" if right and isinstance(error, DeviceFault) else f"not run: {error}"
    for place, element in enumerate(sample.elements):
        size = storage(element).itemsize
        addresses = np.union1d(right.stored(place, size), wrong.stored(place, size))
        if differ(*(torch.from_numpy(each.load(addresses, size, ALL).view("u1")) for each in (right, wrong)), element):
            return "changed"
    return "same"


def emulate(folder):
    mutants = json.loads((folder / "mutants.json").read_text())
    with ProcessPoolExecutor(cores()) as pool:
        for mutant, outcome in zip(mutants, pool.map(on_emulator, [folder] * len(mutants), mutants), strict=True):
            mutant["outcome"] = outcome
    conclude(mutants, folder / "emulated.json")


class Lost(Exception):
    """A launch faulted or did not end, so this process cannot use the GPU again."""


def call(name, *arguments):
    if status := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        raise RuntimeError(f"{name} returned {status}")


def assemble(ptx):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [triton.knobs.nvidia.ptxas.path, "--gpu-name=sm_90a", "kernel.ptx", "-o", "kernel.cubin"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return Path(folder, "kernel.cubin").read_bytes()


def on_gpu(binary, code, compiled, sample):
    """What the whole launch leaves in each storage."""
    launch = sample.launch
    storages = [
        torch.from_numpy(pattern.copy()).cuda().repeat(each.size // len(pattern) + 1)[: each.size]
        for each, pattern in zip(launch.storages, sample.patterns, strict=True)
    ]
    values = [
        np.uint64(storages[each.storage].data_ptr() + each.offset) if isinstance(each, Pointer) else value
        for each, value in zip(launch.arguments, sample.values, strict=True)
    ]
    packed = ctypes.create_string_buffer(code.pack(value.tobytes() for value in values))
    places = [ctypes.addressof(packed) + offset for offset, _ in code.parameters]
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    torch.cuda.synchronize()
    call("cuModuleLoadData", ctypes.byref(module), binary)
    call("cuModuleGetFunction", ctypes.byref(function), module, code.name.encode())
    call("cuFuncSetAttribute", function, MOST_DYNAMIC_SHARED_BYTES, compiled.shared_bytes)
    shape = *launch.grid, 32 * compiled.warps, 1, 1, compiled.shared_bytes
    call("cuLaunchKernel", function, *shape, None, (ctypes.c_void_p * len(places))(*places), None)
    wait_for_gpu()
    return storages


def wait_for_gpu():
    deadline = time.monotonic() + LAUNCH_SECONDS
    try:
        while not torch.cuda.current_stream().query():
            if time.monotonic() > deadline:
                raise Lost("it does not end")
            time.sleep(0.001)
    except RuntimeError as fault:
        raise Lost(str(fault).partition("\n")[0]) from None


def outcomes_on_gpu(folder, mutants):
    """Of one case's mutants, up to the first that takes the GPU's context with it."""
    compiled, sample = load_case(folder / mutants[0]["case"])
    code, original = emulator.decode(compiled.ptx), assemble(compiled.ptx)
    right = on_gpu(original, code, compiled, sample)

    def changes(binary):
        runs = (on_gpu(binary, code, compiled, sample) for _ in range(GPU_RUNS))
        return any(any(map(differ, right, left, sample.elements)) for left in runs)

    if changes(original):
        return ["unsteady"] * len(mutants)
    outcomes = []
    for mutant in mutants:
        try:
            outcomes.append("changed" if changes(assemble(mutant_of(compiled, mutant).ptx)) else "same")
        except subprocess.CalledProcessError:
            outcomes.append("not run: ptxas refuses it")
        except Lost:
            return [*outcomes, "changed"]
    return outcomes


def try_case(task):
    folder, mutants = task
    try:
        return mutants[0]["case"], outcomes_on_gpu(folder, mutants)
    except Exception as error:  # This one is not a mutant's doing.
        return mutants[0]["case"], [f"not run: {error!r:.200}"] * len(mutants)


def compare(folder):
    """Each case gets a new process. This one never touches the GPU, so they can be forked from it."""
    mutants = json.loads((folder / "mutants.json").read_text())
    pool = multiprocessing.get_context("fork").Pool(cores(), maxtasksperchild=1)
    with pool, contextlib.suppress(multiprocessing.TimeoutError):
        while left := [each for each in mutants if "outcome" not in each]:
            by_case = {each["case"]: [other for other in left if other["case"] == each["case"]] for each in left}
            tried = pool.imap_unordered(try_case, [(folder, each) for each in by_case.values()])
            for case, outcomes in (tried.next(SILENT_SECONDS) for _ in by_case):
                for mutant, outcome in zip(by_case[case], outcomes, strict=False):
                    mutant["outcome"] = outcome
                    print(case, mutant["kind"], mutant["verdict"], outcome, sep=": ", flush=True)
    conclude(mutants, folder / "compared.json")


def conclude(mutants, file):
    file.write_text(json.dumps(mutants, indent=1))
    print(dict(Counter(each.get("outcome", "not run") for each in mutants)))
    for kind in (*MUTATIONS, ""):
        changed = [each for each in mutants if kind in each["kind"] and each.get("outcome") == "changed"]
        print(f"{kind or 'all'}: {sum(each['verdict'] == 'miscompile' for each in changed)} of {len(changed)} caught")


if __name__ == "__main__":
    steps = {"check": check, "emulate": emulate, "compare": compare}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    steps[options.step](options.folder)
