"""Runs a cell's tests: a first pass, and more over those whose result cannot be trusted yet."""

import itertools
from collections.abc import Callable, Iterable, Set
from dataclasses import replace
from functools import partial

from triton_matrix.running import lanes
from triton_matrix.running.cell_results import CellResults, Measured
from triton_matrix.running.lanes import RunnerSetup
from triton_matrix.running.supervisor import NOT_COLLECTED_AGAIN
from triton_matrix.running.void_tests import VoidTests
from triton_matrix.running.work import Work
from triton_matrix.selection import sampling

_BATCHES_PER_CORE = 4
_MOST_SECONDS_AHEAD = 60  # for a test's own code on a CPU, where a GPU may need far less
MAY_REST_ON_OTHERS = ("error", "mismatch")


async def on_cpu(results: CellResults, setup: RunnerSetup, cores: lanes.Cores) -> None:
    """A failure that another runner may have caused counts only once it has come again with none at work.

    So does one in a file that a resumed run takes up halfway, since the repeat runs the earlier tests too.
    """
    suspects: set[str] = set()
    lack_earlier_tests = set(sampling.after_a_gap(results.owed.keys(), results.order, results.files or {}))

    def hold_back_collisions(measured: Measured) -> None:
        result = measured.result
        is_doubtful = result.kind in MAY_REST_ON_OTHERS or result.message == NOT_COLLECTED_AGAIN
        if is_doubtful and measured.reusable and (setup.company.may_collide() or result.test in lack_earlier_tests):
            suspects.add(result.test)
            results.suspect(result.test, result.message)
        else:
            results.add(measured)

    first = Work(results=results, deliver=hold_back_collisions, make_batches=lambda: by_file(results.owed, results))
    await _until_nothing_is_void(first, setup, cores)
    if suspects := suspects & results.owed.keys():
        repeat = again(first, suspects, deliver=results.add, alone=True)
        # What has loaded once, and so has no result of its own, gets another try.
        listed = results.files or {}
        repeat.not_loaded = {path: each for path, each in first.not_loaded.items() if each.result.test in listed}
        await _until_nothing_is_void(repeat, setup, cores)


async def _until_nothing_is_void(work: Work, setup: RunnerSetup, cores: lanes.Cores) -> None:
    """At first no launch waits for its compile. What is void then runs again, after the earlier tests of its file.

    The second pass raises each error in its place. A third is only for results that followed a test which had to be
    tried with several guesses. That test has its result by then, so it runs just once.
    """
    work.is_final = False
    async with VoidTests(work, again).repeated_meanwhile(setup, cores):
        await lanes.run(work, setup, cores)
    careful = replace(setup, orders=replace(setup.orders, careful=True))
    for is_final in (False, True):
        if not work.void:
            return
        work = again(work, work.void, deliver=work.deliver, alone=work.alone)
        work.is_final = is_final
        await lanes.run(work, careful, cores)


def again(before: Work, tests: Set[str], deliver: Callable[[Measured], None], alone: bool) -> Work:
    return Work(
        results=before.results,
        deliver=deliver,
        make_batches=partial(_leading_up_to, tests, before.deadly, before.results),
        repeats_finished_tests=True,
        alone=alone,
        not_loaded=before.not_loaded,
        deadly=before.deadly,
    )


async def ahead(results: CellResults, setup: RunnerSetup, cores: lanes.Cores) -> None:
    """Only its compiles are wanted. So files are cut up among the cores, nothing is repeated, and no test is long."""

    def make_batches() -> list[list[str]]:
        return cut_up(results, size=max(1, len(results.owed) // (_BATCHES_PER_CORE * cores.count)))

    timeouts = replace(setup.timeouts, test=min(setup.timeouts.test, _MOST_SECONDS_AHEAD))
    work = Work(results=results, deliver=results.add, make_batches=make_batches)
    await lanes.run(work, replace(setup, timeouts=timeouts), cores)


def by_file(tests: Iterable[str], results: CellResults) -> list[list[str]]:
    """A file's tests stay together and in order, since they may rest on each other."""
    files = results.files or {}
    return [list(group) for _, group in itertools.groupby(tests, files.get)]


def cut_up(results: CellResults, size: int) -> list[list[str]]:
    files = by_file(results.owed, results)
    return [tests[start : start + size] for tests in files for start in range(0, len(tests), size)]


def _leading_up_to(wanted: Set[str], deadly: Set[str], results: CellResults) -> list[list[str]]:
    survivable = [test for test in results.order if test not in deadly]
    return by_file(sampling.leading_up_to(wanted, survivable, results.files or {}), results)
