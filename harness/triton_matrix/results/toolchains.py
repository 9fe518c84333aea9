"""A row of the table: one build of Triton with one torch. How versions are ordered, named and selected."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from triton_matrix.config.errors import UsageError
from triton_matrix_probe.contract.records import Cell


@dataclass(frozen=True)
class Toolchain:
    triton: str
    torch: str
    distribution: str
    build: str

    @classmethod
    def of(cls, cell: Cell) -> "Toolchain":
        return cls(cell.triton, cell.torch, cell.triton_distribution, cell.triton_build)

    @property
    def order(self) -> tuple[object, ...]:
        return version_order(self.triton), version_order(self.torch), self.distribution, self.build

    def triton_name(self, among: Collection["Toolchain"]) -> str:
        """Its Triton's version, with the build where nothing else tells it from another of `among`."""
        twins = [other for other in among if (other.triton, other.torch) == (self.triton, self.torch)]
        return f"{self.triton}@{self.build[:8]}" if len(twins) > 1 and self.build else self.triton


def version_order(text: str) -> tuple[Version, str]:
    """Sorts versions, and the words by which an environment that was never built was asked for.

    >>> sorted(["3.10.0", "nightly", "3.2.0", "3.0-nightly"], key=version_order)
    ['3.0-nightly', '3.2.0', '3.10.0', 'nightly']
    """
    number = re.match(r"\d+(\.\d+)*", text)
    return _version(text) or Version(number[0] if number else "9999"), text


def public(version: str) -> str:
    """`version` without its build tag."""
    return version.partition("+")[0]


@cache
def selects(selector: str, version: str) -> bool:
    """Whether a version, a minor, a minor's nightly or a PEP 440 range includes `version`.

    >>> [selects(selector, "3.2.0") for selector in ("3.2", "3.2.0", ">=3.1,<3.3", "3.2.1", "3.2-nightly")]
    [True, True, True, False, False]
    >>> selects("3.0-nightly", "3.0.0.post20240716052845")
    True
    >>> selects("three", "3.2.0")
    Traceback (most recent call last):
    triton_matrix.errors.UsageError: 'three' is not a version (3.2.0), a minor (3.2) or a range (>=3.1,<3.3)
    """
    if selector == version:
        return True
    minor = selector.removesuffix("-nightly")
    allowed, parsed = _range(minor), _version(version)
    if parsed is None or (minor != selector and not (parsed.is_postrelease or parsed.is_devrelease or parsed.local)):
        return False
    return allowed.contains(parsed, prereleases=True)


def _range(selector: str) -> SpecifierSet:
    if re.fullmatch(r"\d+(\.\d+)?", selector):
        return SpecifierSet(f"=={selector}.*")
    try:
        return SpecifierSet(f"=={selector}" if selector[:1].isdigit() else selector)
    except InvalidSpecifier:
        raise UsageError(f"{selector!r} is not a version (3.2.0), a minor (3.2) or a range (>=3.1,<3.3)") from None


@cache
def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None
