"""The tiers that the words after `--on` stand for."""

from collections.abc import Sequence

from triton_matrix.config.setting_values import AUTO
from triton_matrix_probe.contract import tiers
from triton_matrix_probe.contract.tiers import Tier

# What `auto` means for a GPU that this machine has, for one whose code another GPU here can run, and for the rest.
AUTO_IF_PRESENT = tiers.HARDWARE
AUTO_IF_RUNNABLE = tiers.OTHER_GPU
AUTO_IF_ABSENT = tiers.VIRTUAL


def named(words: Sequence[str]) -> list[Tier]:
    """Those that the user asked for by name."""
    return [tier for tier in tiers.TIERS if tier.name in words]


def for_target(words: Sequence[str], *, is_present: bool, is_runnable: bool = False) -> list[Tier]:
    """Those in which one GPU gets a cell.

    >>> [tier.name for tier in for_target(["auto", "interpreter"], is_present=False)]
    ['virtual']
    """
    automatic = AUTO_IF_PRESENT if is_present else AUTO_IF_RUNNABLE if is_runnable else AUTO_IF_ABSENT
    meant = [automatic.name if word == AUTO else word for word in words]
    return [tier for tier in named(meant) if tier.speaks_for_gpu]
