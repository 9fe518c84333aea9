"""What a runner asks of a spot check, and what a worker answers. Both travel as a compile and its outcome do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

# The `spot_check` of a kernel's record is one of these, or else the reason why it was not checked.
AGREES, WRONG = "agrees", "wrong"


@dataclass(frozen=True)
class SpotCheck:
    """With the job of a compile that has ended, all that a check needs."""

    binary_path: str  # in the compile cache, which keeps the PTX with it
    warps: int
    shared_bytes: int
    launch: list[Any]  # as `spot_checks/launches.py` describes one
    contents: str  # the folder that holds its known tensors


@dataclass(frozen=True)
class WrongElement:
    storage: int
    index: int
    expected: float
    tolerance: float


@dataclass(frozen=True)
class Checked:
    verdict: Literal["agrees", "unchecked", "miscompile", "device-fault"]
    message: str = ""  # what is wrong, or why it is unchecked
    # To make the same inputs again: the seed, and the type of each storage.
    seed: Sequence[int] = ()
    elements: Sequence[str] = ()
    wrong: Sequence[WrongElement] = ()  # the first few
