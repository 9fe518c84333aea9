"""Picks and orders the tests that a run is to give results for.

shards        `--shard`: equal parts by recorded cost
changes       what differs from a git ref
impact        `--changed-since`: the tests that those changes can affect, and why
imports       which files a test file reaches
kernel_edits  edits that lie wholly inside kernels, and the kernels that call those
history       what earlier results say
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from triton_matrix.config.errors import UsageError
from triton_matrix.plan.cells import Plan, PlannedCell
from triton_matrix.running.progress import Progress
from triton_matrix.selection import changes, history, shards

if TYPE_CHECKING:
    from triton_matrix.selection.impact import Impact


class Selector:
    """Make it before the results in `plan.out` are replaced. It raises UsageError for a bad ref or bad costs."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._last = history.last_run(plan.out)
        self._changes = changes.since_ref(plan, plan.changed_since) if plan.changed_since else None
        self._said: set[str] = set()
        self._costs: Mapping[str, int] = {}
        if plan.shard and plan.shard[1] > 1:
            if any(plan.out.resolve().is_relative_to(place.resolve()) for place in plan.costs):
                raise UsageError("--out lies in --costs, so each shard would split by other costs; use a copy")
            self._costs = history.costs(plan.costs)

    def choose(self, cell: PlannedCell, files: Mapping[str, str]) -> Sequence[str]:
        """`files` has each test's absolute path; a file that did not load stands for its tests, with an empty one."""
        chosen = set(files)
        if self._plan.shard:
            # Of all tests: which ones a change affects rests on local files, and so may differ among machines.
            index, count = self._plan.shard
            chosen = shards.split(files, self._costs, count)[index - 1]
        if self._impact:
            reasons = {test: why for test, why in self._impact.reasons(cell, files).items() if test in chosen}
            self._explain(reasons)
            chosen = set(reasons)
        return self._urgent_first({test: file for test, file in files.items() if test in chosen})

    @cached_property
    def _impact(self) -> "Impact | None":
        if self._changes is None:
            return None
        from triton_matrix.selection.impact import Impact

        return Impact(self._plan, self._changes)

    @cached_property
    def _fresh(self) -> "Impact | None":
        """Of the edits made since the last run. A rerun with none is spared all parsing."""
        edits = None if self._changes else changes.since_run(self._plan, self._last)
        if not edits or not edits.files:
            return None
        from triton_matrix.selection.impact import Impact

        return Impact(self._plan, edits)

    def _urgent_first(self, files: Mapping[str, str]) -> list[str]:
        """Whole files move, and a file's tests keep their order, since they may rest on each other."""
        distinct = set(files.values())
        if len(distinct) < 2:
            return list(files)
        failed = {files[test] for test in self._last.failed & files.keys()}
        near = self._fresh.nearest(files) if self._fresh else {}
        rank = {file: (file not in failed, near.get(file, float("inf"))) for file in distinct}
        return sorted(files, key=lambda test: rank[files[test]])

    def _explain(self, reasons: Mapping[str, str]) -> None:
        assert self._impact
        lines = [self._impact.summary]
        if not self._impact.everything:
            lines += [f"  {shards.file_of(test)}: {reason}" for test, reason in reasons.items()]
        for line in lines:
            if line not in self._said:
                self._said.add(line)
                Progress().say(line)
