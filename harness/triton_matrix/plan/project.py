"""What the project under test asks to have installed."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from triton_matrix.config import suggest, user_text
from triton_matrix.config.credentials import redact
from triton_matrix.config.errors import UsageError
from triton_matrix.config.releases import TRITON_DISTRIBUTIONS
from triton_matrix.plan.cells import Project

if TYPE_CHECKING:
    from importlib.metadata import Distribution

# Editing these tables must not cost a new environment. Any other may belong to a build back end.
_TOOLS_THAT_DO_NOT_BUILD = {"triton-matrix", "pytest", "ruff", "mypy", "pyright", "black", "isort", "coverage"}
_BUILD_FILES = ("setup.py", "setup.cfg", "requirements*.txt", "requirements/*.txt")


def pyproject(project: Project) -> dict[str, Any]:
    path = project.root / "pyproject.toml"
    return user_text.read_toml(path) if path.is_file() else {}


def is_package(project: Project) -> bool:
    """Whether the project itself is to be installed. A pyproject.toml with only tools' settings says no."""
    tables = pyproject(project)
    tools = tables.get("tool", {})
    opts_out = tools.get("uv", {}).get("package") is False or tools.get("poetry", {}).get("package-mode") is False
    if not project.install or opts_out:
        return False
    return (
        "project" in tables
        or (project.root / "setup.py").is_file()
        or ("build-system" in tables and ("poetry" in tools or (project.root / "setup.cfg").is_file()))
    )


def only_lists_dependencies(project: Project) -> bool:
    """Whether it has a [project] table and no word on how to build it."""
    return "build-system" not in pyproject(project) and not (project.root / "setup.py").is_file()


def has_byte_order_mark(project: Project) -> bool:
    path = project.root / "pyproject.toml"
    return path.is_file() and json.detect_encoding(path.read_bytes()) != "utf-8"


def inputs(project: Project) -> object:
    """Everything about the project that an environment depends on. None lets projects share one."""
    tables = pyproject(project)
    if not project.install or not ("project" in tables or is_package(project)):
        return (groups(project), tables.get("tool", {}).get("uv")) if project.groups else None
    tools = {name: table for name, table in tables.get("tool", {}).items() if name not in _TOOLS_THAT_DO_NOT_BUILD}
    files = [path.read_bytes().hex() for pattern in _BUILD_FILES for path in sorted(project.root.glob(pattern))]
    return project.root, project.extras, project.groups, {**tables, "tool": tools}, files


def check(project: Project) -> None:
    """Raises UsageError for an extra or a group that pyproject.toml rules out."""
    groups(project)
    table = pyproject(project).get("project")
    if table and "optional-dependencies" not in table.get("dynamic", []):
        _check_extras(project.extras, table.get("optional-dependencies", {}))
    elif not is_package(project):
        _check_extras(project.extras, [])


def groups(project: Project) -> list[str]:
    """The requirements of the chosen dependency groups."""
    if not project.groups:
        return []
    import dependency_groups

    defined = pyproject(project).get("dependency-groups", {})
    for group in project.groups:
        if canonicalize_name(group) not in map(canonicalize_name, defined):
            raise suggest.unknown("dependency group", group, defined)
    try:
        return list(dependency_groups.resolve(defined, *project.groups))
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(f"[dependency-groups] in pyproject.toml: {redact(str(error)).splitlines()[0]}") from None


def installed(project: Project, site_packages: Path) -> "Distribution | None":
    """The project's editable installation in an environment."""
    from importlib.metadata import distributions

    for distribution in distributions(path=[str(site_packages)]):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if local_path(origin.get("url", "")) == project.root.resolve():
            return distribution
    return None


def requirements(project: Project, built: "Distribution | None", python: str) -> tuple[str, list[Requirement]]:
    """The project's name, and what it requires on this version of Python with the chosen extras and groups."""
    table = pyproject(project).get("project", {}) if project.install else {}
    if built:
        name, required = built.name, built.requires or []
        by_extra = dict.fromkeys(built.metadata.get_all("Provides-Extra", []), required)
    else:
        name, required = table.get("name", ""), table.get("dependencies", [])
        by_extra = table.get("optional-dependencies", {})
    by_extra = {canonicalize_name(extra): lines for extra, lines in by_extra.items()}
    if project.install:
        _check_extras(project.extras, by_extra)

    markers = {"python_full_version": python, "python_version": ".".join(python.split(".")[:2])}
    found: dict[str, Requirement] = {}
    extras = ["", *map(canonicalize_name, project.extras)]
    for extra in extras:  # grows, since an extra or a group may ask for other extras of the project
        lines = by_extra.get(extra, []) if extra else [*required, *groups(project)]
        for requirement in map(_parse, lines):
            if requirement.marker and not requirement.marker.evaluate({**markers, "extra": extra}):
                continue
            requirement.marker = None
            if canonicalize_name(requirement.name) == canonicalize_name(name):
                extras += sorted(set(map(canonicalize_name, requirement.extras)) - set(extras))
            else:
                found[str(requirement)] = requirement
    return name, list(found.values())


def static_requirements(project: Project) -> list[Requirement]:
    """What pyproject.toml lists as dependencies, for when nothing is built."""
    return list(map(_parse, pyproject(project).get("project", {}).get("dependencies", [])))


def declared_triton(required: Iterable[Requirement]) -> str:
    """The project's own requirement on Triton, such as "triton>=3.0"."""
    return next((redact(str(each)) for each in required if canonicalize_name(each.name) in TRITON_DISTRIBUTIONS), "")


def uv_sources(project: Project) -> tuple[dict[str, Any], list[Mapping[str, Any]]]:
    """Where `[tool.uv]` says that the project's dependencies come from: its sources, and its indexes."""
    settings = pyproject(project).get("tool", {}).get("uv", {})
    members = {
        canonicalize_name(pyproject(Project(root=folder)).get("project", {}).get("name", "")): folder
        for pattern in settings.get("workspace", {}).get("members", [])
        for folder in project.root.glob(f"{pattern}/")
    }
    sources: dict[str, Any] = {}
    for name, source in settings.get("sources", {}).items():
        name = canonicalize_name(name)
        if not isinstance(source, dict) or {"extra", "group"} & source.keys():
            continue  # alternatives, which projects keep for the builds of torch
        if "path" in source:
            sources[name] = {**source, "path": str((project.root / source["path"]).resolve())}
        elif "workspace" not in source:
            sources[name] = source
        elif name in members:
            sources[name] = {"path": str(members[name]), "editable": True}
    return sources, settings.get("index", [])


def local_path(requirement: str) -> Path | None:
    """The file or directory that a requirement or a URL points to, if it is on this machine."""
    found = re.search(r"(?<!\+)file://(/[^\s#]*)", requirement)
    return Path(unquote(found[1])).resolve() if found else None


def _check_extras(extras: Iterable[str], defined: Iterable[str]) -> None:
    for extra in extras:
        if canonicalize_name(extra) not in map(canonicalize_name, defined):
            raise suggest.unknown("extra", extra, defined)


def _parse(line: str) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement:
        raise UsageError(f"the project's dependency {redact(line)!r} is not a valid requirement") from None
