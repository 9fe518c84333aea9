"""Answers the host's questions about values that nothing computed, and keeps a record of the answers."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NoReturn, TypeVar

from triton_matrix_probe.virtual import internals, source

T = TypeVar("T")
# The instruction that asks, and the type of answer that it wants.
Site = tuple[CodeType, int, type]
# The lines that are running, from the test inwards.
Path = tuple[source.Line, ...]

_ROUNDS_BEFORE_LEAVING_A_LOOP = 3
_ROUNDS_BEFORE_GIVING_UP = 1000

# On the interpreter every value is real, and nothing is guessed.
executes = False


class UndecidableError(Exception):
    """The test cannot go on without something that a virtual GPU lacks."""


@dataclass(frozen=True)
class Asker:
    """The code that is asking."""

    frames: list[FrameType]  # innermost first, up to the test
    lines: list[source.Line]
    # The functions from the innermost to the one that makes the answer part of a check. Empty if none does.
    checking: list[CodeType]

    @property
    def path(self) -> Path:
        return tuple(line for frame, line in zip(self.frames, self.lines) if is_the_suites(frame))[::-1]


@dataclass
class Guess:
    options: int
    checking: list[CodeType]
    is_the_check: bool  # asked by the very line that asserts
    paths: set[Path] = field(default_factory=set)
    rounds: int = 0
    launch_follows: bool = False

    @property
    def steers(self) -> bool:
        return not self.checking


@dataclass
class Attempt:
    """One run of a test."""

    choices: dict[Site, int] = field(default_factory=dict)  # where not to take the first option
    guesses: dict[Site, Guess] = field(default_factory=dict)
    estimates: set[Path] = field(default_factory=set)  # what got the CPU's version of a GPU's values
    launchers: set[CodeType] = field(default_factory=set)
    launching_lines: set[tuple[CodeType, int]] = field(default_factory=set)
    constexprs: set[Any] = field(default_factory=set)
    undecidable: str = ""
    unreliable: str = ""  # why a failure would prove nothing


attempt = Attempt()


def give_up(reason: str) -> NoReturn:
    # Recorded too, since the test may catch the exception.
    attempt.undecidable = attempt.undecidable or reason
    raise UndecidableError(reason)


def _is_plumbing(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return module.startswith("triton_matrix_probe.") or module in internals.FORWARDERS


def is_the_suites(frame: FrameType) -> bool:
    """Whether a frame belongs to the suite or its libraries, and not to what runs it."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return not _is_plumbing(frame) and package not in ("_pytest", "pluggy", "unittest")


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") not in ("_pytest.python", "_pytest.fixtures", "pluggy._callers"):
        if not _is_plumbing(frame):
            yield frame
        frame = frame.f_back


def asker() -> Asker:
    frames = list(_frames())
    lines = [source.line_at(frame.f_code, frame.f_lineno or 0) for frame in frames]
    for depth, (frame, line) in enumerate(zip(frames, lines)):
        # The outermost function is the test, which returns nothing and asserts, but is no mere checker.
        launches = frame.f_code in attempt.launchers or line.function is lines[-1].function
        if line.checks or (line.in_checker and not launches):
            return Asker(frames, lines, [each.f_code for each in frames[: depth + 1]])
        if launches and not frame.f_code.co_name.startswith("<"):
            break
    return Asker(frames, lines, [])


def _record(who: Asker, kind: type, options: int) -> tuple[Guess, int]:
    frame = who.frames[0] if who.frames else sys._getframe()
    site = (frame.f_code, frame.f_lasti, kind)
    is_the_check = bool(who.lines) and who.lines[0].checks
    # Most recent last: after a failure it is the first to be changed.
    guess = attempt.guesses[site] = attempt.guesses.pop(site, None) or Guess(options, who.checking, is_the_check)
    if not who.checking:
        guess.checking = []
    guess.paths.add(who.path)
    guess.rounds += 1
    return guess, attempt.choices.get(site, 0)


def choose(options: Sequence[T], who: Asker) -> T:
    """One of some numbers, the first unless an earlier attempt showed that another should be tried."""
    _, choice = _record(who, type(options[0]), len(options))
    return options[choice % len(options)]


def decide(hint: bool, who: Asker) -> bool:
    """The outcome of a truth test: what lets a check pass, or else the hint."""
    guess, choice = _record(who, bool, 2)
    line = who.lines[0] if who.lines else source.Line()
    answer = (hint if line.wanted is None else line.wanted) != bool(choice)
    if line.checks or not any(each.in_while for each in who.lines[: len(who.checking) or None]):
        return answer
    if guess.rounds > _ROUNDS_BEFORE_GIVING_UP:
        give_up("a loop waits for values that no kernel computed")
    return answer != (guess.rounds % (_ROUNDS_BEFORE_LEAVING_A_LOOP + 1) == 0)


def note_launch() -> None:
    lines = {(frame.f_code, frame.f_lineno) for frame in _frames()}
    running = {code for code, _ in lines}
    attempt.launching_lines |= lines
    attempt.launchers |= running
    for guess in attempt.guesses.values():
        guess.launch_follows = True
        # What looked like part of a check went on to launch, so the answer may have chosen the launch.
        if guess.checking and guess.checking[0] in running and not guess.is_the_check:
            guess.checking = []


def retract(kind: type) -> None:
    """Guesses of this kind have been shown not to matter."""
    attempt.guesses = {site: guess for site, guess in attempt.guesses.items() if site[2] is not kind}
