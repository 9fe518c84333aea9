"""One attempt at a test, and all that is noted while it runs.

A suite calls Triton and torch, and those call us back, so nothing can be passed in. They find the attempt through
`current()`. A verdict rests on that object alone, and the next attempt gets a new one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from triton_matrix_probe.attempt.guess_log import GuessLog
from triton_matrix_probe.attempt.trace import Trace, Use
from triton_matrix_probe.contract.records import Result
from triton_matrix_probe.contract.tiers import Tier


@dataclass
class Attempt:
    tier: Tier
    root: str  # the project's directory, from which files are named
    trace: Trace = field(default_factory=Trace)
    guess_log: GuessLog = field(default_factory=GuessLog)
    in_child: bool = False  # this is a process that a test has started


@dataclass(frozen=True)
class Observation:
    """What pytest made of an attempt."""

    result: Result
    error: BaseException | None
    expected_to_fail: bool


@dataclass(frozen=True)
class FinishedAttempt:
    """It may wait long for its compiles, so it lets go of the exception, whose frames hold the test's tensors."""

    result: Result
    trace: Trace
    device_lost: bool = False  # the GPU is of no more use to this process
    wrong_configs: Sequence[Use] = ()  # those that its failure was traced to
    reproducer: str = ""  # a script that shows the failure of such a config on a GPU


_current: Attempt


def current() -> Attempt:
    return _current


def begin(attempt: Attempt) -> Attempt:
    """Imports, and whatever runs between two tests, get an attempt too."""
    global _current
    _current = attempt
    return attempt


def begin_afresh() -> Attempt:
    return begin(Attempt(_current.tier, _current.root))
