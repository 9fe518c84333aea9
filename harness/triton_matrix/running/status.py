"""Words how far a run has got, and estimates how long the rest will take."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from triton_matrix.running.compile_queue import CompileQueue
from triton_matrix.running.measuring import Measurement
from triton_matrix_probe.contract import steps

_LEAST_SECONDS_TO_JUDGE_BY = 5


@dataclass(frozen=True)
class _Mark:
    """Where a step began."""

    step: int
    time: float
    tests: int
    compiles: int


class Status:
    def __init__(self, cells: int, compiles: CompileQueue, budget: float | None) -> None:
        self._cells = cells
        self._compiles = compiles
        self._deadline = time.monotonic() + (budget or float("inf"))
        self._mark: _Mark | None = None

    def line(self, shown: Sequence[Measurement], cells_done: int) -> str:
        """It counts the tests of the earliest step at work. A cell that has not listed its own is taken as average."""
        step = min((each.scout.step for each in shown if each.scout.at_work and not each.is_finished), default=0)
        rounds = [each.scout.samples.get(step) if step else each.results for each in shown]
        listed = [results for results in rounds if results and results.files is not None]
        parts = [f"step {step} of {steps.THE_REST}"] if step else []
        parts.append(f"{cells_done}/{self._cells} cells")
        if not listed:
            return ", ".join(parts)
        at_work = sum(not each.is_finished and results in listed for each, results in zip(shown, rounds, strict=True))
        unlisted = self._cells - cells_done - at_work
        known = sum(results.chosen for results in listed)
        total = known + max(unlisted, 0) * known // len(listed)
        done = known - sum(len(results.owed) for results in listed)
        failed = sum(len(each.results.failed | each.scout.failed) for each in shown)
        parts += [f"{done:,}/{total:,} tests", f"{failed:,} failed"]
        parts.append(f"{self._compiles.done:,}/{self._compiles.asked:,} compiles")
        if left := self._seconds_left(step, done, total):
            parts.append(f"about {_rounded(left)} left{' in this step' if step else ''}")
        return ", ".join(parts)

    def _seconds_left(self, step: int, done: int, total: int) -> float:
        """At the pace of this step so far: for its tests, or for the compiles that are waiting. 0 if it is too soon."""
        now, compiles = time.monotonic(), self._compiles
        if self._mark is None or self._mark.step != step:
            self._mark = _Mark(step, now, done, compiles.done)
        elapsed = now - self._mark.time
        if elapsed < _LEAST_SECONDS_TO_JUDGE_BY:
            return 0
        counts = [
            (total - done, done - self._mark.tests),
            (compiles.asked - compiles.done, compiles.done - self._mark.compiles),
        ]
        return min(max((elapsed * left / past for left, past in counts if past > 0), default=0), self._deadline - now)


def _rounded(seconds: float) -> str:
    """
    >>> [_rounded(seconds) for seconds in (2, 43, 400, 9000)]
    ['5 s', '45 s', '7 min', '2.5 h']
    """
    if seconds < 90:
        return f"{max(5, 5 * round(seconds / 5))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
