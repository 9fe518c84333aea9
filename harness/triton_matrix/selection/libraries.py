"""Says which state the code under test is in, where it lies outside the project.

Each library gets names, and under each the digest of its sources. Two results are of different code if they have one
name with two digests. Paths play no part, so equal checkouts on two machines agree.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from triton_matrix.environments import fingerprints
from triton_matrix.plan.cells import Environment, EnvironmentSpec, Plan
from triton_matrix.selection import imports, suite_version
from triton_matrix.selection.used_files import UsedFiles
from triton_matrix_probe.contract.digests import digest, digest_of_bytes

_SOURCES = (".py", ".json", ".toml", ".yaml", ".yml")
# These are what a matrix varies, or what runs it.
_TOOLCHAIN = frozenset(["torch", "triton", "nvidia", "pytest", "_pytest", "triton_matrix", "triton_matrix_probe"])
_IMPORTS_TRITON = re.compile(rb"^\s*(?:import|from) triton\b", re.MULTILINE)
# As in `pythonpath = ../lib` or `sys.path.insert(0, "../lib")`.
_PATH_UPWARD = re.compile(r"(?<![\w./])(?:\.\./)+[\w./-]+")


@dataclass(frozen=True)
class _Library:
    digest: str
    has_kernels: bool
    files: tuple[Path, ...]


class Libraries:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._root = plan.root.resolve()
        self._read = cache(_read)

    def digests(self, spec: EnvironmentSpec, environment: Environment, pythonpath: str) -> dict[str, str]:
        """As `Cell.libraries` has them."""
        modules = self._modules([*filter(None, pythonpath.split(os.pathsep)), *environment.import_path])
        releases = {folder: _releases(folder) for folder in {path.parent for path in modules.values()}}
        asked_for = {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in spec.requirements}
        # A folder that nothing was installed into holds the user's own code, which may be loaded by a computed name.
        loose = (name for name, path in modules.items() if not _is_site(path.parent))
        waiting = [*self._named_by_project, *(name for name in loose if self._read(modules[name]).has_kernels)]
        found: dict[str, str] = {}
        for name in waiting:  # grows as imports are found
            if not (path := modules.pop(name, None)):
                continue
            library, release = self._read(path), releases[path.parent].get(path.name)
            is_under_test = release is None or library.has_kernels or release[0] in asked_for
            if release is None:
                found[name] = library.digest
            else:
                found[f"{name} {release[1]}"] = library.digest
                if is_under_test:  # an index may give another release to go with another torch
                    found[f"{name} (with Triton {environment.triton} and torch {environment.torch})"] = library.digest
            if is_under_test:
                waiting += _top_names(library.files)
        return dict(sorted(found.items()))

    def _modules(self, import_path: list[str]) -> dict[str, Path]:
        """Each name that can be imported from outside the project, with its file or folder."""
        found: dict[str, Path] = {}
        for folder in [self._root, *self._named_folders, *self._with_editable_sources(import_path)]:
            if (folder / "os.py").exists():
                continue  # the standard library
            for path in _children(folder):
                name = path.name.removesuffix(".py")
                is_module = name.isidentifier() and name != "__pycache__" and (path.suffix or path.is_dir())
                is_outside = _is_site(folder) or not path.resolve().is_relative_to(self._root)
                if is_module and is_outside and name not in _TOOLCHAIN and path.resolve() not in self._root.parents:
                    found.setdefault(name, path)
        return found

    def _with_editable_sources(self, import_path: list[str]) -> Iterator[Path]:
        for folder in (self._root / entry for entry in import_path):
            yield folder
            if _is_site(folder):
                lines = (line for file in folder.glob("*.pth") for line in imports.read(file).splitlines())
                yield from (folder / os.fsdecode(line) for line in lines if line.startswith((b"/", b".")))
            elif any((folder / name).exists() for name in ("pyproject.toml", "setup.py")):
                yield from (folder / name for name in ("src", "python", "lib"))

    @cached_property
    def _sources(self) -> list[Path]:
        return [Path(file) for file in suite_version.files_of(self._plan)[0] if file.endswith(".py")]

    @cached_property
    def _named_by_project(self) -> list[str]:
        links = [path.name.removesuffix(".py") for path in _children(self._root) if path.is_symlink()]
        return [*links, *_top_names(self._sources), *re.findall(r"\w+", " ".join(self._plan.pytest_args))]

    @cached_property
    def _named_folders(self) -> list[Path]:
        files = [*self._sources, *(self._root / name for name in imports.PYTEST_SETTINGS)]
        named = [(file, path) for file in files for path in _PATH_UPWARD.findall(os.fsdecode(imports.read(file)))]
        folders = {(base / path).resolve() for file, path in named for base in (self._root, file.parent)}
        return sorted(folder for folder in folders if folder not in self._root.parents and any(folder.glob("*")))


def digests_of_loaded(used: UsedFiles) -> dict[str, str]:
    """As `End.libraries` has them, for the files that a cell has used."""
    files = (Path(name) for name in used.read if name.endswith(".py"))
    by_name: defaultdict[str, set[str]] = defaultdict(set)
    for file in filter(Path.is_file, files):
        top = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
        name = file.relative_to(top)
        if name.parts[0] not in _TOOLCHAIN:
            by_name[str(name)].add(digest_of_bytes(imports.read(file)))
    return {name: digest(sorted(contents), length=12) for name, contents in sorted(by_name.items())}


def _read(top: Path) -> _Library:
    files = [Path(file) for file in fingerprints.files(top) if file.endswith(_SOURCES)] if top.is_dir() else [top]
    contents, has_kernels = [], False
    for file in files:
        content = imports.read(file)
        contents.append((str(file.relative_to(top)), digest_of_bytes(content)))
        has_kernels = has_kernels or (b"triton" in content and bool(_IMPORTS_TRITON.search(content)))
    return _Library(digest(contents, length=12), has_kernels, tuple(file for file in files if file.suffix == ".py"))


def _releases(folder: Path) -> dict[str, tuple[str, str]]:
    """For each entry of `folder` that came from an index: its distribution, and the version and build of that."""
    found: dict[str, tuple[str, str]] = {}
    for record in folder.glob("*.dist-info/RECORD"):
        if not record.with_name("direct_url.json").exists():
            name, _, version = record.parent.stem.partition("-")
            listed = sorted(line for line in os.fsdecode(imports.read(record)).splitlines() if "," in line)
            sources = [line for line in listed if line.partition(",")[0].endswith(_SOURCES) and "-info/" not in line]
            release = str(canonicalize_name(name)), f"{version} ({digest(sources, length=8)})"
            found |= dict.fromkeys({re.split("[/,]", line)[0] for line in sources}, release)
    return found


def _top_names(files: Iterable[Path]) -> list[str]:
    return sorted({name.partition(".")[0] for file in files for name in imports.module_names(file)})


def _is_site(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages")


def _children(folder: Path) -> list[Path]:
    return sorted(folder.glob("*"))
