"""Answers the host's questions about values that nothing computed, and keeps a record of the answers."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import NoReturn, TypeVar

import triton_matrix_probe
from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.guess_log import Guess, Path
from triton_matrix_probe.unknowns import checks_in_source, uses_in_source

T = TypeVar("T")

# Two is neither empty, broadcast nor folded into the kernel; 48 is specialised differently in every way.
_SIZES = (2, 48, 0)
_ROUNDS_BEFORE_LEAVING_A_LOOP = 3
_ROUNDS_BEFORE_GIVING_UP = 1000

# Modules of torch that only pass a call on.
_FORWARDERS = frozenset({"torch._ops", "torch._tensor", "torch.overrides", "torch.utils._device"})


class UndecidableError(Exception):
    """The test cannot go on without something that a virtual GPU lacks."""


@dataclass(frozen=True)
class Asker:
    """The code that is asking."""

    frames: list[FrameType]  # innermost first, up to the test
    lines: list[checks_in_source.Line]
    checking: bool = False  # the answer only decides whether a check passes
    # The functions that were taken to be part of that check. If one of them launches a kernel, it was not.
    helpers: Sequence[CodeType] = ()

    @property
    def path(self) -> Path:
        return tuple(line for frame, line in zip(self.frames, self.lines) if is_the_suites(frame))[::-1]


def give_up(reason: str) -> NoReturn:
    log = attempt.current().guess_log
    # Recorded too, since the test may catch the exception.
    log.undecidable = log.undecidable or reason
    raise UndecidableError(reason)


def _is_plumbing(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return module.startswith(f"{triton_matrix_probe.__name__}.") or module in _FORWARDERS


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
    log = attempt.current().guess_log
    frames = list(_frames())
    lines = [checks_in_source.line_at(frame.f_code, frame.f_lineno or 0) for frame in frames]
    for depth, (frame, line) in enumerate(zip(frames, lines)):
        # The outermost function is the test, which returns nothing and asserts, but is no mere checker.
        launches = frame.f_code in log.launchers or line.function is lines[-1].function
        if line.checks or (line.in_checker and not launches):
            # A function that does nothing but check is itself a helper. One that merely holds a check is not.
            helpers = frames[:depth] if line.checks else frames[: depth + 1]
            return Asker(frames, lines, checking=True, helpers=[each.f_code for each in helpers])
        if launches and not frame.f_code.co_name.startswith("<"):
            break
    return Asker(frames, lines)


def _record(who: Asker, kind: type, options: int) -> tuple[Guess, int]:
    log = attempt.current().guess_log
    frame = who.frames[0] if who.frames else sys._getframe()
    site = (frame.f_code, frame.f_lasti, kind)
    # Most recent last: after a failure it is the first to be changed.
    guess = log.guesses.pop(site, Guess(options, who.helpers))
    log.guesses[site] = guess
    guess.steers |= not who.checking
    guess.paths.add(who.path)
    guess.rounds += 1
    return guess, log.choices.get(site, 0)


def choose(options: Sequence[T], who: Asker, plain: bool = False) -> T:
    """One of some numbers, the first unless an earlier attempt showed that another should be tried."""
    guess, choice = _record(who, type(options[0]), len(options))
    guess.branched_on |= plain and not who.checking and any(map(uses_in_source.feeds_a_branch, who.lines))
    return options[choice % len(options)]


def number(kind: type, plain: bool) -> float:
    """An int or a float. If it is `plain`, nothing more will be heard of it, so it has to suit what comes next."""
    who = asker()
    bounds = list(uses_in_source.bounds(who.lines[0], who.frames[0])) if plain and who.frames else []
    within = [sum(bounds) / len(bounds)] if bounds else []
    above = [2 * max(bounds) + 1] if bounds else []
    if kind is float:
        options = [0.0, *above, *within, 1.0]
    else:
        options = [*within, *above, 0, 1] if who.checking else [_SIZES[0], *above, *within, *_SIZES[1:]]
    return choose([kind(each) for each in options], who, plain)  # type: ignore[no-any-return]


def decide(hint: bool, who: Asker) -> bool:
    """The outcome of a truth test: what lets a check pass, or else the hint."""
    guess, choice = _record(who, bool, 2)
    line = who.lines[0] if who.lines else checks_in_source.Line()
    guess.optional = line.optional
    likely = hint if line.wanted is None else line.wanted
    answer = likely if choice == 0 else not likely
    lines_that_may_loop = who.lines[: len(who.helpers)] if who.helpers else who.lines
    if line.checks or not any(each.in_while for each in lines_that_may_loop):
        return answer
    if guess.rounds > _ROUNDS_BEFORE_GIVING_UP:
        give_up("a loop waits for values that no kernel computed")
    time_to_leave = guess.rounds % (_ROUNDS_BEFORE_LEAVING_A_LOOP + 1) == 0
    return not answer if time_to_leave else answer


def note_launch() -> None:
    log = attempt.current().guess_log
    lines = {(frame.f_code, frame.f_lineno) for frame in _frames()}
    running = {code for code, _ in lines}
    log.launching_lines |= lines
    log.launchers |= running
    log.constexprs.add(tuple(dict.fromkeys(log.arguments)))
    log.arguments.clear()
    for guess in log.guesses.values():
        guess.launch_follows = True
        guess.steers |= not running.isdisjoint(guess.helpers)


def retract(kind: type) -> None:
    """A check has failed whatever the values are, so neither estimates nor guesses of this kind are to blame."""
    log = attempt.current().guess_log
    log.estimates.clear()
    log.guesses = {site: guess for site, guess in log.guesses.items() if site[2] is not kind}
