"""Which Tritons a project says that it supports, and which one it pins. Its files are read, and never run."""

import ast
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from triton_matrix.config.releases import TRITON_DISTRIBUTIONS, Releases
from triton_matrix.config.user_text import read_text, read_toml

_LISTS = ("setup.cfg", "requirements*.txt", "requirements/*.txt", "constraints.txt")
_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock")
_KEY = re.compile(r"^install_requires\s*=")  # in setup.cfg, a requirement may follow it on its line


def triton_range(root: Path, known: Releases) -> SpecifierSet:
    """The first limit that the project puts on Triton, or else through torch; an empty one if it has none."""
    if own := next(_specifiers(root, TRITON_DISTRIBUTIONS), None):
        return own
    torch = next(_specifiers(root, ["torch"]), None)
    public = SpecifierSet(",".join(str(clause).partition("+")[0] for clause in torch or ()))
    tritons = [Version(known.torch[version].triton) for version in public.filter(known.torch)]
    return SpecifierSet(f">={min(tritons)},<={max(tritons)}") if torch and tritons else SpecifierSet()


def words_for(allowed: SpecifierSet, known: Releases) -> list[str]:
    """For each minor in the range, oldest first, the word for its newest release that is allowed."""
    by_minor = {f"{version.major}.{version.minor}": version for version in allowed.filter(known.triton)}
    newest = {f"{version.major}.{version.minor}": version for version in known.triton}
    return [minor if version == newest[minor] else str(version) for minor, version in by_minor.items()]


def pinned_triton(root: Path, known: Releases) -> str:
    """The known release that a requirement or a lock file pins, or else that the pinned torch does; or "".

    A pin outside the project's range is for something else, such as its documentation or one vendor.
    """
    allowed = triton_range(root, known)
    triton = _pinned(root, TRITON_DISTRIBUTIONS, list(allowed.filter(known.triton)))
    if triton:
        return str(triton)
    torch = _pinned(root, ["torch"], [version for version in known.torch if known.torch[version].triton in allowed])
    return known.torch[torch].triton if torch else ""


def _pinned(root: Path, names: Collection[str], releases: Collection[Version]) -> Version | None:
    pins = [clause.version for limit in _specifiers(root, names) for clause in limit if clause.operator == "=="]
    for lock in (root / name for name in _LOCKS if (root / name).is_file()):
        packages = read_toml(lock).get("package", [])
        pins += [package["version"] for package in reversed(packages) if package["name"] in names]  # newest first
    for pin in pins:
        if matching := list(SpecifierSet(f"=={pin.partition('+')[0]}").filter(releases)):
            return max(matching)
    return None


def _specifiers(root: Path, names: Collection[str]) -> Iterator[SpecifierSet]:
    for line in _lines(root):
        with suppress(InvalidRequirement):
            requirement = Requirement(line.strip())
            is_limit = canonicalize_name(requirement.name) in names and requirement.specifier
            if is_limit and (not requirement.marker or requirement.marker.evaluate({"sys_platform": "linux"})):
                yield requirement.specifier


def _lines(root: Path) -> Iterator[str]:
    """All that may be a requirement, starting with what the project's users get."""
    tables = read_toml(root / "pyproject.toml") if (root / "pyproject.toml").is_file() else {}
    yield from tables.get("project", {}).get("dependencies", [])
    if (root / "setup.py").is_file():
        with suppress(SyntaxError):
            nodes = ast.walk(ast.parse((root / "setup.py").read_bytes()))
            yield from (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    for lists in (tables.get("project", {}).get("optional-dependencies", {}), tables.get("dependency-groups", {})):
        yield from (line for lines in lists.values() for line in lines if isinstance(line, str))
    for file in (file for pattern in _LISTS for file in sorted(root.glob(pattern))):
        lines = (_KEY.sub("", line) for line in read_text(file).splitlines())
        yield from (line.partition("#")[0].rstrip(" \\") for line in lines)
