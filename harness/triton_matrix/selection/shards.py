"""Splits tests into parts of about equal cost. The split depends on nothing but its arguments, nor on their order."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import median_low

# A file that outweighs a shard is cut into pieces of at most this fraction of one.
_PIECES_PER_SHARD = 8


def file_of(test: str) -> str:
    return test.partition("::")[0]


def split(tests: Iterable[str], costs: Mapping[str, int], count: int) -> list[set[str]]:
    """Each test lands in exactly one of `count` parts.

    >>> [sorted(part) for part in split(["a::1", "a::2", "b::1"], {"a::1": 5, "a::2": 5, "b::1": 10}, 2)]
    [['a::1', 'a::2'], ['b::1']]
    """
    files = defaultdict(list)
    for test in sorted(tests):
        files[file_of(test)].append(test)
    cost = _with_guesses(files.values(), costs)
    share = sum(cost.values()) / count
    pieces = [
        (sum(map(cost.__getitem__, piece)), piece) for file in files.values() for piece in _cut(file, cost, share)
    ]

    parts: list[set[str]] = [set() for _ in range(count)]
    loads = [(0, index) for index in range(count)]
    for weight, piece in sorted(pieces, key=lambda item: (-item[0], item[1][0])):
        load, lightest = loads[0]
        parts[lightest].update(piece)
        heapq.heapreplace(loads, (load + weight, lightest))
    return parts


def _with_guesses(files: Iterable[list[str]], costs: Mapping[str, int]) -> dict[str, int]:
    """A new test is taken to cost as much as a typical one of its file, or else of the suite."""
    typical = median_low(costs.values() or [1])
    guessed: dict[str, int] = {}
    for tests in files:
        guess = median_low([costs[test] for test in tests if test in costs] or [typical])
        guessed |= {test: max(costs.get(test, guess), 1) for test in tests}
    return guessed


def _cut(tests: list[str], cost: Mapping[str, int], share: float) -> Iterator[list[str]]:
    """Neighbours stay together, since they mostly launch the same kernels."""
    limit = share if sum(cost[test] for test in tests) <= share else share / _PIECES_PER_SHARD
    piece: list[str] = []
    weight = 0
    for test in tests:
        if piece and weight + cost[test] > limit:
            yield piece
            piece, weight = [], 0
        piece.append(test)
        weight += cost[test]
    yield piece
