"""Chooses the pair of Triton and torch to recommend, for each GPU and for all of them together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from triton_matrix.analysis import install_commands, ratings
from triton_matrix.analysis.causes import TestFailure
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.ratings import Option, Standing
from triton_matrix.analysis.table_entries import TableEntry
from triton_matrix.config.versions import public
from triton_matrix_probe.contract.records import TORCH_COMPILE_PASSED


@dataclass(frozen=True)
class Pin:
    """One Triton version and one torch release, with the build of them for each GPU."""

    options: Sequence[Option]

    @property
    def standing(self) -> Standing:
        return max(option.standing for option in self.options)

    @property
    def passes(self) -> int:
        return sum(len(option.passes) for option in self.options)

    @property
    def gpus(self) -> list[str]:
        return [option.entry.gpu for option in self.options]

    def outdoes(self, other: "Pin") -> bool:
        """Whether it passes all that `other` does, on each of the same GPUs, and more."""
        pairs = zip(self.options, other.options, strict=True)
        return self.passes > other.passes and all(own.covers(theirs) for own, theirs in pairs)


@dataclass(frozen=True)
class GpuAdvice:
    gpu: str
    options: Sequence[Option]  # oldest first
    best: Option | None

    @property
    def shared(self) -> list[TestFailure]:
        """The failures of the tests that one cause fails on every version."""
        return [failure for option in self.options for failure in option.shared]

    @property
    def has_say(self) -> bool:
        """A GPU whose runs were all abandoned before any failure, or on which nothing can run, has none."""
        return self.best is not None or any(option.failures or option.shared for option in self.options)

    def having(self, standing: Standing) -> list[Option]:
        return [option for option in self.options if option.standing == standing]


@dataclass(frozen=True)
class Advice:
    gpus: Sequence[GpuAdvice]
    pin: Pin | None  # the best for the GPUs together, even if it fails on some

    @property
    def covered(self) -> list[GpuAdvice]:
        return [each for each in self.gpus if each.has_say]


def advise(findings: Findings, gpus: Sequence[str] = ()) -> Advice:
    """For `gpus`, or for all. A tier that speaks for no GPU has no say."""
    spoken_for = {cell.about.gpu for cell in findings.matrix.cells if cell.tier.speaks_for_gpu}
    chosen = [gpu for gpu in findings.matrix.gpus if gpu in spoken_for and (not gpus or gpu in gpus)]
    by_gpu = [_for_gpu(gpu, findings) for gpu in chosen]
    return Advice(by_gpu, _joint_pin([each for each in by_gpu if each.has_say]))


def _for_gpu(gpu: str, findings: Findings) -> GpuAdvice:
    options = ratings.rate([entry for entry in findings.table.values() if entry.gpu == gpu], findings.causes)
    best = _best([Pin([option]) for option in options])
    return GpuAdvice(gpu, options, best.options[0] if best else None)


def _joint_pin(gpus: Sequence[GpuAdvice]) -> Pin | None:
    """For all of `gpus`. Failing that, an abandoned run does not stand in the way of a pair that it did not fail."""
    for_all = _best(_pins(gpus))
    if for_all and for_all.standing.usable:
        return for_all
    finished = [each for each in gpus if all(option.run_in_full for option in each.options)]
    objections = [option for each in gpus for option in each.options if _rules_itself_out(option)]
    unopposed = [pin for pin in _pins(finished) if not any(_is_of(pin, option) for option in objections)]
    for_finished = _best(unopposed) if len(finished) < len(gpus) else None
    if for_finished and (for_finished.standing.usable or not for_all):
        return for_finished
    return for_all


def _rules_itself_out(option: Option) -> bool:
    return option.standing in (Standing.FAILS, Standing.CANNOT_RUN) or bool(option.entry.flaky)


def _is_of(pin: Pin, option: Option) -> bool:
    """Whether `option` is the pin's own pair, on a GPU that the pin is not for."""
    return option.entry.gpu not in pin.gpus and _release(option) == _release(pin.options[0])


def _release(option: Option) -> tuple[str, str]:
    return public(option.about.triton), public(option.about.torch)


def _pins(gpus: Sequence[GpuAdvice]) -> list[Pin]:
    """One for each release that passes something on every one of `gpus`, with its best build for each."""
    builds: defaultdict[tuple[str, str], defaultdict[str, list[Pin]]] = defaultdict(lambda: defaultdict(list))
    for option in (option for each in gpus for option in each.options if option.entry.verdicts):
        builds[_release(option)][option.entry.gpu].append(Pin([option]))
    return [
        Pin([(_best(alike) or alike[-1]).options[0] for alike in by_gpu.values()])
        for by_gpu in builds.values()
        if len(by_gpu) == len(gpus)
    ]


def _best(pins: Sequence[Pin]) -> Pin | None:
    """The one of most merit, unless another passes the same tests and more."""
    best = max((pin for pin in pins if all(map(_could_be_pinned, pin.options))), key=_merit, default=None)
    while best:
        better = [pin for pin in pins if pin.outdoes(best) and (pin.standing.usable or not best.standing.usable)]
        if not better:
            break
        best = max(better, key=_merit)
    return best


def _could_be_pinned(option: Option) -> bool:
    """A pair that is not usable may still be the least bad, if it was run in full and something passes."""
    return option.standing.usable or (option.run_in_full and bool(option.passes or option.entry.flaky))


def _merit(pin: Pin) -> tuple[object, ...]:
    """Larger is better: fewer failures, a full run, a release, stronger tiers, torch's own pin, then newer."""
    options = pin.options
    return (
        pin.standing.usable,
        0 if pin.standing.usable else pin.passes,
        -sum(len({failure.result.test for failure in option.failures}) for option in options),
        -sum(option.entry.cells[0].tier in option.entry.samples for option in options),
        all(install_commands.is_release(option.about) for option in options),
        sum(_mean_strength(option.entry) for option in options),
        -sum(option.about.torch_stand_in for option in options),
        -sum(option.about.off_pin for option in options),
        -sum(option.about.torch_compile not in ("", TORCH_COMPILE_PASSED) for option in options),
        max(option.entry.toolchain.order for option in options),
    )


def _mean_strength(entry: TableEntry) -> float:
    return sum(tier.strength * count for tier, count in entry.tests_by_tier.items()) / len(entry.verdicts)
