"""What a runner does only on a real GPU."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from triton_matrix_probe.contract.failures import describe, one_line
from triton_matrix_probe.fake_cuda import device
from triton_matrix_probe.runner.settling import Attempt

_OUT_OF_MEMORY = re.compile(r"(?i)out of memory|ALLOC_FAILED|OUT_OF_DEVICE_MEMORY")
# What a process takes that torch's allocator does not count: the context, and the libraries' code and workspaces.
_OWN_OVERHEAD = 2 << 30


def _interface() -> Any:
    return torch.xpu if device.fact("vendor") == "intel" else torch.cuda


def synchronize() -> None:
    _interface().synchronize()


def run_canary(kernel: Any) -> Any:
    if not _interface().is_available():
        raise RuntimeError(f"torch {torch.__version__} finds no GPU; its build may not suit this GPU or its driver")
    source = torch.arange(64.0, device="xpu" if device.fact("vendor") == "intel" else "cuda")
    target = torch.zeros_like(source)
    launched = kernel[(1,)](source, target)
    if not torch.equal(target, source + 1):
        raise RuntimeError("it gives wrong values")
    return launched


def examine(attempt: Attempt) -> Attempt:
    """Asks the GPU how it is after an attempt. Some errors stay with the process for good."""
    result = attempt.result
    try:
        synchronize()
    except RuntimeError as error:
        if not _OUT_OF_MEMORY.search(str(error)):
            if result.status == "fail":
                result = replace(result, kind="device-fault", message=_fault(error))
            return replace(attempt, result=result, poisoned=True)
    if result.status == "fail" and _OUT_OF_MEMORY.search(result.message) and _filled_by_others():
        message = "another process has filled the GPU's memory"
        return replace(attempt, result=replace(result, status="not-run", kind=None, message=message))
    return attempt


def _fault(error: RuntimeError) -> str:
    """torch and Triton wrap the driver's words differently, and which of them sees a fault first is chance."""
    return describe(error).partition(": ")[2]


def _filled_by_others() -> bool:
    try:
        free, total = _interface().mem_get_info()
    except RuntimeError:
        return True
    return bool(total - free - _interface().memory_reserved() > _OWN_OVERHEAD)


def try_each_config(attempt: Callable[[dict[Any, Any]], Attempt]) -> list[Attempt]:
    """Runs a test as it is, and then with every config of its autotuned kernels, all kernels moving together."""
    first = attempt({})
    counts = {step.tuned: len(step.tuner.configs) for step in first.trace.steps.values() if step.tuner is not None}
    attempts = [first]
    if first.result.status not in ("pass", "fail") or first.result.kind not in (None, "mismatch"):
        return attempts
    for index in range(max(counts.values(), default=0)):
        forced = {kernel: index for kernel, count in counts.items() if index < count}
        together = attempt(forced)
        alone = []
        if together.result.status == "fail" and len(forced) > 1 and not together.poisoned:
            for kernel in forced:
                alone.append(attempt({kernel: index}))
                if alone[-1].poisoned:
                    break
        attempts += [_blame(each) for each in alone if each.result.status == "fail"] or [_blame(together)]
        if attempts[-1].poisoned:
            break
    return _name_the_wrong(attempts)


def _blame(attempt: Attempt) -> Attempt:
    forced = attempt.trace.forced
    chosen = [step.chosen for step in attempt.trace.steps.values() if step.tuned in forced and step.chosen]
    return replace(attempt, wrong=chosen) if attempt.result.status == "fail" else attempt


def _name_the_wrong(attempts: list[Attempt]) -> list[Attempt]:
    named = dict.fromkeys(
        f"{use.kernel.src.name} with {step.uses[use]}"
        for attempt in attempts
        for step in attempt.trace.steps.values()
        for use in attempt.wrong
        if use in step.uses
    )
    note = "".join(f"Fails for {one_line(name)}\n" for name in named)
    return [replace(each, result=replace(each.result, log=note + each.result.log)) for each in attempts]
