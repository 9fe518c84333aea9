"""Decides, for each GPU, which pairs of Triton and torch to use and which to avoid."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from triton_matrix.analysis import install_commands
from triton_matrix.analysis.causes import TestFailure
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.table_entries import TableEntry
from triton_matrix.config.versions import public
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract.records import Cell
from triton_matrix_probe.contract.tiers import Tier

# A pair that decides a smaller share of the tests than this, beside the best on its GPU, has not been shown to work.
LEAST_COVERAGE = 0.9

Blame = Literal["triton", "torch", "either"]


class Standing(IntEnum):
    CLEAN = 0
    SHARED_FAILURES = 1  # only those that every version has
    FAILS = 2
    UNPROVEN = 3


@dataclass(frozen=True)
class Doubt:
    """Why a pair's passes prove too little."""

    reason: Literal[
        "not run", "partly run", "unsupported", "no pass", "inconclusive", "misses failing tests", "few verdicts"
    ]
    tests: int = 0  # those that it misses, or on which it has a verdict
    out_of: int = 0  # the passes of the best pair


@dataclass(frozen=True, eq=False)
class Option:
    """One pair on one GPU."""

    entry: TableEntry
    failures: Sequence[TestFailure]  # those that tell it from other pairs
    shared_failures: bool
    doubt: Doubt | None
    unchecked_in: Sequence[Tier]  # the tiers in which another pair fails a test that this one did not execute there

    @property
    def about(self) -> Cell:
        return self.entry.cells[-1].about

    @property
    def standing(self) -> Standing:
        if self.failures:
            return Standing.FAILS
        if self.doubt:
            return Standing.UNPROVEN
        return Standing.SHARED_FAILURES if self.shared_failures else Standing.CLEAN

    @property
    def passes(self) -> int:
        return len(self.entry.verdicts - self.entry.failed - {failure.result.test for failure in self.failures})


@dataclass(frozen=True)
class Pin:
    """One Triton version and one torch release, with the build of them for each GPU."""

    options: Sequence[Option]

    @property
    def standing(self) -> Standing:
        return max(option.standing for option in self.options)


@dataclass(frozen=True)
class GpuAdvice:
    gpu: str
    options: Sequence[Option]  # oldest first
    shared: Sequence[TestFailure]  # of tests that one cause fails on every version
    best: Option | None

    def having(self, standing: Standing) -> list[Option]:
        return [option for option in self.options if option.standing == standing]


@dataclass(frozen=True)
class Advice:
    gpus: Sequence[GpuAdvice]
    pin: Pin | None  # the best for all GPUs that have a verdict, even if it fails on some

    @property
    def covered(self) -> list[GpuAdvice]:
        return _with_verdicts(self.gpus)


def advise(findings: Findings, gpus: Sequence[str] = ()) -> Advice:
    """For `gpus`, or for all. A tier that speaks for no GPU has no say."""
    spoken_for = {cell.about.gpu for cell in findings.matrix.cells if cell.tier.speaks_for_gpu}
    chosen = [gpu for gpu in findings.matrix.gpus if gpu in spoken_for and (not gpus or gpu in gpus)]
    by_gpu = [_for_gpu(gpu, findings) for gpu in chosen]
    return Advice(by_gpu, _best_pin([each.options for each in _with_verdicts(by_gpu)]))


def blame(failures: Iterable[TestFailure], options: Sequence[Option]) -> Blame:
    """Whose fault the failures of one cause are, going by the other pairs on their GPU."""
    found: Blame = "either"
    for failure in failures:
        if failure.before_running:
            return "triton"
        failing = failure.cell.toolchain
        for option in options:
            other = option.entry.toolchain
            if other != failing and _passes(option.entry, failure, at_least=failure.cell.tier):
                if other.torch == failing.torch:
                    return "triton"
                if (other.triton, other.build) == (failing.triton, failing.build):
                    found = "torch"
    return found


def _with_verdicts(gpus: Sequence[GpuAdvice]) -> list[GpuAdvice]:
    return [each for each in gpus if any(option.entry.verdicts for option in each.options)]


def _for_gpu(gpu: str, findings: Findings) -> GpuAdvice:
    entries = [entry for entry in findings.table.values() if entry.gpu == gpu]
    failures = [
        failure
        for entry in entries
        for cell in entry.cells
        for result in cell.failures
        for failure in findings.causes.failures(cell, result.test)
    ]
    shared_tests = set(_failing_everywhere(failures, entries))
    telling = [failure for failure in failures if failure.result.test not in shared_tests]
    examples = {failure.result.test: failure for failure in failures}
    in_execution = {(each.result.test, each.cell.tier): each for each in telling if _needs_execution(each)}
    most_passes = max(len(entry.verdicts - entry.failed) for entry in entries)
    options = [
        Option(
            entry,
            [failure for failure in telling if _counts_against(failure, entry)],
            bool(shared_tests),
            _doubt(entry, examples.values(), most_passes),
            _unchecked_in(entry, in_execution.values()),
        )
        for entry in entries
    ]
    best = _best_pin([options])
    shared = [failure for failure in failures if failure.result.test in shared_tests]
    return GpuAdvice(gpu, options, shared, best.options[0] if best else None)


def _needs_execution(failure: TestFailure) -> bool:
    """Whether it came after compiling, so that a weaker tier may pass without having met it."""
    return failure.cell.tier.computes_values and not failure.before_running


