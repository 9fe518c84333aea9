"""Describes the kernels that a process has compiled, as results store them."""

from __future__ import annotations

from dataclasses import replace

from triton_matrix_probe.attempt import FinishedAttempt
from triton_matrix_probe.attempt.trace import Step, Use
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.records import Kernel


class KernelRecords:
    def __init__(self) -> None:
        self._records: dict[tuple[object, ...], Kernel] = {}
        self._messages_with_reproducer: set[str] = set()

    def of(self, use: Use, step: Step, wrong: FinishedAttempt | None = None) -> Kernel:
        """`wrong` is an attempt at a test whose failure was traced to this config."""
        outcome, message = (wrong.result.kind or "error", wrong.result.message) if wrong else _outcome(use, step)
        autotuned = step.tuner is not None
        left_out = step.left_out if step.left_out and use == next(iter(step.uses)) else 0
        key = (use.kernel, outcome, message, autotuned, left_out)
        if key not in self._records:
            record = replace(use.kernel.record(outcome, message, autotuned), left_out=left_out)
            record = replace(record, id=digest(use.kernel.key, replace(record, seconds=None), length=12))
            if outcome in ("crash", "compile", "timeout") and message not in self._messages_with_reproducer:
                self._messages_with_reproducer.add(message)
                record = replace(record, reproducer=use.kernel.reproducer())
            elif wrong and wrong.reproducer and f"{outcome} {record.name}" not in self._messages_with_reproducer:
                self._messages_with_reproducer.add(f"{outcome} {record.name}")
                record = replace(record, reproducer=wrong.reproducer)
            self._records[key] = record
        return self._records[key]


def _outcome(use: Use, step: Step) -> tuple[str, str]:
    """A kernel record's `outcome` and `message`."""
    failure = use.kernel_failure()
    if failure is None:
        return "ok", ""
    another_fits = not all(each.kernel_failure() for each in step.uses)
    if another_fits and step.drops(failure):
        return "dropped", failure.message
    if failure.kind == "host":
        return "error", failure.message
    return failure.kind, failure.message
