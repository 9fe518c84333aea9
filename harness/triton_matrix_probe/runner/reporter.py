"""Holds a test's attempts until their compiles are done, and then reports one result with its kernels.

Tests are reported in the order in which they ran, since a void one casts doubt on all that follow it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from triton_matrix_probe.attempt import FinishedAttempt
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.records import Kernel
from triton_matrix_probe.fake_cuda import device
from triton_matrix_probe.runner import library_warnings, spot_verdicts
from triton_matrix_probe.runner.kernel_records import Finding, KernelRecords
from triton_matrix_probe.tiers.executor import BaseExecutor, precedence

# If the process dies, these are all run again.
_MOST_UNREPORTED = 200


@dataclass(frozen=True, eq=False)
class _Unreported:
    attempts: Sequence[FinishedAttempt]
    compile_keys: set[str]  # and those of its spot checks, once they are started
    checks: Sequence[spot_verdicts.Check]
    kernels_of_children: Sequence[Kernel]
    warnings: Sequence[str]


class Reporter:
    def __init__(self, executor: BaseExecutor) -> None:
        self._executor = executor
        self._host = executor.host
        self._unreported: deque[_Unreported] = deque()
        self._records = KernelRecords()
        self._spots = spot_verdicts.SpotVerdicts(self._host)
        self._sent_kernels: set[str] = set()

    def add(self, attempts: Sequence[FinishedAttempt], kernels_of_children: Sequence[Kernel]) -> None:
        keys = {key for each in attempts for key in each.trace.compile_keys()}
        checks = spot_verdicts.plan(attempts)
        self._unreported.append(_Unreported(attempts, keys, checks, kernels_of_children, library_warnings.take()))

    def report_until(self, unfinished_compiles: int) -> None:
        """Reports what is ready, and waits until at most that many compiles are unfinished."""
        compiling = self._host.compiling
        while True:
            self._host.take_what_has_arrived()
            while self._unreported and self._is_ready(self._unreported[0]):
                self._report(self._unreported.popleft())
            for later in self._unreported:
                self._is_ready(later)
            has_room = len(compiling) <= unfinished_compiles and len(self._unreported) < _MOST_UNREPORTED
            if not self._unreported or has_room:
                return
            self._host.wait_for_any_compile()

    def _is_ready(self, test: _Unreported) -> bool:
        """It starts the test's spot checks, once its compiles have ended."""
        if test.compile_keys.isdisjoint(self._host.compiling):
            test.compile_keys.update(self._spots.start(test.checks))
        return test.compile_keys.isdisjoint(self._host.compiling)

    def _report(self, test: _Unreported) -> None:
        attempts = test.attempts
        results = self._executor.settle(attempts)
        if results is None:
            errors = (step.blame() for each in attempts for step in each.trace.steps.values() if not step.raised)
            self._host.tell(messages.Void(attempts[0].result.test, next((each.message for each in errors if each), "")))
            return
        kernels: dict[str, Kernel] = {}
        findings = self._spots.findings(test.checks)
        for kernel in chain(*(self._kernels_of(each, findings) for each in attempts), test.kernels_of_children):
            kernels.setdefault(kernel.id, kernel)
        result = replace(
            spot_verdicts.judged(min(results, key=precedence), list(findings.values()), self._host.orders.root),
            kernels=list(kernels),
            launches=max(each.launches for each in results),
            seconds=round(sum(each.seconds for each in results), 3),
            warnings=sorted({warning for each in results for warning in each.warnings}) + list(test.warnings),
        )
        unsent = [kernel for kernel in kernels.values() if kernel.id not in self._sent_kernels]
        self._sent_kernels.update(kernels)
        self._host.tell(messages.Reported(result, unsent, device.facts_read()))

    def _kernels_of(self, finished: FinishedAttempt, findings: Mapping[PendingKernel, Finding]) -> Iterator[Kernel]:
        """A kernel that was compiled and then launched is listed once, with the outcome of its launch."""
        steps = finished.trace.steps.values()
        launched = {use.kernel for step in steps for use in step.uses if use.launched}
        for step in steps:
            for use in step.uses:
                if use in finished.wrong_configs:
                    yield self._records.of(use, step, _traced(finished))
                elif use.launched or use.kernel not in launched:
                    yield self._records.of(use, step, findings.get(use.kernel, Finding()))


def _traced(failed: FinishedAttempt) -> Finding:
    """For a config that the attempt's failure was traced to."""
    return Finding("", failed.result.kind or "error", failed.result.message, write_script=lambda: failed.reproducer)
