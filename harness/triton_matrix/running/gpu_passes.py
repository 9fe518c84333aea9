"""Runs a cell's tests on real GPUs, where every failure is repeated."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from triton_matrix.running import lanes, passes
from triton_matrix.running.cell_results import CellResults, Measured
from triton_matrix.running.lanes import RunnerSetup
from triton_matrix.running.work import Work
from triton_matrix.selection import sampling
from triton_matrix_probe.contract.records import Result

_TESTS_PER_GPU_BATCH = 8
# Each costs the GPU a start-up. Any more failures than this are repeated together.
_MOST_REPEATED_ALONE = 16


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
        if result.kind not in passes.MAY_REST_ON_OTHERS or result.test not in lack_earlier_tests:
            results.add(Measured(result))

    async def repeat(tests: Collection[str], work: Work) -> None:
        work.alone = setup.company.may_collide()
        files = sorted({(results.files or {})[test] for test in tests})
        choices = [choice for test in tests for choice in suspects[test].choices]
        await lanes.run(work, replace(setup, orders=replace(setup.orders, only_files=files, choices=choices)), gpus)

    gpus.count = 1  # each group of repeats gets one process
    for tests in _groups_to_repeat(suspects, results):
        batches = partial(passes.by_file, tests, results)
        await repeat(tests, Work(results=results, deliver=confirm, make_batches=batches, not_loaded=first.not_loaded))
    if doubtful := suspects.keys() & results.owed.keys():
        await repeat(doubtful, passes.again(first, doubtful, deliver=results.add, alone=False))


async def once_on_a_gpu(results: CellResults, setup: RunnerSetup, gpus: lanes.Gpus) -> None:
    gpus.count = 1
    work = Work(results=results, deliver=results.add, make_batches=lambda: passes.by_file(results.owed, results))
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


def _for_gpus(results: CellResults, gpu_count: int) -> list[list[str]]:
    """With several GPUs a file is cut up, or one long file would leave the others idle."""
    return passes.by_file(results.owed, results) if gpu_count == 1 else passes.cut_up(results, _TESTS_PER_GPU_BATCH)
