"""Holds a test's attempts until their compiles are done, and then reports one result with its kernels.

Tests are reported in the order in which they ran, since a void one casts doubt on all that follow it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from triton_matrix_probe.attempt import FinishedAttempt
from triton_matrix_probe.attempt.trace import Step, Use
from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.records import Kernel
from triton_matrix_probe.fake_cuda import device
from triton_matrix_probe.runner import library_warnings
from triton_matrix_probe.tiers.executor import BaseExecutor

# Of a test's attempts, the one whose status comes first here gives the result.
_PRECEDENCE = ("fail", "not-run", "pass", "unsupported", "skip", "inconclusive")
# If the process dies, these are all run again.
_MOST_UNREPORTED = 200


@dataclass(frozen=True, eq=False)
class _Unreported:
    attempts: Sequence[FinishedAttempt]
    compile_keys: set[str]
    warnings: Sequence[str]


class Reporter:
    def __init__(self, executor: BaseExecutor) -> None:
        self._executor = executor
        self._host = executor.host
        self._unreported: deque[_Unreported] = deque()
        self._kernel_ids: dict[tuple[object, ...], str] = {}
        self._unsent_kernels: list[Kernel] = []
        self._messages_with_reproducer: set[str] = set()

    def add(self, attempts: Sequence[FinishedAttempt]) -> None:
        keys = {key for each in attempts for key in each.trace.compile_keys()}
        self._unreported.append(_Unreported(attempts, keys, library_warnings.take()))

    def report_until(self, unfinished_compiles: int) -> None:
        """Reports what is ready, and waits until at most that many compiles are unfinished."""
        compiling = self._host.compiling
        while True:
            self._host.take_what_has_arrived()
            while self._unreported and self._unreported[0].compile_keys.isdisjoint(compiling):
                self._report(self._unreported.popleft())
            has_room = len(compiling) <= unfinished_compiles and len(self._unreported) < _MOST_UNREPORTED
            if not self._unreported or has_room:
                return
            self._host.wait_for_any_compile()

    def _report(self, test: _Unreported) -> None:
        attempts = test.attempts
        results = self._executor.settle(attempts)
        if results is None:
            self._host.tell(messages.Void(attempts[0].result.test))
            return
        result = replace(
            min(results, key=lambda each: _PRECEDENCE.index(each.status)),
            kernels=list(dict.fromkeys(id for each in attempts for id in self._kernels_of(each))),
            launches=max(each.launches for each in results),
            seconds=round(sum(each.seconds for each in results), 3),
            warnings=test.warnings,
        )
        self._host.tell(messages.Reported(result, self._unsent_kernels, device.facts_read()))
        self._unsent_kernels = []

    def _kernels_of(self, finished: FinishedAttempt) -> Iterator[str]:
        """A kernel that was compiled and then launched is listed once, with the outcome of its launch."""
        steps = finished.trace.steps.values()
        launched = {use.kernel for step in steps for use in step.uses if use.launched}
        for step in steps:
            for use in step.uses:
                if use.launched or use.kernel not in launched:
                    outcome, message = _outcome(use, step, finished)
                    yield self._kernel_id(use, outcome, message, autotuned=step.tuner is not None)

    def _kernel_id(self, use: Use, outcome: str, message: str, autotuned: bool) -> str:
        key = (use.kernel, outcome, message, autotuned)
        if key not in self._kernel_ids:
            record = use.kernel.record(outcome, message, autotuned)
            self._kernel_ids[key] = digest(use.kernel.key, replace(record, seconds=None), length=12)
            if outcome in ("crash", "compile", "timeout") and message not in self._messages_with_reproducer:
                self._messages_with_reproducer.add(message)
                record = replace(record, reproducer=use.kernel.reproducer())
            self._unsent_kernels.append(replace(record, id=self._kernel_ids[key]))
        return self._kernel_ids[key]


def _outcome(use: Use, step: Step, finished: FinishedAttempt) -> tuple[str, str]:
    """A kernel record's `outcome` and `message`."""
    if use in finished.wrong_configs:
        return finished.result.kind or "error", finished.result.message
    failure = use.kernel_failure()
    if failure is None:
        return "ok", ""
    another_fits = not all(each.kernel_failure() for each in step.uses)
    if another_fits and step.drops(failure):
        return "dropped", failure.message
    if failure.kind == "host":
        return "error", failure.message
    return failure.kind, failure.message
