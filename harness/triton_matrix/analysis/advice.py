"""Decides, for each GPU, which pairs of Triton and torch to use and which to avoid."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from triton_matrix.analysis import install_commands
from triton_matrix.analysis.causes import Failure
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.table_entries import Square
from triton_matrix.analysis.wording import counted
from triton_matrix.results.merging import MergedCell
from triton_matrix.results.toolchains import public
from triton_matrix_probe.contract.records import Cell

# A pair that decides a smaller share of the tests than this, beside the best on its GPU, has not been shown to work.
LEAST_COVERAGE = 0.9

Blame = Literal["triton", "torch", "either"]


class Standing(IntEnum):
    CLEAN = 0
    SHARED_FAILURES = 1  # only those that every version has
    FAILS = 2
    UNPROVEN = 3


@dataclass(frozen=True, eq=False)
class Option:
    """One pair on one GPU."""

    square: Square
    failures: Sequence[Failure]  # those that tell it from other pairs
    shared_failures: bool
    doubt: str  # why its passes prove too little, or ""
    unchecked: bool  # it only compiles a test that another pair fails on hardware

    @property
    def about(self) -> Cell:
        return self.square.cells[-1].about

    @property
    def standing(self) -> Standing:
        if self.failures:
            return Standing.FAILS
        if self.doubt:
            return Standing.UNPROVEN
        return Standing.SHARED_FAILURES if self.shared_failures else Standing.CLEAN

    @property
    def passes(self) -> int:
        return len(self.square.verdicts - self.square.failed - {failure.result.test for failure in self.failures})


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
    shared: Sequence[Failure]  # of tests that one cause fails on every version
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
    """For `gpus`, or for all. The interpreter says nothing of any GPU, so it has no say."""
    chosen = [gpu for gpu in findings.matrix.gpus if gpu != "cpu" and (not gpus or gpu in gpus)]
    by_gpu = [_for_gpu(gpu, findings) for gpu in chosen]
    return Advice(by_gpu, _best_pin([each.options for each in _with_verdicts(by_gpu)]))


def blame(failures: Iterable[Failure], options: Sequence[Option]) -> Blame:
    """Whose fault the failures of one cause are, going by the other pairs on their GPU."""
    found: Blame = "either"
    for failure in failures:
        if failure.before_running:
            return "triton"
        failing = failure.cell.toolchain
        for option in options:
            other = option.square.toolchain
            if _passes(option.square, failure, on_hardware=failure.cell.about.evidence == "hardware"):
                if other.torch == failing.torch and other != failing:
                    return "triton"
                if (other.triton, other.build) == (failing.triton, failing.build) and other != failing:
                    found = "torch"
    return found


def _with_verdicts(gpus: Sequence[GpuAdvice]) -> list[GpuAdvice]:
    return [each for each in gpus if any(option.square.verdicts for option in each.options)]


def _for_gpu(gpu: str, findings: Findings) -> GpuAdvice:
    squares = [square for square in findings.squares.values() if square.gpu == gpu]
    failures = [
        failure
        for square in squares
        for cell in square.cells
        for result in cell.failures
        for failure in findings.causes.failures(cell, result.test)
    ]
    shared_tests = set(_failing_everywhere(failures, squares))
    telling = [failure for failure in failures if failure.result.test not in shared_tests]
    examples = {failure.result.test: failure for failure in failures}
    on_hardware = {
        each.result.test: each for each in telling if each.cell.about.evidence == "hardware" and not each.before_running
    }
    most_passes = max(len(square.verdicts - square.failed) for square in squares)
    options = [
        Option(
            square,
            [failure for failure in telling if _counts_against(failure, square)],
            bool(shared_tests),
            _doubt(square, examples.values(), most_passes),
            any(not _passes(square, failure, on_hardware=True) for failure in on_hardware.values()),
        )
        for square in squares
    ]
    best = _best_pin([options])
    shared = [failure for failure in failures if failure.result.test in shared_tests]
    return GpuAdvice(gpu, options, shared, best.options[0] if best else None)


def _failing_everywhere(failures: Sequence[Failure], squares: Sequence[Square]) -> Iterator[str]:
    """The tests that one cause fails on two or more versions, and on every pair that could have shown it."""
    sightings = defaultdict(list)
    for failure in failures:
        sightings[failure.result.test, failure.cause].append(failure)
    for (test, _), seen in sightings.items():
        toolchains = {failure.cell.toolchain for failure in seen}
        if len({toolchain.triton for toolchain in toolchains}) > 1:
            hidden = all(failure.cell.about.evidence == "hardware" and not failure.before_running for failure in seen)
            others = (square for square in squares if square.toolchain not in toolchains)
            if not any(test in square.failed or _passes(square, seen[0], on_hardware=hidden) for square in others):
                yield test


def _counts_against(failure: Failure, square: Square) -> bool:
    """A failure counts against its Triton with any torch, until that pair passes the test on as strong evidence."""
    failing, own = failure.cell.toolchain, square.toolchain
    if failing == own:
        return True
    if public(failing.triton) != public(own.triton) or not square.verdicts or failure.result.test in square.failed:
        return False
    one, other = failure.cell.about, square.cells[-1].about
    another_build = (one.triton_distribution, one.triton_source) != (other.triton_distribution, other.triton_source)
    could_differ = another_build or (failing.torch != own.torch and not failure.before_running)
    return not (could_differ and _passes(square, failure, on_hardware=one.evidence == "hardware"))


def _passes(square: Square, failure: Failure, *, on_hardware: bool = False) -> bool:
    """Whether `square` gets past the point at which `failure` happened."""
    cells = [cell for cell in square.cells if not on_hardware or cell.about.evidence == "hardware"]
    return failure.result.test not in square.failed and any(_gets_past(cell, failure) for cell in cells)


def _gets_past(cell: MergedCell, failure: Failure) -> bool:
    test = failure.result.test
    if result := cell.results.get(test):
        return result.status == "pass" and (result.counts or not (failure.result.launches or failure.kernels))
    return bool(cell.verdicts) and test in cell.nodes  # a file that was imported here


def _doubt(square: Square, failing_elsewhere: Iterable[Failure], most_passes: int) -> str:
    passes = len(square.verdicts - square.failed)
    if square.cells[0].statuses["not-run"]:  # the widest tier; hardware often runs only some of the tests
        return "not run in full" if square.verdicts else "not run"
    if not passes:
        return "unsupported" if square.state == "unsupported" else "no test passed"
    if square.inconclusive > len(square.verdicts):
        return "most tests were inconclusive"
    undecided = sum(each.result.test not in square.failed and not _passes(square, each) for each in failing_elsewhere)
    if undecided:
        return f"no verdict on {counted(undecided, 'test')} that another version fails"
    if len(square.verdicts) < LEAST_COVERAGE * most_passes:
        return f"a verdict on only {len(square.verdicts):,} of {most_passes:,} tests"
    return ""


def _best_pin(options_by_gpu: Sequence[Sequence[Option]]) -> Pin | None:
    """Among the releases that were tried on every one of the GPUs."""
    releases: defaultdict[tuple[str, str], dict[str, Option]] = defaultdict(dict)
    for options in options_by_gpu:
        for option in sorted(filter(_could_be_pinned, options), key=lambda option: _merit(Pin([option]))):
            releases[public(option.about.triton), public(option.about.torch)][option.square.gpu] = option
    pins = [Pin(list(builds.values())) for builds in releases.values() if len(builds) == len(options_by_gpu)]
    return max(pins, key=_merit, default=None)


def _could_be_pinned(option: Option) -> bool:
    """A pair that fails may still be the least bad, if it was run in full and something passes."""
    if option.standing == Standing.FAILS:
        return option.passes > 0 and not option.square.cells[0].statuses["not-run"]
    return option.standing != Standing.UNPROVEN


def _merit(pin: Pin) -> tuple[object, ...]:
    """Larger is better: fewer failures, a release before a nightly, stronger evidence, torch's own pin, then newer."""
    options = pin.options
    return (
        -pin.standing,
        sum(option.passes for option in options) if pin.standing == Standing.FAILS else 0,
        all(install_commands.is_release(option.about) for option in options),
        sum(option.square.on_hardware / len(option.square.verdicts) for option in options),
        -sum(option.about.torch_stand_in for option in options),
        -sum(option.about.off_pin for option in options),
        max(option.square.toolchain.order for option in options),
    )
