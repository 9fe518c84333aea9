"""How much a sampled run saw, and what a pass that left something out can be trusted to show."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from triton_matrix.analysis.causes import TestFailure
from triton_matrix.results.kernel_configs import config_text
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract.records import WHOLE_SUITE, Kernel, Result
from triton_matrix_probe.contract.spot_checks import AGREES

_Specialisation = tuple[str, str, str, str]


@dataclass(frozen=True)
class SampleSize:
    tests: int
    all_tests: int
    # Of the tests that were run. Nothing is known of the configs of the others.
    configs: int
    all_configs: int


def of(cell: MergedCell) -> SampleSize | None:
    """None unless something was left out."""
    if not cell.sampled:
        return None
    tests = [result for result in cell.results.values() if result.test != WHOLE_SUITE]
    sampled = _kernels_by_test(cell, {result.test for result in tests if result.sampled})
    whole = _kernels_by_test(cell, {result.test for result in tests if not result.sampled})
    in_full = {_specialisation(kernel) for kernels in whole for kernel in kernels}
    left_out: dict[_Specialisation, int] = {}
    for kernels in sampled:
        # A test that ran in full, and met this one's whole sample of a kernel, has made the same launch.
        not_in_full = {kernel.name for kernel in kernels if _specialisation(kernel) not in in_full}
        for kernel in kernels:
            if kernel.left_out and kernel.name in not_in_full:
                # Of the tests that make one launch, the one that left out least has tried all that the others did.
                launch = _specialisation(kernel)
                left_out[launch] = min(kernel.left_out, left_out.get(launch, kernel.left_out))
    configs = len(in_full | {_specialisation(kernel) for kernels in sampled for kernel in kernels})
    run = sum(result.status != "not-run" for result in tests)
    return SampleSize(run, len(tests), configs, configs + sum(left_out.values()))


def total(cells: Iterable[MergedCell]) -> SampleSize | None:
    """Over those of `cells` that are sampled."""
    each = [sample for sample in map(of, cells) if sample]
    if not each:
        return None
    return SampleSize(
        sum(sample.tests for sample in each),
        sum(sample.all_tests for sample in each),
        sum(sample.configs for sample in each),
        sum(sample.all_configs for sample in each),
    )


def could_have_met(failure: TestFailure, cell: MergedCell, passed: Result) -> bool:
    """Whether `passed` went through what brought `failure` about, in another run of the same test."""
    if failure.by_spot_check and not cell.tier.computes_values:
        return _was_spot_checked(failure.kernels, cell.kernels_of(passed), passed.sampled)
    if not passed.sampled:
        return True
    if failure.before_running and failure.kernels:
        tried = {(kernel.name, config_text(kernel.config)) for kernel in cell.kernels_of(passed)}
        return any((kernel.name, config_text(kernel.config)) in tried for kernel in failure.kernels)
    return failure.result.sampled  # so it showed itself in a sample too


def _was_spot_checked(wrong: Sequence[Kernel], launched: Sequence[Kernel], sampled: bool) -> bool:
    """Going by the configs that were wrong, or by the kernel's others if a whole run does without those."""
    configs = {(kernel.name, config_text(kernel.config)) for kernel in wrong}
    names = {kernel.name for kernel in wrong}
    alike = [kernel for kernel in launched if kernel.outcome == "ok" and kernel.name in names]
    same = [kernel for kernel in alike if (kernel.name, config_text(kernel.config)) in configs]
    if not alike:
        return not sampled
    return any(kernel.spot_check == AGREES for kernel in (same if same or sampled else alike))


def _kernels_by_test(cell: MergedCell, tests: set[str]) -> list[list[Kernel]]:
    return [alike.kernels for alike in cell.launches.groups if not tests.isdisjoint(alike.tests)]


def _specialisation(kernel: Kernel) -> _Specialisation:
    return kernel.name, kernel.file, kernel.signature, config_text(kernel.config)
