"""Finds what got worse for a kernel, where the statuses of its tests do not show it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from triton_matrix.analysis.causes import TestFailure
from triton_matrix.results.kernel_configs import config_text
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract.records import Kernel, Result

Measure = Literal["fit", "shared_bytes", "spills", "seconds"]

# A measure has grown when it has by both this factor and this amount. Compile times are noisy, hence their margin.
GROWTH: dict[Measure, tuple[float, float]] = {"shared_bytes": (1.1, 1024), "spills": (2, 1), "seconds": (2, 1.0)}


@dataclass(frozen=True, slots=True)
class KernelRegression:
    measure: Measure
    cell: MergedCell  # the later one
    old: Kernel
    new: Kernel

    @property
    def figures(self) -> tuple[float, float]:
        name = "shared_bytes" if self.measure == "fit" else self.measure
        return getattr(self.old, name) or 0, getattr(self.new, name) or 0


def between(old: MergedCell, new: MergedCell) -> Iterator[KernelRegression]:
    for before, after in _counterparts(old, new):
        if after.outcome in ("dropped", "resources"):
            yield KernelRegression("fit", new, before, after)
        elif after.outcome == "ok":
            for measure, (factor, amount) in GROWTH.items():
                was, now = getattr(before, measure), getattr(after, measure)
                if was is not None and now is not None and now >= was + amount and now >= was * factor:
                    yield KernelRegression(measure, new, before, after)


def no_longer_compiles(failure: TestFailure, old: MergedCell, was: Result) -> bool:
    """Whether a kernel fails to compile or load under a config with which `was`, of the same test, got it through."""
    if not failure.before_running or failure.result.launches > was.launches:  # or it may just have got further
        return False
    earlier = old.kernels_of(was)
    fitted = {_identity(kernel) for kernel in earlier if kernel.outcome == "ok"}
    fitted -= {_identity(kernel) for kernel in earlier if kernel.outcome != "ok"}
    return any(_identity(kernel) in fitted for kernel in failure.kernels)


def _counterparts(old: MergedCell, new: MergedCell) -> Iterator[tuple[Kernel, Kernel]]:
    """Each later kernel with the one that fitted before under the same config.

    Versions specialise arguments differently. Where no signature agrees, the heaviest earlier one stands for all.
    """
    earlier: dict[tuple[str, str, str], dict[str, Kernel]] = {}
    for kernel in old.kernels():
        earlier.setdefault(_identity(kernel), {})[kernel.signature] = kernel
    # A kernel that failed its test for not fitting is a regression, and is listed as one.
    failed = {id(kernel) for result in new.failures if result.kind == "resources" for kernel in new.kernels_of(result)}
    later = {(_identity(kernel), kernel.signature): kernel for kernel in new.kernels() if id(kernel) not in failed}
    for (identity, signature), kernel in later.items():
        if alike := earlier.get(identity):
            before = alike.get(signature) or max(alike.values(), key=lambda each: each.shared_bytes or 0)
            if before.outcome == "ok":
                yield before, kernel


def _identity(kernel: Kernel) -> tuple[str, str, str]:
    return kernel.name, kernel.file, config_text(kernel.config)
