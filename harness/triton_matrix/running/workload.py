"""Judges whether a cell has so much to compile that it pays to look at samples of it first."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from triton_matrix.selection.sampling import function_of

# Two samples cost two more runners, and the sampled tests run again. So the runners add at most a fifteenth.
_LEAST_START_UPS = 30
_LEAST_START_UP_SECONDS = 1


class Workload:
    """Only compiles that are not in the cache count, so a warm rerun has none."""

    def __init__(self) -> None:
        self._start_up_seconds = math.inf
        self._compiles: Counter[str] = Counter()  # by the test that asked for them
        self._cases_left: Counter[str] = Counter()  # by function
        self._ended: defaultdict[str, list[int]] = defaultdict(list)  # the two least counts among a function's cases
        self._tests_left: set[str] = set()

    def note_start(self, tests: Iterable[str], seconds: float) -> None:
        """A runner took this long to list them."""
        if self._start_up_seconds == math.inf:
            self._tests_left = set(tests)
        self._start_up_seconds = min(self._start_up_seconds, seconds)

    def note_compile(self, test: str) -> None:
        if not self._compiles:
            self._cases_left = Counter(map(function_of, self._tests_left))
        self._compiles[test] += 1

    def note_ended(self, test: str) -> None:
        if test in self._tests_left:
            self._tests_left.remove(test)
            if self._compiles:
                function = function_of(test)
                self._cases_left[function] -= 1
                self._ended[function] = sorted([*self._ended[function], self._compiles[test]])[:2]

    @property
    def has_tests_left(self) -> bool:
        """Other than one that is at work. The compiles of those that have begun are in order already."""
        return self._start_up_seconds == math.inf or len(self._tests_left) > 1

    def is_large(self, seconds_per_compile: float) -> bool:
        """A function's first case compiles what the others share, so it takes two to say what is ahead."""
        ahead = sum(min(ended) * self._cases_left[name] for name, ended in self._ended.items() if len(ended) > 1)
        seconds = (self._compiles.total() + ahead) * seconds_per_compile
        return seconds >= _LEAST_START_UPS * max(self._start_up_seconds, _LEAST_START_UP_SECONDS)
