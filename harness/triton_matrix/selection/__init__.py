"""Picks and orders the tests that a run is to give results for.

shards         `--shard`: equal parts by recorded cost
changes        what differs from a git ref
imports        which files a test file reaches
impact         `--changed-since`: the tests that those changes can affect, and why
ordering       the tests most likely to fail go first
sampling       the tests of a sample, and those that a test may rest on
history        what earlier results say
used_files     which files the suite has read and written
moments        whether a file has been touched since some moment
data_files     which state the suite's data is in
edits          whether the project has changed since the command began
libraries      which state the code outside the project is in
suite_version  which version of the suite is being run
"""

from collections.abc import Callable, Mapping, Sequence

from triton_matrix.config.errors import UsageError
from triton_matrix.plan.cells import Plan
from triton_matrix.selection import changes, history, shards
from triton_matrix.selection.impact import Impact
from triton_matrix.selection.ordering import Ordering


class Selector:
    """Make it before the results in `plan.out` are replaced. It raises UsageError for a bad ref or bad costs."""

    def __init__(self, plan: Plan, say: Callable[[str], None]) -> None:
        """`say` prints one line for the user."""
        self._shard = plan.shard
        self._say = say
        self._said: set[str] = set()
        self._ordering = Ordering(plan)
        self._impact = Impact(plan, changes.since_ref(plan, plan.changed_since)) if plan.changed_since else None
        self._costs: Mapping[str, int] = {}
        if plan.shard and plan.shard[1] > 1:
            if any(plan.out.resolve().is_relative_to(place.resolve()) for place in plan.costs):
                raise UsageError("--out lies in --costs, so each shard would split by other costs; use a copy")
            self._costs = history.costs(plan.costs)

    def choose(self, files: Mapping[str, str]) -> Sequence[str]:
        """`files` has each test's absolute path; a file that did not load stands for its tests, with an empty one."""
        chosen = set(files)
        if self._shard:
            # Of all tests: which ones a change affects rests on local files, and so may differ among machines.
            index, count = self._shard
            chosen = shards.split(files, self._costs, count)[index - 1]
        if self._impact:
            reasons = {test: why for test, why in self._impact.reasons(files).items() if test in chosen}
            self._explain(self._impact, reasons)
            chosen = set(reasons)
        return self._ordering.urgent_first({test: file for test, file in files.items() if test in chosen})

    def _explain(self, impact: Impact, reasons: Mapping[str, str]) -> None:
        lines = [impact.summary]
        if not impact.why_everything:
            lines += [f"  {shards.file_of(test)}: {reason}" for test, reason in reasons.items()]
        for line in lines:
            if line not in self._said:
                self._said.add(line)
                self._say(line)
