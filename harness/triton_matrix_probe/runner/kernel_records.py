"""Describes the kernels that a process has compiled, as results store them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from triton_matrix_probe.attempt.trace import Step, Use
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.records import Kernel, Kind


@dataclass(frozen=True)
class Finding:
    """What running a config has shown."""

    spot_check: str = ""
    kind: Kind | None = None  # if it is wrong
    message: str = ""
    called_at: tuple[str, int] = ("", 0)
    write_script: Callable[[], str] = str


_NOTHING = Finding()


class KernelRecords:
    def __init__(self) -> None:
        self._records: dict[tuple[object, ...], Kernel] = {}
        self._messages_with_reproducer: set[str] = set()

    def of(self, use: Use, step: Step, found: Finding = _NOTHING) -> Kernel:
        outcome, message = (found.kind, found.message) if found.kind else _outcome(use, step)
        autotuned = step.tuner is not None
        left_out = step.left_out if step.left_out and use == next(iter(step.uses)) else 0
        key = (use.kernel, outcome, message, autotuned, left_out, found.spot_check)
        if key not in self._records:
            record = replace(
                use.kernel.record(outcome, message, autotuned), left_out=left_out, spot_check=found.spot_check
            )
            record = replace(record, id=digest(use.kernel.key, replace(record, seconds=None), length=12))
            if outcome in ("crash", "compile", "timeout") and message not in self._messages_with_reproducer:
                self._messages_with_reproducer.add(message)
                record = replace(record, reproducer=use.kernel.reproducer())
            elif f"{outcome} {record.name}" not in self._messages_with_reproducer and (script := found.write_script()):
                self._messages_with_reproducer.add(f"{outcome} {record.name}")
                record = replace(record, reproducer=script)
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
