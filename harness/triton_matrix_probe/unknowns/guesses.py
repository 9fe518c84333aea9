"""Answers the host's questions about values that nothing computed, and keeps a record of the answers."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, NoReturn, TypeVar

import triton_matrix_probe
from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.guess_log import Doubt, Guess, Site, Truth
from triton_matrix_probe.compiler import places
from triton_matrix_probe.unknowns import checks, comparisons, flow, statements
from triton_matrix_probe.unknowns.frames import is_the_suites, suites_frames

T = TypeVar("T")

# Two is neither empty, broadcast nor folded into the kernel; 48 is specialised differently in every way.
_SIZES = (2, 48, 0)
_ROUNDS_BEFORE_LEAVING_A_LOOP = 3
_ROUNDS_BEFORE_GIVING_UP = 1000

# Modules of torch that only pass a call on.
_FORWARDERS = frozenset(
    {
        "torch._ops",
        "torch._tensor",
        "torch.overrides",
        "torch.utils._device",
        "torch._compile",
        "torch._dynamo.eval_frame",
    }
)


class UndecidableError(Exception):
    """The test cannot go on without something that a virtual GPU lacks."""


@dataclass(frozen=True)
class Asker:
    """The code that is asking."""

    frames: list[FrameType]  # innermost first, up to the test
    checking: bool = False  # the answer only decides whether a check passes
    # The frames that were taken to be part of that check. If one of them launches a kernel, it was not.
    helpers: Sequence[FrameType] = ()

    def site(self, kind: type) -> Site:
        frame = self.frames[0] if self.frames else sys._getframe()
        return frame.f_code, frame.f_lasti, kind


def location() -> str:
    """The suite's line that is running."""
    frame = next(suites_frames(sys._getframe()), None)
    return places.location(frame.f_code.co_filename, frame.f_lineno, attempt.current().root) if frame else ""


def note_refusal(reason: str) -> None:
    """The suite gets an exception that a real GPU would not raise. It may catch that, and keep what it learnt."""
    log, here = attempt.current().guess_log, location()
    log.undecidable = log.undecidable or Doubt(reason, here)
    flow.introduce(Guess(asker().site(bool), here, options=(False, True)))


def note_unproven(reason: str) -> None:
    """The test goes on, and may yet fail. But a real GPU might not let it pass."""
    log = attempt.current().guess_log
    log.unproven = log.unproven or Doubt(reason, location())


def give_up(reason: str) -> NoReturn:
    note_refusal(reason)
    raise UndecidableError(reason)


def _is_plumbing(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return module.startswith(f"{triton_matrix_probe.__name__}.") or module in _FORWARDERS


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") not in ("_pytest.python", "_pytest.fixtures", "pluggy._callers"):
        if not _is_plumbing(frame):
            yield frame
        frame = frame.f_back


def asker() -> Asker:
    launchers = attempt.current().guess_log.launchers
    frames = list(_frames())
    test = next((statements.running(each).function for each in reversed(frames) if is_the_suites(each)), None)
    for depth, frame in enumerate(frames):
        statement = statements.running(frame)
        if checks.is_check(statement, frame):
            return Asker(frames, checking=True, helpers=frames[:depth])
        # A test returns nothing and asserts, but is no mere checker.
        launches = frame.f_code in launchers or statement.function is test
        if checks.only_checks(statement.function) and not launches:
            return Asker(frames, checking=True, helpers=frames[: depth + 1])
        if launches and not frame.f_code.co_name.startswith("<"):
            break
    return Asker(frames)


def note_reading(what: str, who: Asker) -> None:
    """The asker gets a true value of this machine, which is not that of one with the GPU."""
    readings, site = attempt.current().guess_log.readings, who.site(str)
    flow.introduce(readings.setdefault(site, Guess(site, location(), reading=what)))


def guess_among(options: Sequence[Any], who: Asker, plain: bool = False) -> Guess:
    """Its answer is the first option, unless an earlier attempt showed that another should be tried."""
    log, site = attempt.current().guess_log, who.site(type(options[0]))
    # Most recent last: after a failure it is the first to be changed.
    guess = log.guesses.pop(site) if site in log.guesses else Guess(site, location())
    log.guesses[site] = guess
    guess.options, guess.answer, guess.plain = options, log.choices.get(site, options[0]), plain
    guess.helpers = [each.f_code for each in who.helpers if is_the_suites(each)]
    guess.steers |= not who.checking
    guess.rounds += 1
    flow.introduce(guess)
    return guess


def choose(options: Sequence[T], who: Asker) -> T:
    answer: T = guess_among(options, who).answer
    return answer


def number(kind: type, plain: bool, likely: Sequence[float] = ()) -> Any:
    """An int or a float. If it is `plain`, nothing more will be heard of it, so it has to suit what comes next."""
    who = asker()
    if kind is float:
        options: list[float] = [0.0, 1.0] if plain else [0.0]
    else:
        options = [0, 1] if who.checking else [*_SIZES]
    if plain and who.checking and not (statement := statements.running(who.frames[0])).orders:
        likely = comparisons.bounds(statement, who.frames[0])[:1] or likely
    return guess_among([kind(each) for each in [*likely, *options]], who, plain).answer


def truth_of(value: Any, hint: bool) -> bool:
    """In `assert a and b`, as pytest rewrites it, a false `a` is tested twice. It must not be true the second time."""
    who, log = asker(), attempt.current().guess_log
    if not who.frames:
        return decide(hint, who)
    statement, instruction, latest = statements.running(who.frames[0]), who.frames[0].f_lasti, log.latest_truth
    if latest and latest.of is value and latest.statement is statement and latest.instruction < instruction:
        return latest.answer
    log.latest_truth = truth = Truth(value, statement, instruction, decide(hint, who))
    return truth.answer


def decide(hint: bool, who: Asker) -> bool:
    """The outcome of a truth test: what lets a check pass, or else the hint."""
    guess = guess_among((False, True), who)  # whether to give the less likely answer
    if not who.frames:
        return bool(hint != guess.answer)
    statement = statements.running(who.frames[0])
    passing = checks.passing_outcome(statement, who.frames[0])
    guess.optional = passing is None and statement.is_optional
    outcome = guess.optional or passing
    wanted = None if outcome is None else checks.wanted(statement, outcome)
    answer = bool((hint if wanted is None else wanted) != guess.answer)
    if passing is not None:
        guess.helpers = ()  # its other side only raises
        return answer
    if not any(statements.running(each).in_while for each in who.helpers or who.frames):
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
    log.constexprs.setdefault(frozenset(lines), set()).add(tuple(dict.fromkeys(log.arguments)))
    log.arguments.clear()
    for guess in log.guesses.values():
        guess.launch_follows = True
        guess.steers |= not running.isdisjoint(guess.helpers)
    flow.note_launch()


def shapes_differ(*elements: Guess) -> None:
    """A comparison has failed whatever the values are: these, those of unknown arrays, or the CPU's estimates."""
    log = attempt.current().guess_log
    of_arrays = [guess for guess in log.guesses.values() if hasattr(guess.kind, "shape")]
    flow.withdraw(frozenset([*elements, *of_arrays, *log.readings.values()]))
