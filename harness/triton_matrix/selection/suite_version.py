"""Says which version of the suite is being run, so that results of two versions are not merged unawares."""

import itertools
import os
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from triton_matrix.plan.cells import Plan
from triton_matrix_probe.contract.digests import digest, digest_of_file

_NEVER_INPUT = ("__pycache__", "node_modules", ".egg-info", ".jsonl", ".pyc")
# These count only if git tracks them, since suites and builds also write such files.
_DATA = (".json", ".yaml", ".yml", ".csv", ".ini", ".cfg", ".npy", ".npz", ".pt", ".pkl", ".safetensors", ".j2")
OTHER_CODE = (".pyx", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".ttir", ".ttgir", ".mlir", ".ll", ".ptx")

_CASE_SUFFIXES = (".toml", ".yaml", ".yml")
OUR_OWN = ("/pyproject.toml", "/expectations.toml")
_MOST_FILES = 50_000  # past this, the directory is not a project, and only the tests' own are looked at


def files_of(plan: Plan) -> tuple[list[str], set[str]]:
    """The suite's files, and those among them that lie with the tests that were named."""
    skipped = {str(plan.cache)}  # not `plan.out`, which may be a folder of sources
    named = {Path(os.path.normpath(plan.root / path.partition("::")[0])) for path in plan.paths}
    beside_tests = {file for path in named for file in _files(path, skipped)}
    in_project = set(itertools.islice(_files(plan.root, skipped), _MOST_FILES))
    return sorted(beside_tests | in_project if len(in_project) < _MOST_FILES else beside_tests), beside_tests


def of(plan: Plan) -> str:
    """As `Cell.suite` has it."""
    files, beside_tests = files_of(plan)
    cases = {file for file in beside_tests if file.endswith(_CASE_SUFFIXES) and not file.endswith(OUR_OWN)}
    commit = git(plan.root, "rev-parse", "--short=12", "--verify", "HEAD")
    if not commit:
        return _sources_digest(plan.root, files, cases)
    tracked = paths_from_git(plan.root, "ls-files")
    changed = paths_from_git(plan.root, "diff", "--name-only", "--relative", "HEAD")
    # git names a submodule, and not the files that have changed in it.
    submodules = tuple(f"{path}/" for path in changed if os.path.isdir(path))
    changed |= {file for file in files if file.startswith(submodules)}
    untracked = paths_from_git(plan.root, "ls-files", "--others", "--exclude-standard") | (beside_tests - tracked)
    cases |= {file for file in changed if file.endswith((*_DATA, *OTHER_CODE))}
    edits = _sources_digest(plan.root, changed | (untracked & set(files)), cases)
    return f"{commit.strip()}+{edits[:8]}" if edits else commit.strip()


def git(root: Path, *arguments: str) -> str | None:
    """Its output, or None if it fails or is not installed."""
    try:
        done = subprocess.run(["git", *arguments], cwd=root, capture_output=True, stdin=subprocess.DEVNULL)
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout)


def paths_from_git(root: Path, command: str, *arguments: str) -> set[str]:
    return {str(root / name) for name in (git(root, command, "-z", *arguments) or "").split("\0") if name}


def _sources_digest(root: Path, files: Iterable[str], cases: set[str]) -> str:
    """Of code and tables of cases alone, so that writing a report or a setting does not make it another suite."""
    sources = sorted(Path(file) for file in files if file.endswith(".py") or file in cases)
    named = [(str(file.relative_to(root)) if file.is_relative_to(root) else file.name, file) for file in sources]
    contents = [(name, digest_of_file(file) if file.is_file() else "") for name, file in named]
    return digest(contents, length=12) if contents else ""


def _files(path: Path, skipped: set[str]) -> Iterator[str]:
    """For a file, it and its neighbours."""
    for folder, folders, names in os.walk(path if path.is_dir() else path.parent):
        if "pyvenv.cfg" in names or "conda-meta" in folders or folder in skipped:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if path.is_dir() and _may_be_input(name))
        yield from (os.path.join(folder, name) for name in names if _may_be_input(name))


def _may_be_input(name: str) -> bool:
    return not name.startswith(".") and not name.endswith(_NEVER_INPUT)
