"""Has uv choose the version of every package, with Triton and torch held where they were asked to be.

The request is written as a throw-away uv project, because only there can an index serve just some packages.
"""

import platform
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from triton_matrix.config.errors import NotRunError
from triton_matrix.config.releases import DEFAULT_INDEX, TRITON_DISTRIBUTIONS, Index
from triton_matrix.environments import uv_calls
from triton_matrix.environments.uv_calls import UvError
from triton_matrix.plan.cells import EnvironmentSpec
from triton_matrix.plan.project import local_path
from triton_matrix.plan.version_words import NIGHTLY

# Any older torch pins no Triton, and so would seem to go with every one.
_ANY_TORCH = "torch>=2.4"
_ANY_AARCH64_TORCH = "torch>=2.11"  # and there, PyPI's older ones have no CUDA

# What torch needs that is no part of a vendor's runtime. Its indexes hold old copies of these.
_GENERAL = ("filelock", "fsspec", "jinja2", "networkx", "numpy", "setuptools", "sympy", "typing-extensions")
# Names that a vendor uses without owning them on PyPI. They are not taken from there even if its index lacks them.
_UNOWNED = re.compile(r"rocm(-|$)|amd-torch")
_NOT_FOUND = re.compile(r"([\w.-]+)(?:\[[^]]*\])? was not found in the package registry")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What is wanted beside Triton and torch."""

    pythons: str  # a specifier
    requirements: Sequence[Requirement] = ()
    constraints: Sequence[str] = ()
    excluded: Sequence[str] = ()
    sources: Mapping[str, Any] = field(default_factory=dict)  # these two as in [tool.uv]
    indexes: Sequence[Mapping[str, Any]] = ()
    only_index: str = field(default="", repr=False)  # the URL of an index that serves every package, in PyPI's place


@dataclass(frozen=True, kw_only=True)
class Resolver:
    cache: Path
    scratch: Path  # private, since the URLs written there may hold credentials
    venv: Path

    def uv(self, *arguments: str | Path, variables: Mapping[str, str] = {}, with_users_indexes: bool = True) -> str:
        variables = {"UV_PROJECT_ENVIRONMENT": str(self.venv), "UV_PYTHON": str(self.venv), **variables}
        return uv_calls.uv(
            *arguments, cache=self.cache, cwd=self.scratch, variables=variables, with_users_indexes=with_users_indexes
        )

    def settle(self, spec: EnvironmentSpec, pythons: str) -> EnvironmentSpec:
        """`spec` with a version for whichever of the pair was left to follow from the other."""
        spec = self._with_vendor_runtime(spec, pythons)
        if not spec.triton_requirement:
            return self._with_pinned_triton(spec, Request(pythons=pythons))
        if not spec.torch_requirement:
            return self._with_pinning_torch(spec, Request(pythons=pythons))
        return spec

    def resolve(self, spec: EnvironmentSpec, request: Request) -> list[str]:
        """A requirement line for every package. `install` then installs them."""
        lines = self._lock_with_pair(spec, request)
        assigned = {name for index in spec.indexes for name in index.packages} | set(request.sources)
        names = [line.partition("==")[0] for line in lines if "==" in line]
        strays = [name for name in names if _UNOWNED.match(name) and name not in assigned]
        if strays and "+rocm" in spec.torch:  # another package than torch needs them
            return self.resolve(_with_torchs_index_serving(strays, spec), request)
        return lines

    def install(self) -> None:
        self.uv("sync", "--frozen", "--inexact")

    def download_again(self, names: Sequence[str]) -> None:
        self.uv("sync", "--frozen", "--inexact", "--no-cache", *(f"--reinstall-package={name}" for name in names))

    def named(self, requirement: str) -> Requirement:
        """Gives a bare path or URL the name of the package that it holds."""
        if re.match(r"[\w+]+://", requirement):
            (self.scratch / "unnamed.txt").write_text(requirement, encoding="utf-8")
            name = self.uv("pip", "compile", "--no-deps", "--no-header", "unnamed.txt").split()[0]
            requirement = f"{name} @ {requirement}"
        return Requirement(requirement)

    def _lock_with_pair(self, spec: EnvironmentSpec, request: Request) -> list[str]:
        pair = [spec.triton_requirement, spec.torch_requirement]
        others = [name for name in TRITON_DISTRIBUTIONS if name != spec.triton_distribution]
        request = replace(request, excluded=[*request.excluded, *others])
        try:
            # Left to see what packages require of torch, uv picks those that go with this one, as torchvision needs.
            return self._lock(pair, request, spec.indexes, overrides=[spec.triton_requirement])
        except UvError as error:
            if not error.is_conflict:
                raise
            return self._lock(pair, request, spec.indexes, overrides=pair)

    def _with_vendor_runtime(self, spec: EnvironmentSpec, pythons: str) -> EnvironmentSpec:
        """Assigns to torch's index whatever of torch's dependencies it has. On PyPI those names may be a stranger's."""
        vendor = next((index for index in spec.indexes if "torch" in index.packages), None)
        if vendor is None:
            return spec
        request = Request(pythons=pythons, excluded=[*_GENERAL, *TRITON_DISTRIBUTIONS], only_index=vendor.url)
        self._lock_what_it_has(spec.torch_requirement or _ANY_TORCH, request, spec.indexes)
        (self.scratch / "pyproject.toml").unlink()  # or uv would take the project's build requirements from there too
        locked = tomllib.loads((self.scratch / "uv.lock").read_text(encoding="utf-8"))["package"]
        sources = {package["name"]: package["source"] for package in locked}
        runtime = [name for name, source in sources.items() if source == sources["torch"] or _UNOWNED.match(name)]
        return _with_torchs_index_serving(runtime, spec)

    def _lock_what_it_has(self, torch: str, request: Request, indexes: Sequence[Index]) -> None:
        """PyPI is not asked for the rest, since uv may run a package's code just to learn what it requires."""
        try:
            self._lock([torch], request, indexes)
        except UvError as error:
            lacking = set(_NOT_FOUND.findall(error.output)) - {"torch", *request.excluded}
            if not lacking or any(map(_UNOWNED.match, lacking)):
                raise
            self._lock_what_it_has(torch, replace(request, excluded=[*request.excluded, *lacking]), indexes)

    def _with_pinned_triton(self, spec: EnvironmentSpec, request: Request) -> EnvironmentSpec:
        torch, indexes = spec.torch_requirement, spec.indexes
        if spec.triton == NIGHTLY:
            feed = indexes[0]  # the one that serves Triton
            if not any(index.url == feed.url and "torch" in index.packages for index in indexes):
                # The torch that was asked for pins no nightly, so take the pin of the feed's newest torch.
                torch, indexes = "torch>=0.dev0", (replace(feed, packages=("torch", *feed.packages)), *indexes)
        pins = _by_name(self._lock([torch], request, indexes))
        name = next((name for name in TRITON_DISTRIBUTIONS if name in pins), None)
        if name is None:
            raise NotRunError(f"{pins['torch']} pins no Triton; name one with --triton")
        torch = pins["torch"] if torch == spec.torch_requirement else spec.torch_requirement
        return replace(spec, triton_distribution=name, triton_requirement=pins[name], torch_requirement=torch)

    def _with_pinning_torch(self, spec: EnvironmentSpec, request: Request) -> EnvironmentSpec:
        triton = spec.triton_requirement
        any_torch = _ANY_AARCH64_TORCH if platform.machine() == "aarch64" else _ANY_TORCH
        if "@" not in triton:
            triton = _by_name(self._lock([triton], request, spec.indexes))[spec.triton_distribution]
        try:
            torch = _by_name(self._lock([triton, any_torch], request, spec.indexes))["torch"]
        except UvError as error:
            if not error.is_conflict:
                raise
            torch = any_torch  # none pins it yet
        return replace(spec, triton_requirement=triton, torch_requirement=torch)

    def _lock(
        self, pair: Sequence[str], request: Request, indexes: Sequence[Index], overrides: Sequence[str] = ()
    ) -> list[str]:
        (self.scratch / "pyproject.toml").write_text(_manifest(pair, request, indexes, overrides), encoding="utf-8")
        (self.scratch / "uv.lock").unlink(missing_ok=True)
        # An index that is out of reach should cost seconds. Downloads keep uv's own patience.
        self.uv(
            "lock", variables={"UV_HTTP_RETRIES": "1"} if indexes else {}, with_users_indexes=not request.only_index
        )
        exported = self.uv("export", "--frozen", "--no-hashes", "--no-header", "--no-annotate")
        return [_without_platform(line) for line in exported.splitlines()]


