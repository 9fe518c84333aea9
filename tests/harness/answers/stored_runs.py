"""Writes result files as a run would, from a short description."""

import itertools
from dataclasses import replace

from triton_matrix.config import gpus
from triton_matrix_probe.contract.records import Cell, Collected, End, Kernel, Result, to_line

MMA_TEXT = "mma -> mma layout conversion is only supported on Ampere"
MMA = f'python: /project/lib/Analysis/Allocation.cpp:47: getCvtOrder(): Assertion `!mma && "{MMA_TEXT}"\' failed.'
OWN_TORCH = {
    "3.0.0": "2.4.1+cu121",
    "3.1.0": "2.5.1+cu124",
    "3.2.0": "2.6.0+cu124",
    "3.3.0": "2.7.0+cu126",
    "3.3.1": "2.7.1+cu126",
    "3.6.0": "2.10.0+cu128",
}
_numbers = itertools.count()


def cell(triton="3.2.0", gpu="h100", evidence="compiled", **fields):
    facts = gpus.find("h100" if gpu == "cpu" else gpu)
    defaults = {"torch": OWN_TORCH.get(triton, "2.10.0+cu128"), "triton_build": f"build{triton}", "suite": "abc123"}
    defaults |= {"vendor": facts.vendor, "arch": facts.arch, "shared_bytes": facts.shared_bytes}
    return Cell(triton=triton, gpu=gpu, evidence="interpreted" if gpu == "cpu" else evidence, **defaults | fields)


def kernel(outcome="ok", message="", name="matmul", config=None, **fields):
    fields = {"file": "ops/matmul.py", "line": 12, "signature": "*fp16,i32"} | fields
    return Kernel(id="", name=name, config=config or {"num_warps": 4}, outcome=outcome, message=message, **fields)


def passed(test, *kernels, **fields):
    return Result(test, "pass", **{"launches": 1, "kernels": kernels} | fields)


def failed(test, kind="mismatch", message="Tensor-likes are not close!", *kernels, **fields):
    return Result(test, "fail", kind, message, **{"launches": 1, "kernels": kernels} | fields)


def crashed(test, message=MMA, **fields):
    """A test whose autotuned kernel aborts the compiler from 8 warps on."""
    configs = [{"num_warps": warps, "BLOCK": block} for warps in (2, 4, 8, 16) for block in (32, 64)]
    outcomes = [("crash", message) if config["num_warps"] >= 8 else ("ok", "") for config in configs]
    kernels = [kernel(*outcome, config=config, **fields) for outcome, config in zip(outcomes, configs, strict=True)]
    return failed(test, "crash", message, *kernels)


def undecided(test, status, message="for a reason"):
    return Result(test, status, message=message)


def write(directory, about, *results, owed=(), end=True, library=None, own=None, **notes):
    """`results` hold their Kernel records in place of ids. `owed` are tests that were collected and never answered."""
    tests = [result.test for result in results if "::" in result.test]
    records = [about, Collected([*tests, *owed])]
    ids = (f"k{number}" for number in itertools.count())
    for result in results:
        kernels = [replace(each, id=next(ids)) for each in result.kernels]
        records += [*kernels, replace(result, kernels=[each.id for each in kernels])]
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"run{next(_numbers)}.jsonl"
    if end:
        records.append(End(notes=notes, library_kernels=library or {}, test_kernels=own or {}))
    path.write_text("".join(map(to_line, records)))
    return path
