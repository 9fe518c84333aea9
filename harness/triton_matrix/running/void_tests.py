"""Keeps a run that ends early from losing the errors that its tests ran past.

Such a test is void until a careful runner repeats it, which is after the whole pass. It will then fail, unless it
catches the error.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Set
from dataclasses import replace

from triton_matrix.config.errors import NotRunError
from triton_matrix.running import lanes
from triton_matrix.running.cell_results import Measured
from triton_matrix.running.work import Work
from triton_matrix.running.workload import Workload
from triton_matrix.selection.sampling import function_of
from triton_matrix_probe.contract import steps

# A short pass ends before it, and is spared a runner.
_FIRST_PAUSE_SECONDS = 2
# Each repeat runs the earlier tests of its files again, so the next waits this many times as long.
_PAUSE_PER_SECOND_OF_REPEATS = 3

# Makes the work that repeats some tests of an earlier one, delivers their results, and may run alone.
Again = Callable[[Work, Set[str], Callable[[Measured], None], bool], Work]


class VoidTests:
    """Of one first pass, and the passes that follow from it."""

    def __init__(self, work: Work, again: Again) -> None:
        self._work = work
        self._again = again
        self._deliver = work.deliver
        self._suspects: set[str] = set()
        self._catching: set[str] = set()  # the functions of which a case was void, and then did not fail
        self._has_news = asyncio.Event()
        work.deliver, work.on_void = self._note_result, self._note_void

    @contextlib.asynccontextmanager
    async def repeated_meanwhile(self, setup: lanes.RunnerSetup, cores: lanes.Cores) -> AsyncIterator[None]:
        """Around the first pass. A budget may end before that does, so under one the repeats do not wait for it."""
        if not setup.watch.has_a_budget or self._work.alone:
            yield
            return
        repeating = asyncio.create_task(self._keep_repeating(setup, cores))
        try:
            yield
        finally:
            repeating.cancel()
            await asyncio.wait([repeating])
        if not repeating.cancelled():
            repeating.result()
        self._work.void &= self._work.results.owed.keys()

    async def _keep_repeating(self, setup: lanes.RunnerSetup, cores: lanes.Cores) -> None:
        watch = replace(setup.watch, step=steps.FIRST_OF_EACH, workload=Workload())
        careful = replace(setup, orders=replace(setup.orders, careful=True), watch=watch)
        tried: set[str] = set()
        pause: float = _FIRST_PAUSE_SECONDS
        with contextlib.suppress(NotRunError):  # the later passes will meet that too
            while await self._has_news.wait():
                await asyncio.sleep(pause)
                self._has_news.clear()
                if tests := (self._work.void & self._work.results.owed.keys()) - tried:
                    tried |= tests
                    began, work = time.monotonic(), self._again(self._work, tests, self._note_result, False)
                    work.is_final = False
                    await lanes.run(work, careful, cores.one_at_once())
                    pause = _PAUSE_PER_SECOND_OF_REPEATS * (time.monotonic() - began)

    def _note_void(self, test: str, error: str) -> None:
        results = self._work.results
        self._has_news.set()
        if error and test not in results.unconfirmed and function_of(test) not in self._catching:
            self._suspects.add(test)
            results.suspect(test, error)

    def _note_result(self, measured: Measured) -> None:
        result = measured.result
        if result.test in self._suspects:
            cleared = {result.test}
            # Many suites skip each case that does not fit, and one of those is nearly always waiting for its repeat.
            if result.status in ("pass", "skip"):
                self._catching.add(function := function_of(result.test))
                cleared = {test for test in self._suspects if function_of(test) == function}
            self._suspects -= cleared
            for test in cleared:
                self._work.results.unconfirmed.pop(test, None)
        self._deliver(measured)
