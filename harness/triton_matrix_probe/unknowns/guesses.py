"""Answers the host's questions about values that nothing computed, and keeps a record of the answers."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import NoReturn, TypeVar

from triton_matrix_probe.fake_cuda import internals
from triton_matrix_probe.unknowns import dataflow, source

T = TypeVar("T")
# The instruction that asks, and the type of answer that it wants.
Site = tuple[CodeType, int, type]
# The lines that are running, from the test inwards.
Path = tuple[source.Line, ...]

# Two is neither empty, broadcast nor folded into the kernel; 48 is specialised differently in every way.
_SIZES = (2, 48, 0)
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
    checking: bool = False  # the answer only decides whether a check passes
    # The functions that were taken to be part of that check. If one of them launches a kernel, it was not.
    helpers: Sequence[CodeType] = ()

    @property
    def path(self) -> Path:
        return tuple(line for frame, line in zip(self.frames, self.lines) if is_the_suites(frame))[::-1]


@dataclass
class Guess:
    options: int
    helpers: Sequence[CodeType]
    steers: bool = False
    paths: set[Path] = field(default_factory=set)
    rounds: int = 0
    launch_follows: bool = False
    optional: bool = False  # see `source.Line`
    branched_on: bool = False  # a number that has lost its class, and that decides an `if`


@dataclass
class Attempt:
    """One run of a test."""

    choices: dict[Site, int] = field(default_factory=dict)  # where not to take the first option
    guesses: dict[Site, Guess] = field(default_factory=dict)
    estimates: set[Path] = field(default_factory=set)  # what got the CPU's version of a GPU's values
    launchers: set[CodeType] = field(default_factory=set)
    launching_lines: set[tuple[CodeType, int]] = field(default_factory=set)
    arguments: list[str] = field(default_factory=list)  # the constexprs of the launch being made
    constexprs: set[tuple[str, ...]] = field(default_factory=set)  # those of each launch since the first guess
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
            return Asker(frames, lines, True, [each.f_code for each in frames[: depth + (not line.checks)]])
        if launches and not frame.f_code.co_name.startswith("<"):
            break
    return Asker(frames, lines)


def _record(who: Asker, kind: type, options: int) -> tuple[Guess, int]:
    frame = who.frames[0] if who.frames else sys._getframe()
    site = (frame.f_code, frame.f_lasti, kind)
    # Most recent last: after a failure it is the first to be changed.
    guess = attempt.guesses.pop(site, Guess(options, who.helpers))
    attempt.guesses[site] = guess
    guess.steers |= not who.checking
    guess.paths.add(who.path)
    guess.rounds += 1
    return guess, attempt.choices.get(site, 0)


def choose(options: Sequence[T], who: Asker, plain: bool = False) -> T:
    """One of some numbers, the first unless an earlier attempt showed that another should be tried."""
    guess, choice = _record(who, type(options[0]), len(options))
    guess.branched_on |= plain and not who.checking and any(map(dataflow.feeds_a_branch, who.lines))
    return options[choice % len(options)]


def number(kind: type, plain: bool) -> float:
    """An int or a float. If it is `plain`, nothing more will be heard of it, so it has to suit what comes next."""
    who = asker()
    bounds = list(dataflow.bounds(who.lines[0], who.frames[0])) if plain and who.frames else []
    within, above = ([sum(bounds) / len(bounds)], [2 * max(bounds) + 1]) if bounds else ([], [])
    if kind is float:
        options = [0.0, *above, *within, 1.0]
    else:
        options = [*within, *above, 0, 1] if who.checking else [_SIZES[0], *above, *within, *_SIZES[1:]]
    return choose([kind(each) for each in options], who, plain)  # type: ignore[no-any-return]


def decide(hint: bool, who: Asker) -> bool:
    """The outcome of a truth test: what lets a check pass, or else the hint."""
    guess, choice = _record(who, bool, 2)
    line = who.lines[0] if who.lines else source.Line()
    guess.optional = line.optional
    answer = (hint if line.wanted is None else line.wanted) != bool(choice)
    if line.checks or not any(each.in_while for each in who.lines[: len(who.helpers) or None]):
        return answer
    if guess.rounds > _ROUNDS_BEFORE_GIVING_UP:
        give_up("a loop waits for values that no kernel computed")
    return answer != (guess.rounds % (_ROUNDS_BEFORE_LEAVING_A_LOOP + 1) == 0)


def note_launch() -> None:
    lines = {(frame.f_code, frame.f_lineno) for frame in _frames()}
    running = {code for code, _ in lines}
    attempt.launching_lines |= lines
    attempt.launchers |= running
    attempt.constexprs.add(tuple(dict.fromkeys(attempt.arguments)))
    attempt.arguments.clear()
    for guess in attempt.guesses.values():
        guess.launch_follows = True
        guess.steers |= not running.isdisjoint(guess.helpers)


def retract(kind: type) -> None:
    """A check has failed whatever the values are, so neither estimates nor guesses of this kind are to blame."""
    attempt.estimates.clear()
    attempt.guesses = {site: guess for site, guess in attempt.guesses.items() if site[2] is not kind}
