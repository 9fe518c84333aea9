"""What an attempt was told about values that no kernel computed. The `unknowns` package writes and reads it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

# The instruction that asks, and the type of answer that it wants.
Site = tuple[CodeType, int, type]


@dataclass(frozen=True)
class Comparison:
    """Of two numbers in the suite's code. A lookup is one for each key."""

    place: Any
    holds: Callable[[float, float], bool]


@dataclass(eq=False)
class Guess:
    """The answers that one site got in one attempt. It outlives the attempt if a value that it tainted does."""

    site: Site
    location: str
    reading: str = ""  # what was read, if the answer is no guess but would differ on a real GPU
    answer: Any = None
    options: Sequence[Any] = ()  # what could be answered
    rounds: int = 0
    plain: bool = False  # a number that has lost its class, so that no comparison with it is heard of
    steers: bool = False  # it decides more than whether a check passes
    helpers: Sequence[CodeType] = ()  # the suite's functions that were taken to do nothing but check
    optional: bool = False  # it decides an `if` that has no other side and assigns nothing
    # What became of it.
    escaped: bool = False  # it reached a launch, or something that outlives the function which asked
    entered: bool = False  # a statement ran because of it
    launch_follows: bool = False
    launched: bool = False  # a launch's arguments were computed from it
    counts: bool = False  # it may say how many rounds a loop has
    sides: set[tuple[Any, Any]] = field(default_factory=set)  # each branch that it decided unheard, and which way
    bounds: list[float] = field(default_factory=list)  # what it was compared with, other than in a check
    gaps: dict[Comparison, set[float]] = field(default_factory=dict)  # left minus right, in those that it reached
    numbers: list[float] = field(default_factory=list)  # all that it met, the latest first

    @property
    def kind(self) -> type:
        return self.site[2]

    @property
    def varies(self) -> bool:
        return len(self.options) > 1


Taint = frozenset[Guess]
CLEAN: Taint = frozenset()


@dataclass(frozen=True)
class Truth:
    """The answer to a truth test."""

    of: Any  # the unknown value
    statement: Any
    instruction: int
    answer: bool


@dataclass(frozen=True)
class Doubt:
    reason: str
    location: str = ""  # the suite's line at which it arose


@dataclass
class GuessLog:
    choices: dict[Site, Any] = field(default_factory=dict)  # where not to give the first option
    guesses: dict[Site, Guess] = field(default_factory=dict)
    latest_truth: Truth | None = None
    readings: dict[Site, Guess] = field(default_factory=dict)
    unfollowed: Taint = CLEAN  # made where they cannot be followed, so they may have reached anything
    inherited: Guess | None = None  # of an earlier attempt, so it cannot be changed, and it steered this one
    launchers: set[CodeType] = field(default_factory=set)
    launching_lines: set[tuple[CodeType, int]] = field(default_factory=set)
    arguments: list[str] = field(default_factory=list)  # the constexprs of the launch being made
    # Those of each launch since the first guess, by the lines that it came through.
    constexprs: dict[frozenset[tuple[CodeType, int]], set[tuple[str, ...]]] = field(default_factory=dict)
    undecidable: Doubt | None = None  # why the attempt proves nothing
    unproven: Doubt | None = None  # why a pass would prove nothing
    unreliable: str = ""  # why a failed check would prove nothing

    @property
    def is_steered_anew(self) -> bool:
        return any(guess.steers for site, guess in self.guesses.items() if site in self.choices)
