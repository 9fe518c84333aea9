"""Keeps a project's compiled extensions from being imported by a torch that they were not built for.

An editable installation builds them in the source tree, which all environments share. So the tree serves one torch at
a time, and a record in the cache says which.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from triton_matrix.config import atomic
from triton_matrix.config.errors import NotRunError
from triton_matrix.environments import base_python, fingerprints, storage
from triton_matrix.plan import project
from triton_matrix.plan.cells import EnvironmentSpec, Project
from triton_matrix_probe.contract.digests import digest, stamp

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cu", ".cuh", ".hip", ".pyx", ".rs")
_BINARY = ".so"


@dataclass(frozen=True, kw_only=True)
class _Build:
    """What the last installation of a project left in its tree."""

    venv: str
    torch: str
    conditions: str
    sources: str
    binaries: str  # empty if it compiled nothing


@contextmanager
def turn(spec: EnvironmentSpec, venv: Path | None, cache: Path) -> Iterator[bool]:
    """Surrounds all that may install the project, and says whether it must be installed anew.

    Afterwards the extensions stay as they are for as long as this process lives, unless `venv` is None.
    """
    if not spec.project or not project.is_package(spec.project) or not _stamps(spec.project.root, _SOURCES, cache):
        yield False
        return
    root, record = spec.project.root, _record_file(spec.project.root, cache)
    with storage.sole_builder(record):
        last = _read(record)
        was_compiling = bool(last and last.binaries)
        outdated = last is None or (was_compiling and not _serves(last, spec, venv, cache))
        if outdated and last:
            with storage.unless_in_use(record) as is_free:
                if not is_free:
                    raise NotRunError(
                        f"the project's compiled extensions are in use as built for torch {last.torch}, and its tree "
                        "holds one build; run one torch at a time, or each in its own checkout"
                    )
            record.unlink()  # in case the build fails half way
        before = _stamps(root, (_BINARY,), cache)
        yield outdated
        after = _stamps(root, (_BINARY,), cache)
        compiles = was_compiling or after != before
        if outdated or after != before:
            build = _Build(
                venv=str(venv or ""),
                torch=spec.torch,
                conditions=_conditions(spec, venv),
                sources=digest(_stamps(root, _SOURCES, cache)),
                binaries=digest(after) if compiles else "",
            )
            atomic.write_whole(record, json.dumps(vars(build)).encode())
        if compiles and venv:
            storage.mark_in_use(record)


def copy_installation(spec: EnvironmentSpec, venv: Path, cache: Path) -> bool:
    """During a `turn`, installs the project as it is in an environment that has built it, if there is one.

    Building again is slow, and would replace its extensions under the tests that are running there.
    """
    assert spec.project
    builder = _builder(spec, cache)
    if builder is None:
        return False
    site = storage.site_packages(builder)
    installed = project.installed(Project(root=spec.project.root), site)
    if installed is None:
        return False
    for file in installed.files or ():
        source, target = site / file, storage.site_packages(venv) / file
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
        if ".." in file.parts:  # a script, which names its interpreter
            target.write_bytes(source.read_bytes().replace(os.fsencode(builder), os.fsencode(venv)))
    return True


def note_installation(spec: EnvironmentSpec, venv: Path, cache: Path) -> None:
    """The project has been built in `venv`, for the environments that differ from it only in what is added."""
    record = _builder_file(spec, cache)
    record.parent.mkdir(parents=True, exist_ok=True)
    atomic.write_whole(record, os.fsencode(venv))


def _builder(spec: EnvironmentSpec, cache: Path) -> Path | None:
    assert spec.project
    last = _read(_record_file(spec.project.root, cache))
    if last and last.binaries:
        return Path(last.venv) if last.venv else None
    may_need_compiling = last is None and _stamps(spec.project.root, _SOURCES, cache)
    if may_need_compiling or not _builder_file(spec, cache).is_file():
        return None
    builder = Path(os.fsdecode(_builder_file(spec, cache).read_bytes()))
    storage.mark_in_use(builder)
    return builder if (builder / storage.MARKER).exists() else None


def _builder_file(spec: EnvironmentSpec, cache: Path) -> Path:
    assert spec.project
    built_with = (spec.name, spec.torch_requirement, base_python.of(spec), project.inputs(spec.project))
    return cache / "extensions" / f"builder-{digest(built_with, length=fingerprints.LENGTH)}"


def _serves(last: _Build, spec: EnvironmentSpec, venv: Path | None, cache: Path) -> bool:
    assert spec.project
    root = spec.project.root
    return (
        bool(last.venv)
        and Path(last.venv, storage.MARKER).exists()
        and last.conditions == _conditions(spec, venv)
        and last.sources == digest(_stamps(root, _SOURCES, cache))
        and last.binaries == digest(_stamps(root, (_BINARY,), cache))
    )


def _conditions(spec: EnvironmentSpec, venv: Path | None) -> str:
    """Equal for environments that can share extensions. Where the spec leaves torch open, no other one can."""
    assert spec.project
    is_exact = "==" in spec.torch_requirement and "*" not in spec.torch_requirement
    return digest(spec.torch_requirement if is_exact else venv, base_python.of(spec), project.inputs(spec.project))


def _stamps(root: Path, suffixes: tuple[str, ...], cache: Path) -> list[object]:
    found: list[object] = []
    for folder, subfolders, names in os.walk(root):
        if "pyvenv.cfg" in names or "conda-meta" in subfolders or Path(folder) == cache:
            subfolders.clear()
            continue
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        found += [(folder, name, stamp(Path(folder, name))) for name in sorted(names) if name.endswith(suffixes)]
    return found


def _record_file(root: Path, cache: Path) -> Path:
    return cache / "extensions" / f"{digest(root.resolve(), length=fingerprints.LENGTH)}.json"


def _read(record: Path) -> _Build | None:
    try:
        return _Build(**json.loads(record.read_bytes()))
    except (OSError, TypeError, ValueError):
        return None
