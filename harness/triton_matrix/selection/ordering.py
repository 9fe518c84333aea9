"""Puts the tests first that are most likely to fail: those that did last time, and then those near an edit."""

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from triton_matrix.plan.cells import Plan
from triton_matrix.selection import changes, history
from triton_matrix.selection.imports import Imports

# Further off than this, a library's tests all reach the same files.
_MOST_IMPORTS = 2


class Ordering:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._last = history.last_run(plan.out)

    def urgent_first(self, files: Mapping[str, str]) -> list[str]:
        """Whole files move, and a file's tests keep their order, since they may rest on each other."""
        distinct = set(files.values())
        if len(distinct) < 2:
            return list(files)
        failed = {files[test] for test in self._last.failed & files.keys()}
        rank = {file: (file not in failed, self._imports_to_an_edit(file)) for file in distinct}
        return sorted(files, key=lambda test: rank[files[test]])

    def _imports_to_an_edit(self, test_file: str) -> float:
        if not test_file or not self._edits:
            return math.inf
        reached = self._imports.reached(Path(test_file).resolve(), _MOST_IMPORTS)
        return min((reached[file] for file in self._edits.files if file in reached), default=math.inf)

    @cached_property
    def _edits(self) -> changes.Changes | None:
        """None if nothing was edited. With `--changed-since` every chosen test is near a change already."""
        if self._plan.changed_since:
            return None
        edits = changes.since_run(self._plan, self._last)
        return edits if edits and edits.files else None

    @cached_property
    def _imports(self) -> Imports:
        assert self._edits
        return Imports(changes.python_files(self._edits.top))
