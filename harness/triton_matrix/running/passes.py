"""Runs a cell's tests: a first pass, and more over those whose result cannot be trusted yet."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from dataclasses import replace
from functools import partial

from triton_matrix.running import lanes
from triton_matrix.running.cell_results import CellResults, Measured
from triton_matrix.running.lanes import RunnerSetup
from triton_matrix.running.supervisor import NOT_COLLECTED_AGAIN
from triton_matrix.running.work import Work
from triton_matrix.selection import sampling
from triton_matrix_probe.contract.records import Result

_TESTS_PER_GPU_BATCH = 8
_BATCHES_PER_CORE = 4
_MOST_SECONDS_AHEAD = 60  # for a test's own code on a CPU, where a GPU may need far less
# Each costs the GPU a start-up. Any more failures than this are repeated together.
_MOST_REPEATED_ALONE = 16
_MAY_REST_ON_OTHERS = ("error", "mismatch")


async def on_cpu(results: CellResults, setup: RunnerSetup, cores: lanes.Cores) -> None:
    """A failure that another runner may have caused counts only once it has come again with none at work.

    So does one in a file that a resumed run takes up halfway, since the repeat runs the earlier tests too.
    """
    suspects: set[str] = set()
    lack_earlier_tests = set(sampling.after_a_gap(results.owed.keys(), results.order, results.files or {}))

    def hold_back_collisions(measured: Measured) -> None:
        result = measured.result
        is_doubtful = result.kind in _MAY_REST_ON_OTHERS or result.message == NOT_COLLECTED_AGAIN
        if is_doubtful and measured.reusable and (setup.company.may_collide() or result.test in lack_earlier_tests):
            suspects.add(result.test)
            results.suspect(result.test, result.message)
        else:
            results.add(measured)

    first = Work(results=results, deliver=hold_back_collisions, make_batches=lambda: _by_file(results.owed, results))
    await _until_nothing_is_void(first, setup, cores)
    if suspects := suspects & results.owed.keys():
        repeat = _again(first, suspects, deliver=results.add, alone=True)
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
    await lanes.run(work, setup, cores)
    careful = replace(setup, orders=replace(setup.orders, careful=True))
    for is_final in (False, True):
        if not work.void:
            return
        work = _again(work, work.void, deliver=work.deliver, alone=work.alone)
        work.is_final = is_final
        await lanes.run(work, careful, cores)


def _again(before: Work, tests: Set[str], deliver: Callable[[Measured], None], alone: bool) -> Work:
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
        return _cut_up(results, size=max(1, len(results.owed) // (_BATCHES_PER_CORE * cores.count)))

    timeouts = replace(setup.timeouts, test=min(setup.timeouts.test, _MOST_SECONDS_AHEAD))
    work = Work(results=results, deliver=results.add, make_batches=make_batches)
    await lanes.run(work, replace(setup, timeouts=timeouts), cores)


async def on_gpus(results: CellResults, setup: RunnerSetup, gpus: lanes.Gpus) -> None:
    """A failure counts only once a fresh process has repeated it, with the same autotune configs.

    If it first came in a file that was taken up halfway, it must then also come after the earlier tests.
    """
    suspects: dict[str, Result] = {}
    resumed = set(results.order) - results.owed.keys()

    def hold_back_failures(measured: Measured) -> None:
        if measured.result.status == "fail":
            suspects[measured.result.test] = measured.result
            results.suspect(measured.result.test, measured.result.message)
        else:
            results.add(measured)

    first = Work(results=results, deliver=hold_back_failures, make_batches=partial(_for_gpus, results, gpus.count))
    await lanes.run(first, setup, gpus)

    known = (*results.reusable.results.values(), *suspects.values())
    first.deadly |= {result.test for result in known if _ended_its_process(result, results)}
    unbroken = set(results.order) - resumed - first.deadly
    lack_earlier_tests = set(sampling.after_a_gap(unbroken, results.order, results.files or {}))

    def confirm(measured: Measured) -> None:
        result = _after_repeat(suspects[measured.result.test], measured.result)
        if result.kind not in _MAY_REST_ON_OTHERS or result.test not in lack_earlier_tests:
            results.add(Measured(result))

    async def repeat(tests: Collection[str], work: Work) -> None:
        work.alone = setup.company.may_collide()
        files = sorted({(results.files or {})[test] for test in tests})
        choices = [choice for test in tests for choice in suspects[test].choices]
        await lanes.run(work, replace(setup, orders=replace(setup.orders, only_files=files, choices=choices)), gpus)

    gpus.count = 1  # each group of repeats gets one process
    for tests in _groups_to_repeat(suspects, results):
        batches = partial(_by_file, tests, results)
        await repeat(tests, Work(results=results, deliver=confirm, make_batches=batches, not_loaded=first.not_loaded))
    if doubtful := suspects.keys() & results.owed.keys():
        await repeat(doubtful, _again(first, doubtful, deliver=results.add, alone=False))


async def once_on_a_gpu(results: CellResults, setup: RunnerSetup, gpus: lanes.Gpus) -> None:
    gpus.count = 1
    work = Work(results=results, deliver=results.add, make_batches=lambda: _by_file(results.owed, results))
    await lanes.run(work, setup, gpus)


def _after_repeat(failure: Result, repeat: Result) -> Result:
    if repeat.status == "pass":
        log = f"It first failed with: {failure.message}\n{failure.log}"
        return replace(repeat, flaky=True, log=log, warnings=failure.warnings or repeat.warnings)
    return repeat if repeat.status in ("fail", "not-run") else failure


def _ended_its_process(result: Result, results: CellResults) -> bool:
    return result.kind in ("crash", "timeout", "device-fault") and not results.refused_a_kernel(result)


def _groups_to_repeat(suspects: Mapping[str, Result], results: CellResults) -> list[list[str]]:
    """A kernel that did not compile or load never ran, so it cannot have disturbed another test's repeat."""
    ran = [test for test, result in suspects.items() if not results.refused_a_kernel(result)]
    alone = ran[:_MOST_REPEATED_ALONE]
    groups = [[test] for test in alone]
    if together := [test for test in suspects if test not in alone]:
        groups.append(together)
    return groups


def _by_file(tests: Iterable[str], results: CellResults) -> list[list[str]]:
    """A file's tests stay together and in order, since they may rest on each other."""
    files = results.files or {}
    return [list(group) for _, group in itertools.groupby(tests, files.get)]


def _for_gpus(results: CellResults, gpu_count: int) -> list[list[str]]:
    """With several GPUs a file is cut up, or one long file would leave the others idle."""
    return _by_file(results.owed, results) if gpu_count == 1 else _cut_up(results, _TESTS_PER_GPU_BATCH)


def _cut_up(results: CellResults, size: int) -> list[list[str]]:
    files = _by_file(results.owed, results)
    return [tests[start : start + size] for tests in files for start in range(0, len(tests), size)]


def _leading_up_to(wanted: Set[str], deadly: Set[str], results: CellResults) -> list[list[str]]:
    survivable = [test for test in results.order if test not in deadly]
    return _by_file(sampling.leading_up_to(wanted, survivable, results.files or {}), results)