def _with_torchs_index_serving(names: Sequence[str], spec: EnvironmentSpec) -> EnvironmentSpec:
    vendor = next(index for index in spec.indexes if "torch" in index.packages)
    extended = replace(vendor, packages=(*vendor.packages, *names))
    return replace(spec, indexes=tuple(extended if index is vendor else index for index in spec.indexes))


def _manifest(pair: Sequence[str], request: Request, indexes: Sequence[Index], overrides: Sequence[str]) -> str:
    sources = dict(request.sources)
    tables = [{**table, "explicit": True, "default": False} for table in request.indexes if "name" in table]
    # A source applies only to a package that the manifest names, and a constraint names one without asking for it.
    assigned: dict[str, str] = {}
    for number, index in enumerate(indexes):
        if index.name == DEFAULT_INDEX:
            if not request.only_index:
                tables.append({"url": index.url, "default": True})
            continue
        name = next((table["name"] for table in tables if table["url"] == index.url and "name" in table), None)
        if name is None:
            taken = any(table.get("name") == index.name for table in tables)
            name = f"{index.name}-{number}" if taken else index.name
            tables.append({"name": name, "url": index.url, "explicit": True})
        assigned = dict.fromkeys(index.packages, name) | assigned
    for table in tables:
        if table["url"] == request.only_index:
            # PyTorch's index, and any mirror on S3, answers 403 for a package that it lacks.
            table |= {"explicit": False, "default": True, "ignore-error-codes": [403]}
    sources |= {package: {"index": name} for package, name in assigned.items()}

    dependencies = []
    for requirement in [*map(Requirement, pair), *request.requirements]:
        package, path = canonicalize_name(requirement.name), local_path(requirement.url or "")
        if requirement.url:
            sources.pop(package, None)
        if path and path.is_dir():  # uv would not notice edits to a copy
            sources[package] = {"path": str(path), "editable": True}
            requirement = Requirement(str(requirement))
            requirement.url = None
        dependencies.append(str(requirement))

    here = [f"sys_platform == 'linux' and platform_machine == '{platform.machine()}'"]
    project = {"name": "this-environment", "version": "0", "requires-python": request.pythons}
    settings = {
        "package": False,
        "environments": here,
        "required-environments": here,
        "override-dependencies": overrides,
        "exclude-dependencies": request.excluded,
        "constraint-dependencies": [*request.constraints, *(f"{name}>=0" for name in assigned if name in sources)],
        "sources": sources,
        "index": tables,
        "workspace": {},  # or uv would look for one in the directories above
    }
    return tomli_w.dumps({"project": {**project, "dependencies": dependencies}, "tool": {"uv": settings}})


def _by_name(lines: Sequence[str]) -> dict[str, str]:
    return {requirement.name: f"{requirement.name}{requirement.specifier}" for requirement in map(Requirement, lines)}


def _without_platform(line: str) -> str:
    """Everything was resolved for this platform alone, so markers that say so are noise."""
    requirement, _, marker = line.partition(" ; ")
    marker = re.sub(r"( and )?(sys_platform|platform_machine) == '\w+'", "", marker).removeprefix(" and ")
    return f"{requirement} ; {marker}" if marker else requirement
