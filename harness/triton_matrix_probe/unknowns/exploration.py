"""Runs a test again with other guesses, and says when its outcome rests on them."""

from __future__ import annotations

import random
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import arithmetic, marks
from triton_matrix_probe.unknowns import guesses
from triton_matrix_probe.unknowns.guesses import Attempt, Site
from triton_matrix_probe.unknowns.outcomes import Outcome, doubt_about_check, lack, outcome_of

MAX_ATTEMPTS = 8

Choices = dict[Site, int]


class Exploration:
    """The attempts at one test. Only the last can be free of doubt, since only then is enough known."""

    def __init__(self, test_id: str) -> None:
        self._seed = zlib.crc32(test_id.encode())
        self._outcomes: list[Outcome] = []
        self._next: Choices | None = {}
        self._confirming = False

    def begin(self) -> None:
        guesses.attempt = Attempt(choices=self._next or {})
        marks.state.captured = None
        random.seed(self._seed)
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(self._seed)
        torch.default_generator.manual_seed(self._seed)
        arithmetic.gpu_generator.manual_seed(self._seed)

    def again(self, error: BaseException | None) -> bool:
        self._conclude(error)
        return self._next is not None

    def doubt(self, error: BaseException | None, expected_to_fail: bool) -> str:
        latest = self._conclude(error)
        if reason := lack(latest.attempt, error):
            return reason
        if self._next is not None:
            return _blame_guess(error) if error else "values that no kernel computed steer this test"
        if any(each.awaited_exception for each in self._outcomes):
            return "whether the expected exception is raised depends on values that no kernel computed"
        if error is not None:
            return self._doubt_about_failure(latest, error)
        if expected_to_fail and (latest.attempt.guesses or latest.attempt.estimates):
            return "it is expected to fail, and may do so on values that no kernel computed"
        return self._doubt_about_pass()

    def _doubt_about_failure(self, latest: Outcome, error: BaseException) -> str:
        if latest.culprits or not self._failure_is_certain():
            return _blame_guess(error)
        return doubt_about_check(latest.attempt, error)

    def _doubt_about_pass(self) -> str:
        if any(each.by_triton for each in self._outcomes):
            return "a kernel fails on one side of a branch on values that no kernel computed"
        by_branches: dict[Any, set[Any]] = {}
        for each in self._outcomes:
            if each.failure is None:
                branches = frozenset(site for site in each.attempt.choices if site[2] is bool)
                first, other = by_branches.setdefault(branches, each.attempt.constexprs), each.attempt.constexprs
                if first - other and other - first:  # otherwise one merely launched more
                    return "a kernel's constexpr depends on values that no kernel computed"
        return ""

    def _failure_is_certain(self) -> bool:
        """Whether every attempt failed in the same way, and every guess that steers has been changed in one."""
        changed = {
            site for each in self._outcomes for site in each.attempt.choices.keys() & each.attempt.guesses.keys()
        }
        guessed = [pair for each in self._outcomes for pair in each.attempt.guesses.items()]
        steering = {site for site, guess in guessed if guess.steers and guess.options > 1}
        return len({each.failure for each in self._outcomes}) == 1 and steering <= changed

    def _conclude(self, error: BaseException | None) -> Outcome:
        outcome = outcome_of(guesses.attempt, error)
        if self._outcomes and self._outcomes[-1].attempt is outcome.attempt:
            if self._outcomes[-1].failure == outcome.failure:
                return outcome
            self._outcomes.pop()
        self._outcomes.append(outcome)
        self._next = None if self._confirming or lack(outcome.attempt, error) else self._plan(outcome)
        return outcome

    def _plan(self, latest: Outcome) -> Choices | None:
        if latest.awaited_exception or (latest.failure and not latest.culprits and self._failure_is_certain()):
            return None
        passed = [each for each in self._outcomes if each.failure is None]
        tried = [each.attempt.choices for each in self._outcomes]
        candidates = _other_paths(passed) if passed else _ways_out(self._outcomes)
        untried = next((each for each in candidates if each not in tried), None)
        if untried is not None and len(tried) < MAX_ATTEMPTS:
            return untried
        if passed and latest.failure:
            self._confirming = True
            return passed[0].attempt.choices
        return None


def _blame_guess(error: BaseException) -> str:
    return f"{type(error).__name__} may be caused by a guess at values that no kernel computed"


def _other_paths(passed: list[Outcome]) -> Iterator[Choices]:
    """Choices that may reach other kernels, or other specialisations of them."""
    seen: set[Site] = set()
    for outcome in passed:
        choices = outcome.attempt.choices
        new = {site: guess for site, guess in outcome.attempt.guesses.items() if guess.steers and site not in seen}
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
        attempt = outcome.attempt
        steering = [site for site, guess in attempt.guesses.items() if guess.steers and guess.options > 1]
        if not outcome.culprits:
            yield {**attempt.choices, **dict.fromkeys(steering, 1)}
        for site in reversed(outcome.culprits or steering):
            following = attempt.choices.get(site, 0) + 1
            if following < attempt.guesses[site].options:
                yield {**attempt.choices, site: following}
