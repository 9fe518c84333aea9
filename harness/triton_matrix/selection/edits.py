"""Notices an edit to the project while a command runs. Results from then on may be of either version of the suite."""

import os

from triton_matrix.plan.cells import Plan
from triton_matrix.selection import suite_version
from triton_matrix.selection.moments import Moment
from triton_matrix.selection.used_files import UsedFiles
from triton_matrix_probe.contract.digests import digest_of_file


class Edits:
    """It leaves out new files, ignored ones and untracked data, since builds and a suite's programs write those."""

    def __init__(self, plan: Plan) -> None:
        self._root = plan.root
        self._commit = (suite_version.git(plan.root, "rev-parse", "--verify", "HEAD") or "").strip()
        files = set(suite_version.files_of(plan)[0])
        if self._commit:
            files &= suite_version.paths_from_git(plan.root, "ls-files", "--others", "--exclude-standard")
        self._untracked_code = {file for file in files if file.endswith(".py")}
        self._watched = self._untracked_code | suite_version.paths_from_git(plan.root, "ls-files")
        self._beginning = Moment(self._watched)
        self._at_first = self._state()

    def so_far(self, used: UsedFiles) -> list[str]:
        """To code, and to the data that the suite has read. What it has written is no edit."""
        inputs = {file for file in self._watched - used.written if file.endswith(".py") or file in used.read}
        # Staging or committing a file changes what git says of it, but does not touch it.
        if not (touched := set(filter(self._beginning.touched_since, inputs))):
            return []
        changed = {file for file, _ in self._state() ^ self._at_first}
        return sorted(os.path.relpath(file, self._root) for file in touched & changed)

    def _state(self) -> set[tuple[str, str]]:
        """Each file that is not as the first commit has it, with its content's digest."""
        files = set(self._untracked_code)
        if self._commit:
            options = ("--name-only", "--no-renames", "--relative")
            files |= suite_version.paths_from_git(self._root, "diff", *options, self._commit, "--")
        return {(file, _content(file)) for file in files}


def _content(file: str) -> str:
    try:
        return digest_of_file(file) if os.path.isfile(file) else ""
    except OSError:  # it may not be read, or has just been removed
        return ""
