"""Notices an edit to the project while a command runs. Results from then on may be of either version of the suite."""

import os
from collections.abc import Iterable
from pathlib import Path

from triton_matrix.plan.cells import Plan
from triton_matrix.selection import imports, suite_version
from triton_matrix_probe.contract.digests import digest_of_file
from triton_matrix_probe.contract.records import WRITTEN


class Edits:
    """It leaves out new files, ignored ones and untracked data, since builds and a suite's programs write those."""

    def __init__(self, plan: Plan) -> None:
        self._root = plan.root
        self._commit = (suite_version.git(plan.root, "rev-parse", "--verify", "HEAD") or "").strip()
        files = set(suite_version.files_of(plan)[0])
        if self._commit:
            files &= suite_version.paths_from_git(plan.root, "ls-files", "--others", "--exclude-standard")
        self._untracked_code = {file for file in files if file.endswith(".py")}
        watched = self._untracked_code | suite_version.paths_from_git(plan.root, "ls-files")
        self._stamps = {file: _stamp(file) for file in watched}
        self._at_first = self._state()

    def so_far(self, listings: Iterable[Path]) -> list[str]:
        """To code, and to the data that runners have listed as read. What they have listed as written is no edit."""
        listed = {os.fsdecode(name) for listing in listings for name in imports.read(listing).split(b"\0")}
        # Staging or committing a file changes what git says of it, but does not touch it.
        touched = {file for file, stamp in self._stamps.items() if _stamp(file) != stamp}
        changed = {file for file, _ in self._state() ^ self._at_first if file in touched}
        changed = {file for file in changed if WRITTEN + file not in listed}
        return sorted(os.path.relpath(file, self._root) for file in changed if file.endswith(".py") or file in listed)

    def _state(self) -> set[tuple[str, str]]:
        """Each file that is not as the first commit has it, with its content's digest."""
        files = set(self._untracked_code)
        if self._commit:
            options = ("--name-only", "--no-renames", "--relative")
            files |= suite_version.paths_from_git(self._root, "diff", *options, self._commit, "--")
        return {(file, _content(file)) for file in files}


def _stamp(file: str) -> tuple[int, int] | None:
    """No program can set this time back, as it can the time of modification."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_size, status.st_ctime_ns


def _content(file: str) -> str:
    try:
        return digest_of_file(file) if os.path.isfile(file) else ""
    except OSError:  # it may not be read, or has just been removed
        return ""
