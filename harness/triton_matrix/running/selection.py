"""Picks and orders the tests that a run is to give results for."""

from collections.abc import Mapping, Sequence

from triton_matrix.cells import Plan, PlannedCell


class Selector:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def choose(self, cell: PlannedCell, files: Mapping[str, str]) -> Sequence[str]:
        """`files` has each test's absolute path; a file that did not load stands for its tests, with an empty one."""
        if self._plan.shard:
            index, count = self._plan.shard
            return sorted(files)[index - 1 :: count]
        return list(files)
