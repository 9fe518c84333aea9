"""How versions of Triton and torch are ordered and selected."""

import re
from functools import cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from triton_matrix.config.errors import UsageError

_AFTER_EVERY_RELEASE = "9999"


def version_order(text: str) -> tuple[Version, str]:
    """Sorts versions, and the words by which an environment that was never built was asked for.

    >>> sorted(["3.10.0", "nightly", "3.2.0", "3.0-nightly"], key=version_order)
    ['3.0-nightly', '3.2.0', '3.10.0', 'nightly']
    """
    number = re.match(r"\d+(\.\d+)*", text)
    return _version(text) or Version(number[0] if number else _AFTER_EVERY_RELEASE), text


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
    triton_matrix.config.errors.UsageError: 'three' is not a version (3.2.0), a minor (3.2) or a range (>=3.1,<3.3)
    """
    if selector == version:
        return True
    minor = selector.removesuffix("-nightly")
    allowed, parsed = _range(minor), _version(version)
    if parsed is None:
        return False
    wants_nightly = minor != selector
    is_nightly = parsed.is_postrelease or parsed.is_devrelease or parsed.local is not None
    if wants_nightly and not is_nightly:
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
