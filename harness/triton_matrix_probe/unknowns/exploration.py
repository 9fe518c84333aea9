"""Runs a test again with other guesses, and says when its outcome rests on them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from triton_matrix_probe.attempt.guess_log import Doubt, Guess, GuessLog, Site
from triton_matrix_probe.unknowns import flow, gaps
from triton_matrix_probe.unknowns.outcomes import Outcome, outcome_of
from triton_matrix_probe.unknowns.statements import Statement

MAX_ATTEMPTS = 24
_MOST_FAILURES_IN_ONE_PLACE = 8
_FAR_APART: dict[type, Sequence[float]] = {int: (1000, 0, 1, -1), float: (1000.0, 0.0, 1.0, -1.0, math.nan)}
# Host code clamps and divides sizes, so that small ones may all lead to one kernel.
_LARGE, _MANY_ROUNDS = 5000, 1000
_UNKNOWN = "values that no kernel computed"

Choices = dict[Site, Any]

# The branches in checking helpers whose other side a test has taken, and found no kernel on.
_harmless: set[Site] = set()


class Exploration:
    """The attempts at one test."""

    def __init__(self) -> None:
        self._outcomes: list[Outcome] = []
        self._next: Choices | None = {}

    def next_attempt(self) -> GuessLog | None:
        """The log that the next attempt starts with, or None if there have been enough."""
        flow.begin_attempt()
        return None if self._next is None else GuessLog(choices=self._next)

    def conclude(self, log: GuessLog, error: BaseException | None) -> Outcome:
        """Takes note of how an attempt ended, and plans the next."""
        outcome = outcome_of(log, error)
        self._outcomes.append(outcome)
        for site in log.choices.keys() & log.guesses.keys():
            if not _steers(log.guesses[site]) and not outcome.by_triton:
                _harmless.add(site)
        is_over = outcome.doubt or len(self._outcomes) == MAX_ATTEMPTS
        self._next = None if is_over else self._untried()
        return outcome

    def doubt(self, expected_to_fail: bool) -> Doubt | None:
        """Why the attempts give no verdict. Without a doubt, a pass among them is the verdict, or else a failure."""
        if doubt := self._outcomes[-1].doubt:
            return doubt
        telling = self._telling()
        if not telling:
            return self._doubt_about_wrong_guesses()
        failed = [each for each in telling if each.failure]
        if len(failed) == len(telling):
            return self._doubt_about_failure(failed[0])
        return self._doubt_about_pass(telling, expected_to_fail)

    def is_set_aside(self, outcome: Outcome) -> bool:
        """Whether its failure gives way to what other attempts showed."""
        passed = any(not each.failure for each in self._outcomes)
        return bool(outcome.failure) and (passed or (outcome.wrong_guess and bool(self._telling())))

    def _logs(self) -> list[GuessLog]:
        return [each.log for each in self._outcomes]

    def _telling(self) -> list[Outcome]:
        return [each for each in self._outcomes if not each.wrong_guess]

    def _doubt_about_wrong_guesses(self) -> Doubt | None:
        """Only where one question of yes or no reached the failure can every answer have been tried."""
        first, *others = self._outcomes
        culprit = first.culprits[0]
        is_one_question = all(len(each.culprits) == 1 for each in self._outcomes) and culprit.rounds == 1
        ends_alike = all((each.name, each.place) == (first.name, first.place) for each in others)
        if is_one_question and culprit.kind is bool and ends_alike and _were_changed([culprit], others):
            return None
        furthest = max(self._outcomes, key=lambda each: len(each.log.guesses))
        return _blame(furthest, furthest.culprits[0])

    def _doubt_about_failure(self, failed: Outcome) -> Doubt | None:
        if failed.is_check and failed.log.unreliable:
            return Doubt(failed.log.unreliable)
        varied = [each for each in failed.culprits if each.varies]
        inherited = [each for each in varied if each is not failed.log.guesses.get(each.site)]
        # The number that leads elsewhere may be none of those that were tried.
        if untestable := [*inherited, *(each for each in failed.led_by if each.kind is not bool)]:
            return _blame(failed, untestable[0])
        others = self._outcomes[self._outcomes.index(failed) :] if varied else self._telling()
        if not self._fails_alike(others, failed, varied):
            return _blame(failed, (varied or self._changed())[0])
        if failed.is_check and (stuck := self._one_sided(for_a_failure=True) or gaps.never_closed(self._logs())):
            return _blame(failed, stuck[0])
        return None

    def _fails_alike(self, outcomes: Sequence[Outcome], failed: Outcome, guesses: Sequence[Guess]) -> bool:
        """Whether all these end in that failure, and each of the guesses was asked for and got another answer."""
        return _were_changed(guesses, outcomes) and all(each.failure == failed.failure for each in outcomes)

    def _one_sided(self, for_a_failure: bool = False) -> list[Guess]:
        """The numbers that decided a branch whose other side no attempt has taken."""
        guesses = [guess for each in self._outcomes for guess in each.log.guesses.values()]
        taken = {side for guess in guesses for side in guess.sides}

        def is_missed(statement: Statement, way: Any) -> bool:
            if way is True and statement.adds_only and not (for_a_failure and statement.is_optional):
                return False
            return not any(other is statement and its_way != way for other, its_way in taken)

        return [guess for guess in guesses if guess.steers and any(is_missed(*side) for side in guess.sides)]

    def _changed(self) -> list[Guess]:
        """The guesses that some attempt was to answer otherwise, the latest first."""
        guesses = {site: guess for each in self._outcomes for site, guess in each.log.guesses.items()}
        return [guesses[site] for each in reversed(self._outcomes) for site in reversed(each.log.choices)]

    def _doubt_about_pass(self, telling: list[Outcome], expected_to_fail: bool) -> Doubt | None:
        for each in telling:
            if each.by_triton or (each.failure and not _only_upset_a_helper(each, telling[0])):
                what = "a kernel fails" if each.by_triton else f"it raises {each.name}"
                branch = (each.culprits or self._changed())[0]
                return Doubt(f"{what} on one side of a branch on {_UNKNOWN}", branch.location)
            if each.log.unproven:
                return each.log.unproven
            if inherited := each.log.inherited:
                return Doubt(f"a guess at {_UNKNOWN} was kept from an earlier run, and steers it", inherited.location)
        log = telling[0].log
        if expected_to_fail and (asked := [*log.guesses.values(), *log.readings.values()]):
            return Doubt(f"it is expected to fail, and may do so on {_UNKNOWN}", asked[0].location)
        if _constexprs_differ(telling):
            return Doubt(f"a kernel's constexpr depends on {_UNKNOWN}", self._changed()[0].location)
        if stuck := self._one_sided() or gaps.never_closed(self._logs()):
            return Doubt(f"no guess at {_UNKNOWN} led to the other side of a branch", stuck[0].location)
        if self._untried() is not None:
            return Doubt(f"it has too many branches on {_UNKNOWN} to try them all", self._changed()[0].location)
        return None

    def _untried(self) -> Choices | None:
        telling, tried = self._telling(), [each.log.choices for each in self._outcomes]
        places = [each.place for each in self._outcomes]
        hopeful = [each for each in self._outcomes if places.count(each.place) < _MOST_FAILURES_IN_ONE_PLACE]
        candidates: Iterator[Choices]
        if telling:
            sizes = () if _constexprs_differ(telling) else _other_sizes(telling[0], self._outcomes)
            far_off = _far_off(telling[0].log.choices, self._one_sided())
            candidates = itertools.chain(_other_paths(telling), sizes, far_off, gaps.ways_to_close(self._logs()))
        else:
            candidates = _ways_out(hopeful if self._outcomes[-1] in hopeful else [])
        return next((each for each in candidates if each not in tried), None)


def _were_changed(guesses: Sequence[Guess], outcomes: Sequence[Outcome]) -> bool:
    answers = [(site, guess.answer) for each in outcomes for site, guess in each.log.guesses.items()]
    return all(any(site == each.site and answer != each.answer for site, answer in answers) for each in guesses)


def _blame(failed: Outcome, culprit: Guess) -> Doubt:
    if culprit.reading:
        return Doubt(f"{failed.name} on {culprit.reading}", culprit.location)
    return Doubt(f"{failed.name} may be caused by a guess at {_UNKNOWN}", culprit.location)


def _steers(guess: Guess) -> bool:
    if guess.optional and guess.entered and not guess.escaped:
        return False  # a run that enters the `if` does all that the other would
    return guess.steers or (guess.escaped and bool(guess.helpers))


def _only_upset_a_helper(failed: Outcome, first: Outcome) -> bool:
    """Whether it fails because a checking helper was told that the values are wrong."""
    changed = failed.log.choices.items() - first.log.choices.items()
    guesses = {**first.log.guesses, **failed.log.guesses}
    return bool(changed) and not any(site in guesses and _steers(guesses[site]) for site, _ in changed)


def _constexprs_differ(telling: list[Outcome]) -> bool:
    by_branches: dict[Any, GuessLog] = {}
    for log in (each.log for each in telling if not each.failure):
        first = by_branches.setdefault(frozenset(site for site in log.choices if site[2] is bool), log)
        these, earlier = (set().union(*each.constexprs.values()) for each in (log, first))
        one_merely_launched_more = earlier <= these or these <= earlier
        # A line that got new ones from another number may get yet others from the real one.
        one_line_has_more = any(
            not log.constexprs.get(lines, known) <= known for lines, known in first.constexprs.items()
        )
        if one_line_has_more or not one_merely_launched_more:
            return True
    return False


def _near(guess: Guess, numbers: Sequence[float]) -> list[Any]:
    """Answers that are equal to, just above or just below these numbers."""
    steps = [(each, 1 if guess.kind is int else abs(each) / 100 or 0.01) for each in numbers]
    return [guess.kind(each + side * step) for each, step in steps for side in (0, 1, -1)]


def _other_answers(guess: Guess, numbers: Sequence[float]) -> list[Any]:
    is_free = guess.varies and guess.kind in (int, float)
    answers = [*(_near(guess, numbers) if is_free else ()), *(guess.options if guess.varies else ())]
    return [each for each in answers if each != guess.answer]


def _other_paths(telling: list[Outcome]) -> Iterator[Choices]:
    """Choices that may reach other kernels or other specialisations of them, or that may avoid a failure."""
    seen: set[Site] = set()
    for outcome in telling:
        choices = outcome.log.choices
        new = [guess for site, guess in outcome.log.guesses.items() if guess.varies and site not in seen]
        seen.update(each.site for each in new)
        steering = [
            each for each in new if _steers(each) or each in outcome.culprits or (outcome.failure and each.optional)
        ]
        numbers = [each for each in steering if each.kind is not bool]
        sizes = [
            each for each in numbers if outcome.failure or each.escaped or (each.kind is int and each.launch_follows)
        ]
        yield {**choices, **{each.site: answer for each in sizes for answer in _other_answers(each, ())[:1]}}
        for each in numbers:
            answers = _near(each, each.bounds) if each.plain or each.counts else []
            yield from ({**choices, each.site: answer} for answer in answers if answer != each.answer)
        for each in new:
            in_a_new_helper = each.helpers and each.site not in _harmless and not outcome.failure
            if each.kind is bool and (each in steering or in_a_new_helper):
                yield {**choices, each.site: not each.answer}


def _other_sizes(first: Outcome, outcomes: Sequence[Outcome]) -> Iterator[Choices]:
    """For each number that a launch may rest on: a large one, and others if the suite refuses some."""
    for site, guess in first.log.guesses.items():
        if guess.varies and guess.kind in (int, float) and (guess.launched or guess.counts):
            answers: list[float] = [_MANY_ROUNDS if guess.counts else _LARGE]
            wrong = [each for each in outcomes if each.wrong_guess and site in each.log.choices]
            if refused := next((one for each in wrong for one in each.culprits if one.site == site), None):
                answers += [*refused.numbers[:1], 1]
            yield from ({**first.log.choices, site: guess.kind(each)} for each in answers if each != guess.answer)


def _far_off(choices: Choices, guesses: list[Guess]) -> Iterator[Choices]:
    return ({**choices, guess.site: number} for guess in guesses for number in _FAR_APART.get(guess.kind, ()))


def _ways_out(failed: list[Outcome]) -> Iterator[Choices]:
    """Choices that may get past a failure, the likeliest first."""
    for outcome in reversed(failed):
        own = [each for each in outcome.culprits if each is outcome.log.guesses.get(each.site)]
        if len(own) == len(outcome.constants) > 1 and all(each.plain for each in own):  # `(a, b) == (1, 2)`
            pairs = zip(reversed(own), outcome.constants)
            yield {**outcome.log.choices, **{guess.site: guess.kind(number) for guess, number in pairs}}
        # An answer that was changed on the way here is not changed back.
        for guess in [each for each in own if each.kind is not bool or not each.answer]:
            sizes = [each for each in outcome.sizes if guess.kind is int and guess.varies and each != guess.answer]
            answers = [*sizes, *_other_answers(guess, guess.numbers)]
            yield from ({**outcome.log.choices, guess.site: each} for each in answers)
