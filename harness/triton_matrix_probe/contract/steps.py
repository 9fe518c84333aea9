"""The three steps in which a run's work is ordered, by what it can still reveal."""

from __future__ import annotations

from collections.abc import Hashable, Sequence, Set

FIRST_OF_EACH = 1  # one case of each test function, and one config of each kernel
EACH_VALUE = 2  # each value of each parameter of a test or an autotuner, and each dtype
THE_REST = 3

SAMPLED = (FIRST_OF_EACH, EACH_VALUE)


def sample(cases: Sequence[Set[Hashable]], step: int) -> set[int]:
    """The positions of the cases that are due by `step`. Each case is the set of its parameters with their values.

    A step's sample holds those of the steps before it.

    >>> cases = [{("warps", warps), ("block", block)} for warps in (4, 8) for block in (32, 64, 128)]
    >>> [sorted(sample(cases, step)) for step in (FIRST_OF_EACH, EACH_VALUE)]
    [[0], [0, 2, 4]]
    """
    if step == THE_REST or not cases:
        return set(range(len(cases)))
    chosen, seen = {0}, set(cases[0])
    if step == FIRST_OF_EACH:
        return chosen
    for least_news in range(max(map(len, cases)), 0, -1):
        for position, values in enumerate(cases):
            if len(values - seen) >= least_news:
                chosen.add(position)
                seen |= values
    return chosen
