"""What an attempt was told about values that no kernel computed. The `unknowns` package writes and reads it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

# The instruction that asks, and the type of answer that it wants.
Site = tuple[CodeType, int, type]
# The source lines that are running, from the test inwards.
Path = tuple[Any, ...]


@dataclass
class Guess:
    options: int
    helpers: Sequence[CodeType]  # the functions that were taken to do nothing but check
    steers: bool = False  # it decides more than whether a check passes
    paths: set[Path] = field(default_factory=set)
    rounds: int = 0
    launch_follows: bool = False
    optional: bool = False  # it decides an `if` around nothing but checks
    branched_on: bool = False  # a number that has lost its class, and that decides an `if`


@dataclass
class GuessLog:
    choices: dict[Site, int] = field(default_factory=dict)  # where not to take the first option
    guesses: dict[Site, Guess] = field(default_factory=dict)
    estimates: set[Path] = field(default_factory=set)  # what got the CPU's version of a GPU's values
    launchers: set[CodeType] = field(default_factory=set)
    launching_lines: set[tuple[CodeType, int]] = field(default_factory=set)
    arguments: list[str] = field(default_factory=list)  # the constexprs of the launch being made
    constexprs: set[tuple[str, ...]] = field(default_factory=set)  # those of each launch since the first guess
    undecidable: str = ""  # why the attempt proves nothing
    unreliable: str = ""  # why a failure would prove nothing
