"""Reads one word of `--triton`, `--torch` or `--with`."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from triton_matrix.config import suggest
from triton_matrix.config.credentials import redact
from triton_matrix.config.errors import UsageError
from triton_matrix.config.releases import BUILD_TAG, PAIR, Releases

NIGHTLY = "nightly"
LATEST = "latest"
OWN = "own"  # whichever release the other half of the pair goes with
VENDORS = ("cu", "rocm", "xpu", "cpu")

# A version this few minors past the newest known is taken for a new release, and one further off for a typo.
_MINORS_AHEAD = 6
_HIGHEST_LIKELY_PATCH = 3
# A version below this is an old release of torch or Triton, and no typo for a newer one.
_TOO_OLD_FOR_EITHER = (2, 4)


@dataclass(frozen=True, kw_only=True)
class Triton:
    label: str
    version: Version | None = None  # the release that it is, or is a build of
    specifier: str = ""  # what follows the distribution's name in a requirement
    distribution: str = ""  # empty if that depends on torch's vendor
    index: str = ""
    any_patch: bool = False  # whether only its minor was asked for


@dataclass(frozen=True, kw_only=True)
class Torch:
    label: str  # without the build
    version: Version | None = None
    build: str = ""  # a tag such as "rocm6.4", or just a vendor; empty for PyPI's

    @property
    def nightly(self) -> bool:
        return self.label == NIGHTLY or ".dev" in self.label

    @property
    def vendor(self) -> str:
        return self.build.rstrip("0123456789.")


def triton(word: str, known: Releases, base: Path) -> Triton:
    if "/" in word or word.endswith(".whl"):
        return _triton_wheel(_url(word, base))
    word = word.strip().lower()
    if build := known.named.get(word):
        return Triton(
            label=word,
            version=Version(Version(build.version).base_version),
            specifier=f"=={build.version}",
            distribution=build.distribution,
            index=build.index,
        )
    if word == NIGHTLY:
        return Triton(label=word)
    if word == LATEST:
        return Triton(label=word, specifier=f">={max(known.triton)}")
    if word in (release.xpu for release in known.torch.values() if release.xpu):
        version = Version(word)
    else:
        version = _release("Triton version", word, known.triton, [*known.named, NIGHTLY, LATEST])
    any_patch = len(Version(word).release) < len(version.release)
    return Triton(label=str(version), version=version, specifier=specifier(version), any_patch=any_patch)


def torch(word: str, known: Releases) -> Torch:
    word = word.strip().lower()
    if _is_build(word):
        word = f"+{word}"
    release, _, build = word.partition("+")
    if build and not _is_build(build):
        raise suggest.unknown("torch build", build, [*VENDORS[1:], *all_builds(known)])
    if release in ("", OWN, NIGHTLY):
        return Torch(label=release or OWN, build=build)
    version = _release("torch version", release, known.torch, [OWN, NIGHTLY])
    return Torch(label=str(version), version=version, build=build)


def _is_build(word: str) -> bool:
    return word in VENDORS or bool(BUILD_TAG.fullmatch(word))


def all_builds(known: Releases) -> list[str]:
    """Every known build tag, those of the oldest release first."""
    return [tag for release in known.torch.values() for tag in release.builds.split()]


def specifier(version: Version) -> str:
    return f"=={version}.*" if re.fullmatch(r"\d+\.\d+", str(version)) else f"=={version}"


def requirement(word: str, base: Path) -> str:
    """A requirement that means the same in any directory. A path or URL may come without a name."""
    word = word.strip()
    is_unnamed_wheel = word.endswith(".whl") and "@" not in word
    if is_unnamed_wheel or word.startswith((".", "~", "/")) or re.match(r"[\w+]+://", word):
        return _url(word, base)
    try:
        parsed = Requirement(word)
    except InvalidRequirement as error:
        if "/" in word and (base / word).exists():
            return _url(word, base)
        shown = re.sub(r"[^\s/:@]+:[^\s/]\S*@", "", redact(word))  # a URL with a mistyped scheme has a password too
        raise UsageError(f"{shown!r} is not a requirement: {str(error).splitlines()[0]}") from None
    if canonicalize_name(parsed.name) in PAIR:
        raise UsageError(f"{parsed.name} cannot be added as a requirement; choose it with --triton or --torch")
    if not parsed.url:
        return word
    parsed.url = _url(parsed.url, base)
    return str(parsed)


def _release(what: str, word: str, releases: Collection[Version], names: list[str]) -> Version:
    """The newest known release that `word` stands for, or `word` itself if it may have come out since."""
    try:
        asked = Version(word)
    except InvalidVersion:
        minors = [f"{release.major}.{release.minor}" for release in releases]
        raise suggest.unknown(what, word, [*reversed(minors), *map(str, releases), *names]) from None
    if Version(asked.base_version) in releases and str(asked) != asked.base_version:
        return asked  # a candidate or a nightly of a known release
    matches = [release for release in releases if release.release[: len(asked.release)] == asked.release]
    if matches and len(asked.release) > 1:
        return max(matches)
    if _may_be_new(asked, max(releases)):
        return asked
    oldest = min(releases)
    if (asked < oldest and asked.major == oldest.major) or asked.release[:2] < _TOO_OLD_FOR_EITHER:
        raise UsageError(f"unknown {what} {word!r}; the oldest supported is '{oldest}'")
    same_minor = [release for release in releases if release.release[:2] == asked.release[:2]]
    raise suggest.unknown(what, word, map(str, sorted(same_minor or releases, reverse=True)))


def _may_be_new(asked: Version, newest: Version) -> bool:
    """Whether `asked` is a likely number for a release that came out after the `newest` known."""
    if len(asked.release) not in (2, 3):
        return False
    if asked.major != newest.major:
        return (asked.major, asked.minor) == (newest.major + 1, 0)
    is_next_minor = 0 < asked.minor - newest.minor <= _MINORS_AHEAD
    is_next_patch = asked.minor in (newest.minor - 1, newest.minor) and asked.micro <= _HIGHEST_LIKELY_PATCH
    return is_next_minor or is_next_patch


def _triton_wheel(url: str) -> Triton:
    try:
        name, version, _, _ = parse_wheel_filename(unquote(urlsplit(url).path.rpartition("/")[2]))
    except InvalidWheelFilename:
        raise UsageError(f"{redact(url)} is not named like a wheel: NAME-VERSION-PYTHON-ABI-PLATFORM.whl") from None
    return Triton(label=str(version), version=Version(version.base_version), specifier=f" @ {url}", distribution=name)


def _url(word: str, base: Path) -> str:
    if "://" in word:
        return word
    path = (base / Path(word).expanduser()).resolve()
    if not path.exists():
        raise suggest.unknown("path", word, (str(Path(word).parent / other.name) for other in path.parent.glob("*")))
    return path.as_uri()
