"""Patterns that name tests: a node id, a file or a folder, in which a star matches any text."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

from triton_matrix.results.merging import enclosing
from triton_matrix_probe.contract.records import WHOLE_SUITE

_Value = TypeVar("_Value")


class ByTest(Generic[_Value]):
    """Finds the values whose patterns name a test, without trying each pattern on each result."""

    def __init__(self, values_by_pattern: Iterable[tuple[str, _Value]]) -> None:
        self._nodes: defaultdict[str, list[_Value]] = defaultdict(list)
        self._patterns: list[tuple[re.Pattern[str], _Value]] = []
        self._found: dict[str, list[_Value]] = {}
        for pattern, value in values_by_pattern:
            # A star matches any text, unless a backslash comes before it.
            pieces = [piece.replace(r"\*", "*") for piece in re.split(r"(?<!\\)\*", pattern.rstrip("/"))]
            if len(pieces) == 1:
                self._nodes[pieces[0]].append(value)
            else:
                self._patterns.append((re.compile(".*".join(map(re.escape, pieces)), re.DOTALL), value))

    def __getitem__(self, test: str) -> list[_Value]:
        if not self._nodes and not self._patterns:
            return []
        if test not in self._found:
            nodes = [test, *(node for node in enclosing(test) if node != WHOLE_SUITE)]
            found = [value for node in nodes for value in self._nodes.get(node, ())]
            found += [value for pattern, value in self._patterns if any(map(pattern.fullmatch, nodes))]
            self._found[test] = list(dict.fromkeys(found))
        return self._found[test]
