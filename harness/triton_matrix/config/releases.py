"""The Triton and torch releases that are known without asking an index: data/releases.toml plus the user's."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from triton_matrix.config import suggest
from triton_matrix.config.errors import UsageError

# They all write the same `triton` package, so an environment holds exactly one.
TRITON_DISTRIBUTIONS = (
    "triton",
    "triton-nightly",
    "pytorch-triton",
    "pytorch-triton-rocm",
    "triton-rocm",
    "pytorch-triton-xpu",
    "triton-xpu",
)
PAIR = ("torch", *TRITON_DISTRIBUTIONS)
DEFAULT_INDEX = "pypi"  # the name under which a mirror of PyPI is set
BUILD_TAG = re.compile(r"cpu|xpu|cu\d{3}|rocm\d+(\.\d+){1,2}")


@dataclass(frozen=True, kw_only=True)
class Index:
    """A package index that serves only the packages assigned to it."""

    name: str
    url: str = field(repr=False)  # may hold credentials
    packages: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TorchRelease:
    triton: str
    python: str = ""
    builds: str = ""
    xpu: str = ""
    aarch64: str = ""

    def pinned_by(self, vendor: str) -> str:
        """The Triton that this vendor's build pins."""
        return self.xpu if vendor == "xpu" and self.xpu else self.triton


@dataclass(frozen=True, kw_only=True)
class TritonRelease:
    python: str = ""
    needs: str = ""


@dataclass(frozen=True, kw_only=True)
class NamedTriton:
    distribution: str
    version: str
    index: str


@dataclass(frozen=True, kw_only=True)
class Releases:
    torch: Mapping[Version, TorchRelease]  # oldest first
    triton: Mapping[Version, TritonRelease]  # likewise
    named: Mapping[str, NamedTriton]
    distributions: Mapping[str, Mapping[Version, str]]
    indexes: Mapping[str, Index]
    extra_indexes: tuple[Index, ...]  # the user's own, which every environment gets


def load(releases: Mapping[str, Any] = {}, indexes: Mapping[str, Any] = {}) -> Releases:
    """The shipped facts, with those from the `releases` and `indexes` settings laid over them."""
    data = tomllib.loads((Path(__file__).parent / "data" / "releases.toml").read_text(encoding="utf-8"))
    shipped_indexes = data.pop("indexes")
    for section, entries in releases.items():
        if section not in data:
            raise suggest.unknown("table under releases", section, data)
        for key, entry in _table(entries, f"releases.{section}").items():
            data[section][key] = data[section].get(key, {}) | _strings(entry, f'releases.{section}."{key}"')

    torch = {_version(key): _record(TorchRelease, key, entry) for key, entry in data["torch"].items()}
    triton = {_version(release.triton): TritonRelease() for release in torch.values()}
    triton |= {_version(key): _record(TritonRelease, key, entry) for key, entry in data["triton"].items()}
    named = {key.lower(): _record(NamedTriton, key, entry) for key, entry in data["named"].items()}
    every_index = _indexes(shipped_indexes, indexes, feeds=[build.index for build in named.values()])
    for release in torch.values():
        _version(release.pinned_by("xpu"))
    for build in named.values():
        _version(build.version)
        if build.index not in every_index:
            raise suggest.unknown("index", build.index, every_index)
    return Releases(
        torch=dict(sorted(torch.items())),
        triton=dict(sorted(triton.items())),
        named=named,
        distributions={
            vendor: {_version(since): name for since, name in names.items()}
            for vendor, names in data["distributions"].items()
        },
        indexes=every_index,
        extra_indexes=tuple(
            index
            for name, index in every_index.items()
            if name == DEFAULT_INDEX or (index.packages and name not in shipped_indexes)
        ),
    )


def official_index(build: str) -> str:
    """Where PyTorch publishes the releases of a build such as "cu126"."""
    return f"https://download.pytorch.org/whl/{build}"


def _indexes(shipped: Mapping[str, Any], users: Mapping[str, Any], feeds: list[str]) -> dict[str, Index]:
    special = [DEFAULT_INDEX, *shipped, *feeds]
    indexes = {}
    for name in {DEFAULT_INDEX: {}, **shipped, **users}:
        given = users.get(name, {})
        given = {"url": given} if isinstance(given, str) else _table(given, f"indexes.{name}")
        for key in given.keys() - {"url", "packages"}:
            raise suggest.unknown(f"key of indexes.{name}", key, ["url", "packages"])
        variable = "TRITON_MATRIX_INDEX_" + re.sub(r"\W", "_", name).upper()
        url = os.environ.get(variable) or given.get("url") or shipped.get(name, {}).get("url")
        if name == DEFAULT_INDEX and not url:
            continue
        if not isinstance(url, str) or not re.match(r"(https?|file)://", url):
            raise UsageError(f"index {name!r} needs an http, https or file URL, in the settings or in {variable}")
        packages = given.get("packages", [])
        if not isinstance(packages, list) or not all(isinstance(package, str) for package in packages):
            raise UsageError(f"indexes.{name}.packages must be a list of package names")
        if not packages and name not in special and not BUILD_TAG.fullmatch(name):
            nearest = suggest.nearest(name, special)
            raise UsageError(f"index {name!r} has no `packages` to serve; list them, or did you mean {nearest!r}?")
        packages = [*shipped.get(name, {}).get("packages", []), *map(canonicalize_name, packages)]
        indexes[name] = Index(name=name, url=url, packages=tuple(packages))
    return indexes


def _table(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a table")
    return value


def _strings(value: Any, where: str) -> dict[str, str]:
    if not all(isinstance(item, str) for item in _table(value, where).values()):
        raise UsageError(f"{where} must hold only strings, and versions used as keys need quotes")
    return dict(value)


def _record(kind: Any, key: str, entry: Mapping[str, str]) -> Any:
    try:
        SpecifierSet(entry.get("python", ""))
        for need in entry.get("needs", "").split():
            Requirement(need)
        return kind(**entry)
    except (TypeError, ValueError) as error:
        # A TypeError starts with the constructor's name, as in "TorchRelease.__init__() missing ...".
        complaint = str(error).splitlines()[0].rpartition("() ")[2]
        raise UsageError(f"release {key!r}: {complaint}") from None


def _version(text: str) -> Version:
    try:
        return Version(text)
    except ValueError:
        raise UsageError(f"{text!r} under releases is not a version") from None