def _unchecked_in(entry: TableEntry, failures: Iterable[TestFailure]) -> list[Tier]:
    tiers = {failure.cell.tier for failure in failures if not _passes(entry, failure, at_least=failure.cell.tier)}
    return sorted(tiers, key=lambda tier: tier.strength)


def _failing_everywhere(failures: Sequence[TestFailure], entries: Sequence[TableEntry]) -> Iterator[str]:
    """The tests that one cause fails on two or more versions, and on every pair that could have shown it."""
    sightings = defaultdict(list)
    for failure in failures:
        sightings[failure.result.test, failure.cause].append(failure)
    for (test, _), seen in sightings.items():
        toolchains = {failure.cell.toolchain for failure in seen}
        if len({toolchain.triton for toolchain in toolchains}) < 2:
            continue
        needed = None
        if all(map(_needs_execution, seen)):
            needed = min((failure.cell.tier for failure in seen), key=lambda tier: tier.strength)
        others = (entry for entry in entries if entry.toolchain not in toolchains)
        if not any(test in entry.failed or _passes(entry, seen[0], at_least=needed) for entry in others):
            yield test


def _counts_against(failure: TestFailure, entry: TableEntry) -> bool:
    """A failure counts against its own pair, and against that Triton with another torch until that pair is cleared."""
    if failure.cell.toolchain == entry.toolchain:
        return True
    same_triton = public(failure.cell.toolchain.triton) == public(entry.toolchain.triton)
    fails_by_itself = failure.result.test in entry.failed
    if not same_triton or not entry.verdicts or fails_by_itself:
        return False
    cleared = _could_differ(failure, entry) and _passes(entry, failure, at_least=failure.cell.tier)
    return not cleared


def _could_differ(failure: TestFailure, entry: TableEntry) -> bool:
    """Another build of Triton can cure any failure, and another torch only one that came after compiling."""
    one, other = failure.cell.about, entry.cells[-1].about
    another_build = (one.triton_distribution, one.triton_source) != (other.triton_distribution, other.triton_source)
    return another_build or (one.torch != other.torch and not failure.before_running)


def _passes(entry: TableEntry, failure: TestFailure, *, at_least: Tier | None = None) -> bool:
    """Whether `entry` gets past the point at which `failure` happened, in a tier as strong as `at_least`."""
    cells = [cell for cell in entry.cells if at_least is None or cell.tier.strength >= at_least.strength]
    return failure.result.test not in entry.failed and any(_gets_past(cell, failure) for cell in cells)


def _gets_past(cell: MergedCell, failure: TestFailure) -> bool:
    test = failure.result.test
    if result := cell.results.get(test):
        failed_in_a_kernel = failure.result.launches or failure.kernels
        return result.status == "pass" and (result.counts or not failed_in_a_kernel)
    return bool(cell.verdicts) and test in cell.nodes  # a file that was imported here


def _run_in_full(entry: TableEntry) -> bool:
    """Going by its weakest tier, since a real GPU often runs only some of the tests."""
    return not entry.cells[0].unfinished


def _doubt(entry: TableEntry, failing_elsewhere: Iterable[TestFailure], most_passes: int) -> Doubt | None:
    if not _run_in_full(entry):
        return Doubt("partly run" if entry.verdicts else "not run")
    if not entry.verdicts - entry.failed:
        return Doubt("unsupported" if entry.state == "unsupported" else "no pass")
    if entry.inconclusive > len(entry.verdicts):
        return Doubt("inconclusive")
    missed = [each for each in failing_elsewhere if each.result.test not in entry.failed and not _passes(entry, each)]
    if missed:
        return Doubt("misses failing tests", len(missed))
    if len(entry.verdicts) < LEAST_COVERAGE * most_passes:
        return Doubt("few verdicts", len(entry.verdicts), most_passes)
    return None


def _best_pin(options_by_gpu: Sequence[Sequence[Option]]) -> Pin | None:
    """Among the releases that were tried on every one of the GPUs."""
    releases: defaultdict[tuple[str, str], dict[str, Option]] = defaultdict(dict)
    for options in options_by_gpu:
        for option in sorted(filter(_could_be_pinned, options), key=lambda option: _merit(Pin([option]))):
            releases[public(option.about.triton), public(option.about.torch)][option.entry.gpu] = option
    pins = [Pin(list(builds.values())) for builds in releases.values() if len(builds) == len(options_by_gpu)]
    return max(pins, key=_merit, default=None)


def _could_be_pinned(option: Option) -> bool:
    """A pair that fails may still be the least bad, if it was run in full and something passes."""
    if option.standing == Standing.FAILS:
        return option.passes > 0 and _run_in_full(option.entry)
    return option.standing != Standing.UNPROVEN


def _merit(pin: Pin) -> tuple[object, ...]:
    """Larger is better: fewer failures, a release before a nightly, stronger tiers, torch's own pin, then newer."""
    options = pin.options
    return (
        -pin.standing,
        sum(option.passes for option in options) if pin.standing == Standing.FAILS else 0,
        all(install_commands.is_release(option.about) for option in options),
        sum(_mean_strength(option.entry) for option in options),
        -sum(option.about.torch_stand_in for option in options),
        -sum(option.about.off_pin for option in options),
        max(option.entry.toolchain.order for option in options),
    )


def _mean_strength(entry: TableEntry) -> float:
    return sum(tier.strength * count for tier, count in entry.tests_by_tier.items()) / len(entry.verdicts)
