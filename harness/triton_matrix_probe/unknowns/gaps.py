"""Looks for the guess that turns a comparison the other way, by how far apart its two sides were in each attempt."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from triton_matrix_probe.attempt.guess_log import Comparison, Guess, GuessLog, Site

_MOST_TRIES = 8
_LARGE = 1000  # host code divides sizes, so that small ones may all give one gap
_LARGEST = 100_000  # it may be the number of a loop's rounds


@dataclass(frozen=True)
class _Series:
    """What one comparison saw in the attempts that differ only in one guess."""

    comparison: Comparison
    guess: Guess  # in the first of them
    other_choices: dict[Site, Any]
    gaps: dict[Any, set[float]]  # by the answer

    @property
    def depends_on_the_guess(self) -> bool:
        first, *others = self.gaps.values()
        return any(map(math.isnan, first)) or any(each != first for each in others)


def never_closed(logs: Sequence[GuessLog]) -> list[Guess]:
    """The guesses that some other answer may make equal to a number, or to a key, though none did."""
    open_ones = [each for each in _one_sided(logs) if each.comparison.holds is operator.eq]
    return [each.guess for each in open_ones if each.depends_on_the_guess]


def ways_to_close(logs: Sequence[GuessLog]) -> Iterator[dict[Site, Any]]:
    for series in _one_sided(logs):
        guess = series.guess
        if not guess.varies or len(series.gaps) >= _MOST_TRIES:
            continue
        answers = [*_solutions(series), *guess.options]
        if guess.kind is int and max(series.gaps) < _LARGE:
            answers.append(_LARGE)
        yield from ({**series.other_choices, guess.site: each} for each in answers if each not in series.gaps)


def _one_sided(logs: Sequence[GuessLog]) -> list[_Series]:
    """Those of the comparisons that have always come out the same way."""
    outcomes: dict[Comparison, set[bool]] = {}
    found: dict[tuple[Comparison, Site], _Series] = {}
    for log in logs:
        for site, guess in log.guesses.items():
            other_choices = {other: answer for other, answer in log.choices.items() if other != site}
            for comparison, gaps in guess.gaps.items():
                outcomes.setdefault(comparison, set()).update(comparison.holds(gap, 0) for gap in gaps)
                series = found.setdefault((comparison, site), _Series(comparison, guess, other_choices, {}))
                if series.other_choices == other_choices:
                    series.gaps[guess.answer] = gaps
    return [each for each in found.values() if each.guess.steers and len(outcomes[each.comparison]) == 1]


def _solutions(series: _Series) -> list[Any]:
    """Where the comparison turns if the gap grows as the guess does, or along the line through the nearest misses."""
    if series.guess.kind is tuple:
        return []
    answer_for: dict[float, float] = {}
    for answer in sorted(series.gaps, key=abs):  # host code clamps large numbers, so the smallest says most
        answer_for.setdefault(min(series.gaps[answer], key=abs), answer)
    nearest = sorted(filter(math.isfinite, answer_for), key=abs)
    if len(nearest) < 2:
        return []
    gap, other_gap = nearest[:2]
    holds = series.comparison.holds
    wanted = next(each for each in (0, 1, -1) if holds(each, 0) != holds(gap, 0))
    slope = (other_gap - gap) / (answer_for[other_gap] - answer_for[gap])
    in_step = [answer_for[each] + wanted - each for each in (gap, other_gap)]
    on_the_line = answer_for[gap] + (wanted - gap) / slope
    # A slope below one is most often that of a number which was clamped.
    exact = [*sorted(in_step), on_the_line] if 0 < slope < 1 else [on_the_line, *in_step]
    plausible = [each for each in exact if -1 <= each <= _LARGEST]
    if series.guess.kind is float:
        return plausible
    return [rounded(each) for each in plausible for rounded in (math.ceil, math.floor)]
