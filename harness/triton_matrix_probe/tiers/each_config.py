"""`--each-config`: runs a test with every config of its autotuned kernels, and names those with which it fails."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from triton_matrix_probe.attempt import FinishedAttempt
from triton_matrix_probe.contract.failures import one_line

# For each autotuned kernel, by `Step.tuned`, the index of the config to pick.
Choices = dict[Any, int]
RunWith = Callable[[Choices], FinishedAttempt]


def try_all(run_with: RunWith) -> list[FinishedAttempt]:
    """First as the test is. Then all its kernels step through their configs together, which takes the fewest runs."""
    first = run_with({})
    attempts = [first]
    if first.result.status != "pass" and first.result.kind != "mismatch":
        return attempts
    counts = {step.tuned: len(step.tuner.configs) for step in first.trace.steps.values() if step.tuner is not None}
    for index in range(max(counts.values(), default=0)):
        forced = {kernel: index for kernel, count in counts.items() if index < count}
        together = run_with(forced)
        culprits = []
        if together.result.status == "fail" and len(forced) > 1 and not together.device_lost:
            culprits = _failing_alone(run_with, forced)
        attempts += map(_blame_forced_configs, culprits or [together])
        if attempts[-1].device_lost:
            break
    return _name_the_wrong(attempts)


def _failing_alone(run_with: RunWith, forced: Choices) -> list[FinishedAttempt]:
    failing = []
    for kernel, index in forced.items():
        alone = run_with({kernel: index})
        if alone.result.status == "fail":
            failing.append(alone)
        if alone.device_lost:
            break
    return failing


def _blame_forced_configs(finished: FinishedAttempt) -> FinishedAttempt:
    if finished.result.status != "fail":
        return finished
    trace = finished.trace
    chosen = [step.chosen for step in trace.steps.values() if step.tuned in trace.forced and step.chosen]
    return replace(finished, wrong_configs=chosen)


def _name_the_wrong(attempts: list[FinishedAttempt]) -> list[FinishedAttempt]:
    """Only one attempt's log is stored, so each gets the whole list."""
    names = dict.fromkeys(
        f"{use.kernel.src.name} with {step.uses[use]}"
        for finished in attempts
        for step in finished.trace.steps.values()
        for use in finished.wrong_configs
        if use in step.uses
    )
    note = "".join(f"Fails for {one_line(name)}\n" for name in names)
    return [replace(each, result=replace(each.result, log=note + each.result.log)) for each in attempts]
