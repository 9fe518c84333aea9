"""`--python`: uses an environment that exists, without uv and without writing to it."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from triton_matrix.config import atomic, releases
from triton_matrix.config.credentials import redact
from triton_matrix.config.errors import NotRunError
from triton_matrix.environments import fingerprints
from triton_matrix.plan import project
from triton_matrix.plan.cells import Environment, EnvironmentSpec
from triton_matrix_probe.contract.digests import digest, stamp

_SITES = ("site-packages", "dist-packages")
_PATH_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE")


@dataclass(frozen=True, kw_only=True)
class _Memo:
    """What an inspection found. It holds for as long as the fingerprint of these places stays the same."""

    environment: dict[str, Any]
    installed: list[str]
    path: list[str]
    triton: str


def borrow(spec: EnvironmentSpec, python: Path, cache: Path) -> Environment:
    root = spec.project.root.resolve() if spec.project else Path.cwd()
    folders = [_folders_in(name, root) for name in _PATH_VARIABLES]
    key = digest(python, folders, os.environ.get("PYTHONNOUSERSITE"), length=fingerprints.LENGTH)
    file = cache / "inspected" / f"{key}.json"
    memo = _remembered(file, python, root)
    if memo is None:
        memo = _inspect(python, root)
        file.parent.mkdir(parents=True, exist_ok=True)
        atomic.write_whole(file, json.dumps(vars(memo), default=str).encode())
    for requirement in spec.requirements:
        if not _is_met(requirement, memo.installed):
            raise NotRunError(f"{python} lacks {redact(requirement)}, and --python installs nothing")
    required = project.static_requirements(spec.project) if spec.project else []
    return replace(
        Environment(**memo.environment),
        python=python,
        declared_triton=project.declared_triton(required),
        import_path=tuple(memo.path),
    )


def _folders_in(variable: str, root: Path) -> list[str]:
    """Only a relative one makes what imports depend on the project, so most projects share one inspection."""
    value = os.environ.get(variable)
    return [os.path.join(root, entry) for entry in value.split(os.pathsep)] if value else []


def _remembered(file: Path, python: Path, root: Path) -> _Memo | None:
    try:
        memo = _Memo(**json.loads(file.read_bytes()))
        fingerprint = Environment(**memo.environment).fingerprint
    except (OSError, TypeError, ValueError):
        return None
    return memo if fingerprint == _fingerprint(python, root, memo.path, memo.triton) else None


def _inspect(python: Path, root: Path) -> _Memo:
    from triton_matrix.environments import inspection

    try:
        seen = inspection.inspect(python, cwd=root, variables={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"})
    except NotRunError as error:
        raise NotRunError(f"{python}: {error}") from None
    path, triton = [*seen.path, *map(str, seen.editable)], seen.triton.directory
    fingerprint = _fingerprint(python, root, path, triton)  # before hashing, so that a change meanwhile is seen later
    found = inspection.environment(python, seen)
    torch_index = _index_of(seen.torch.distributions.get("torch", ""))
    environment = replace(found, fingerprint=fingerprint, borrowed=True, torch_index=torch_index)
    return _Memo(environment=vars(environment), installed=seen.installed, path=path, triton=triton)


def _index_of(version: str) -> str:
    """Where a torch release came from. PyPI takes no version with a build tag, and PyTorch's indexes have only such."""
    release, _, build = version.partition("+")
    is_official = release.replace(".", "").isdigit() and releases.BUILD_TAG.fullmatch(build)
    return releases.official_index(build) if is_official else ""


def _is_met(line: str, installed: list[str]) -> bool:
    """As far as versions can tell: a path, a URL or a condition is taken on trust."""
    if "://" in line or ";" in line:
        return True
    wanted = Requirement(line)
    return any(
        canonicalize_name(name) == canonicalize_name(wanted.name)
        and wanted.specifier.contains(version, prereleases=True)
        for name, _, version in (each.partition("==") for each in installed)
    )


def _fingerprint(python: Path, root: Path, path: list[str], triton: str) -> str:
    """Changes when anything that can be imported does, but for the project's own sources."""
    parts: list[object] = [stamp(python), stamp(python.parents[1] / "pyvenv.cfg")]
    parts.append(fingerprints.of_tree(triton))
    for entry in dict.fromkeys(Path(os.path.normpath(root / entry)) for entry in path):
        if (entry / "os.py").exists() or entry.name == "lib-dynload":
            continue  # the standard library changes with the interpreter
        if entry.name in _SITES or not entry.resolve().is_relative_to(root):
            parts.append(fingerprints.of_importable(entry, ignored=root))
    return digest(parts, length=fingerprints.LENGTH)
