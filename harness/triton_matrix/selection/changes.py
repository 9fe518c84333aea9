"""What differs between a commit and the working tree, untracked files included."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from triton_matrix.config import suggest
from triton_matrix.config.errors import UsageError
from triton_matrix.plan.cells import Plan
from triton_matrix.results.writing import LOCK_FILE
from triton_matrix.selection.history import LastRun
from triton_matrix.selection.suite_version import git

_LEFT_BY_TOOLS = re.compile(r"(^|/)(__pycache__|\.nox|\.hypothesis|[^/]*\.egg-info)/|triton-[^/]*\.jsonl(\.gz)?$")


@dataclass(frozen=True, kw_only=True)
class Changes:
    top: Path  # of the repository, which may hold more than the project
    base: str  # a commit; empty if the ref shares no history with HEAD
    files: tuple[Path, ...] = ()

    def name(self, file: Path) -> str:
        return str(file.relative_to(self.top) if file.is_relative_to(self.top) else file)


def since_ref(plan: Plan, ref: str) -> Changes:
    """Since HEAD parted from `ref`, so that what happened on `ref` meanwhile does not count."""
    top = _top(plan)
    if top is None:
        raise UsageError(f"--changed-since needs git and a repository, and {plan.root} is not in one")
    commit = git(top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    if commit is None:
        refs = git(top, "for-each-ref", "--format=%(refname:short)") or ""
        raise suggest.unknown("git ref", ref, ["HEAD", *refs.split()])
    base = git(top, "merge-base", commit.strip(), "HEAD") or ""
    return _since_commit(plan, top, base.strip()) or Changes(top=top, base="")


def since_run(plan: Plan, last: LastRun) -> Changes | None:
    """The Python files that were edited after the last run, or with no such run, since the last commit."""
    top = _top(plan)
    if top is None:
        return None
    changes = _since_commit(plan, top, last.commit) or _since_commit(plan, top, "HEAD")
    if changes is None:
        return None
    sources = (file for file in changes.files if file.suffix == ".py" and file.is_file())
    return replace(changes, files=tuple(file for file in sources if file.stat().st_mtime > last.time))


def _since_commit(plan: Plan, top: Path, commit: str) -> Changes | None:
    """None if git does not know that commit."""
    if not commit:
        return None
    edited = git(top, "diff", "-z", "--name-only", "--no-renames", commit, "--")
    if edited is None:
        return None
    untracked = git(top, "ls-files", "-z", "--others", "--exclude-standard") or ""
    names = sorted(name for name in (edited + untracked).split("\0") if name and not _LEFT_BY_TOOLS.search(name))
    files = (top / name for name in names)
    return Changes(top=top, base=commit, files=tuple(file for file in files if not _is_our_output(file, plan)))


def python_files(top: Path) -> list[Path]:
    names = git(top, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", "*.py") or ""
    return [top / name for name in names.split("\0") if name]


def _is_our_output(file: Path, plan: Plan) -> bool:
    """Results may be written into the very folder that holds the sources, and then only their names tell them apart."""
    if file.suffix == ".py":
        return False
    if file.name == LOCK_FILE:
        return True
    folders = (place.resolve() for place in (plan.out, plan.cache, *plan.costs))
    return any(file.is_relative_to(folder) and not plan.root.resolve().is_relative_to(folder) for folder in folders)


def _top(plan: Plan) -> Path | None:
    top = git(plan.root, "rev-parse", "--show-toplevel")
    return Path(top.removesuffix("\n")).resolve() if top else None
