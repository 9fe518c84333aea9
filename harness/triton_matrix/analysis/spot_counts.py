"""Counts the configs that spot checks compared with their source, and the reasons for the rest."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from triton_matrix.results.kernel_configs import config_text
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract.records import Kernel
from triton_matrix_probe.contract.spot_checks import AGREES, WRONG

_NOT_OFFERED = "it was not launched, or only by a child process"


@dataclass(frozen=True)
class SpotCounts:
    checked: int  # whether right or wrong
    unchecked: Counter[str]  # by reason

    @property
    def configs(self) -> int:
        return self.checked + self.unchecked.total()


def of(cells: Iterable[MergedCell]) -> SpotCounts | None:
    """Of the configs that fit, in the cells that had spot checks. A config counts once in each cell."""
    remarks: Counter[str] = Counter()
    for cell in cells:
        by_config: dict[tuple[str, ...], list[str]] = {}
        for kernel in cell.kernels() if any(kernel.spot_check for kernel in cell.kernels()) else ():
            if kernel.outcome == "ok" or kernel.spot_check:
                by_config.setdefault(_identity(kernel), []).append(kernel.spot_check)
        remarks.update(map(_most_telling, by_config.values()))
    return SpotCounts(remarks.pop(AGREES, 0), remarks) if remarks else None


def _identity(kernel: Kernel) -> tuple[str, ...]:
    return kernel.file, kernel.name, kernel.signature, config_text(kernel.config)


def _most_telling(remarks: list[str]) -> str:
    return AGREES if AGREES in remarks or WRONG in remarks else max(remarks) or _NOT_OFFERED
