"""Joins a test's attempts with the outcomes of their compiles, and reports the result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from triton_matrix_probe.attempt.trace import Step, Trace, Use
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.host_link import Host
from triton_matrix_probe.contract.records import Kernel, Result
from triton_matrix_probe.runner import inputs, verdicts

_PREFERENCE = ("fail", "not-run", "pass", "unsupported", "skip", "inconclusive")


@dataclass(frozen=True)
class Attempt:
    result: Result
    trace: Trace
    poisoned: bool = False  # the GPU is of no more use to this process
    wrong: Sequence[Use] = ()  # the configs that this attempt's failure was traced to


class Reporter:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._ids: dict[tuple[object, ...], str] = {}
        self._reproduced: set[str] = set()

    def report(self, attempts: Sequence[Attempt]) -> None:
        real = self._host.orders.evidence == "hardware"
        settled = [each.result if real else _with_compiles(each) for each in attempts]
        if self._host.orders.careful:  # another exception cut an autotuner short; there is no later pass
            settled = [result or each.result for result, each in zip(settled, attempts)]
        results = [result for result in settled if result is not None]
        if len(results) < len(settled):
            self._host.tell("void", name=attempts[0].result.test)
            return
        if not real:
            results = _doubt_one_sided_failures(results)
        result = min(results, key=lambda each: _PREFERENCE.index(each.status))
        new: list[Kernel] = []
        ids = dict.fromkeys(id for attempt in attempts for id in self._kernel_ids(attempt, new))
        seconds = round(sum(each.seconds for each in results), 3)
        result = replace(result, kernels=list(ids), launches=max(each.launches for each in results), seconds=seconds)
        self._host.tell("result", result=result, kernels=new, inputs=inputs.news())

    def _kernel_ids(self, attempt: Attempt, new: list[Kernel]) -> Iterator[str]:
        steps = attempt.trace.steps.values()
        launched = {use.kernel for step in steps for use in step.uses if use.launched}
        for step in steps:
            for use in step.uses:
                if use.launched or use.kernel not in launched:
                    yield self._kernel_id(use, *_outcome(use, step, attempt), step.tuner is not None, new)

    def _kernel_id(self, use: Use, outcome: str, message: str, autotuned: bool, new: list[Kernel]) -> str:
        key = (use.kernel, outcome, message, autotuned)
        if key not in self._ids:
            record = use.kernel.record(outcome, message, autotuned)
            self._ids[key] = digest(use.kernel.key, replace(record, seconds=None))[:12]
            if outcome in ("crash", "compile", "timeout") and message not in self._reproduced:
                self._reproduced.add(message)
                record = replace(record, reproducer=use.kernel.reproducer())
            new.append(replace(record, id=self._ids[key]))
        return self._ids[key]


def _with_compiles(attempt: Attempt) -> Result | None:
    """None if the attempt is void: it carried on past an error that a real GPU would have raised."""
    for step in attempt.trace.steps.values():
        failure = step.blame()
        if failure and not failure.catchable:
            kept = {name: getattr(attempt.result, name) for name in ("test", "launches", "seconds")}
            return replace(verdicts.of_failure(failure), location=step.location, **kept)
        if failure and not step.raised:
            return None
    return attempt.result


def _doubt_one_sided_failures(results: list[Result]) -> list[Result]:
    """A kernel that only some guesses at unknown values lead to may never be launched on a real GPU."""
    of_kernels = [result.kind in ("crash", "timeout") for result in results]
    if all(of_kernels) or not any(of_kernels):
        return results
    failed = results[of_kernels.index(True)]
    message = f"unknown values decide whether it launches a kernel that fails: {failed.message}"
    return [replace(failed, status="inconclusive", kind=None, message=message, seconds=sum(r.seconds for r in results))]


def _outcome(use: Use, step: Step, attempt: Attempt) -> tuple[str, str]:
    if use in attempt.wrong:
        return attempt.result.kind or "error", attempt.result.message
    failure = use.kernel_failure()
    if failure is None:
        return "ok", ""
    dropped = step.drops(failure) and not all(each.kernel_failure() for each in step.uses)
    return "dropped" if dropped else "error" if failure.kind == "host" else failure.kind, failure.message
