"""Runs a test again with other guesses, and says when its outcome rests on them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from triton_matrix_probe.attempt.guess_log import GuessLog, Site
from triton_matrix_probe.unknowns.outcomes import Outcome, doubt_about_check, lack, outcome_of

MAX_ATTEMPTS = 8

Choices = dict[Site, int]


class Exploration:
    """The attempts at one test. Only the last can be free of doubt, since only then is enough known."""

    def __init__(self) -> None:
        self._outcomes: list[Outcome] = []
        self._next: Choices | None = {}
        self._confirming = False

    def next_attempt(self) -> GuessLog | None:
        """The log that the next attempt starts with, or None if there have been enough."""
        return None if self._next is None else GuessLog(choices=self._next)

    def conclude(self, log: GuessLog, error: BaseException | None) -> None:
        """Takes note of how an attempt ended, and plans the next."""
        outcome = outcome_of(log, error)
        self._outcomes.append(outcome)
        self._next = None if self._confirming or lack(log, error) else self._plan(outcome)

    def doubt(self, error: BaseException | None, expected_to_fail: bool) -> str:
        """Why the attempt that was concluded last gives no verdict, or ""."""
        latest = self._outcomes[-1]
        if reason := lack(latest.log, error):
            return reason
        if self._next is not None:
            return _blame_guess(error) if error else "values that no kernel computed steer this test"
        if any(each.awaited_exception for each in self._outcomes):
            return "whether the expected exception is raised depends on values that no kernel computed"
        if error is not None:
            return self._doubt_about_failure(latest, error)
        if expected_to_fail and (latest.log.guesses or latest.log.estimates):
            return "it is expected to fail, and may do so on values that no kernel computed"
        return self._doubt_about_pass()

    def _doubt_about_failure(self, latest: Outcome, error: BaseException) -> str:
        if latest.culprits or not self._failure_is_certain():
            return _blame_guess(error)
        return doubt_about_check(latest.log, error)

    def _doubt_about_pass(self) -> str:
        if any(each.by_triton for each in self._outcomes):
            return "a kernel fails on one side of a branch on values that no kernel computed"
        by_branches: dict[Any, set[Any]] = {}
        for each in self._outcomes:
            if each.failure is None:
                branches = frozenset(site for site in each.log.choices if site[2] is bool)
                these = each.log.constexprs
                first = by_branches.setdefault(branches, these)
                one_merely_launched_more = first <= these or these <= first
                if not one_merely_launched_more:
                    return "a kernel's constexpr depends on values that no kernel computed"
        return ""

    def _failure_is_certain(self) -> bool:
        """Whether every attempt failed in the same way, and every guess that steers has been changed in one."""
        changed = {site for each in self._outcomes for site in each.log.choices.keys() & each.log.guesses.keys()}
        guessed = [pair for each in self._outcomes for pair in each.log.guesses.items()]
        steering = {site for site, guess in guessed if guess.steers and guess.options > 1}
        return len({each.failure for each in self._outcomes}) == 1 and steering <= changed

    def _plan(self, latest: Outcome) -> Choices | None:
        if latest.awaited_exception or (latest.failure and not latest.culprits and self._failure_is_certain()):
            return None
        passed = [each for each in self._outcomes if each.failure is None]
        tried = [each.log.choices for each in self._outcomes]
        candidates = _other_paths(passed) if passed else _ways_out(self._outcomes)
        untried = next((each for each in candidates if each not in tried), None)
        if untried is not None and len(tried) < MAX_ATTEMPTS:
            return untried
        if passed and latest.failure:
            self._confirming = True
            return passed[0].log.choices
        return None


def _blame_guess(error: BaseException) -> str:
    return f"{type(error).__name__} may be caused by a guess at values that no kernel computed"


def _other_paths(passed: list[Outcome]) -> Iterator[Choices]:
    """Choices that may reach other kernels, or other specialisations of them."""
    seen: set[Site] = set()
    for outcome in passed:
        choices = outcome.log.choices
        new = {site: guess for site, guess in outcome.log.guesses.items() if guess.steers and site not in seen}
        seen |= new.keys()
        numbers = [
            site for site, guess in new.items() if guess.branched_on or (site[2] is int and guess.launch_follows)
        ]
        branches = [
            site for site, guess in new.items() if site[2] is bool and (guess.launch_follows or not guess.optional)
        ]
        yield {**choices, **dict.fromkeys(numbers, 1)}
        yield from ({**choices, site: 1} for site in branches)


def _ways_out(failed: list[Outcome]) -> Iterator[Choices]:
    """Choices that may get past a failure, the likeliest first."""
    for outcome in reversed(failed):
        log = outcome.log
        steering = [site for site, guess in log.guesses.items() if guess.steers and guess.options > 1]
        if not outcome.culprits:
            yield {**log.choices, **dict.fromkeys(steering, 1)}
        for site in reversed(outcome.culprits or steering):
            following = log.choices.get(site, 0) + 1
            if following < log.guesses[site].options:
                yield {**log.choices, site: following}
