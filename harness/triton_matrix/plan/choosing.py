"""Turns the words after `--triton`, `--torch` and `--python` into environment specs, with no network."""

import os
import platform
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from triton_matrix.config.credentials import redact
from triton_matrix.config.errors import UsageError
from triton_matrix.config.releases import TRITON_DISTRIBUTIONS, Index, Releases, TorchRelease, TritonRelease
from triton_matrix.plan import version_words
from triton_matrix.plan.cells import EnvironmentSpec
from triton_matrix.plan.version_words import NIGHTLY, OWN, Torch, Triton
from triton_matrix_probe.contract.digests import digest

_EVERY_RUN_NEEDS = ("pytest", "numpy")
_OLDEST_AARCH64_TRITON_ON_PYPI = Version("3.5")
_OLDEST_AARCH64_TORCH_WITH_BUILD_TAG = Version("2.6")  # in its wheel's version


def minors(known: Releases) -> list[str]:
    """Every known Triton minor, oldest first."""
    return list(dict.fromkeys(f"{version.major}.{version.minor}" for version in known.triton))


def newest_minors(known: Releases, count: int) -> list[str]:
    return minors(known)[-count:]


def choose(
    tritons: Sequence[str], torches: Sequence[str], known: Releases, base: Path = Path()
) -> list[EnvironmentSpec]:
    """Every Triton crossed with every torch. If one list is empty, each of the other gets its own partner."""
    torch_choices = [version_words.torch(word, known) for word in torches or [OWN]]
    if tritons:
        groups = [(version_words.triton(word, known, base), torch_choices) for word in tritons]
    else:
        groups = [(_own_triton(torch, known, base), [torch]) for torch in torch_choices]
    specs: dict[str, EnvironmentSpec] = {}
    for triton, choices in groups:
        builds = [_torch_build(torch, triton, known) for torch in choices]
        # A build that this Triton's own torch is known to lack is left out, unless that would leave none.
        likely = [build for torch, build in zip(choices, builds, strict=True) if not _is_lacking(torch, build, known)]
        specs |= {spec.name: spec for spec in (_pair(triton, torch, known, base) for torch in likely or builds)}
    return list(specs.values())


def existing(word: str | Path) -> EnvironmentSpec:
    """The spec for `--python`, which takes an interpreter's path or name, or an environment's directory."""
    path = Path(word).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else os.path.expanduser(word))
    if not found:
        raise UsageError(f"--python {word}: no such interpreter")
    # Not resolved: a virtual environment's interpreter is a link, and is that environment's only by this name.
    python = Path(os.path.abspath(found))
    return EnvironmentSpec(
        name=f"existing-{digest(str(python), length=8)}", triton="", torch="", existing_python=python
    )


def _release_of(torch: Torch, known: Releases) -> TorchRelease | None:
    return known.torch.get(torch.version) if torch.version else None


def _own_triton(torch: Torch, known: Releases, base: Path) -> Triton:
    if torch.label == OWN:
        return version_words.triton(minors(known)[-1], known, base)
    if release := _release_of(torch, known):
        return replace(version_words.triton(release.pinned_by(torch.vendor), known, base), any_patch=True)
    return Triton(label=NIGHTLY if torch.nightly else OWN)


def _own_torch(triton: Triton, vendor: str, known: Releases) -> Torch:
    """The torch with which this Triton came out, at its newest patch that still pins it."""
    if triton.label == NIGHTLY:
        return Torch(label=NIGHTLY)
    release = _nearest_known(triton, known)
    pinning = [version for version, torch in known.torch.items() if Version(torch.triton) == release]
    if not triton.any_patch:
        exact = [version for version, torch in known.torch.items() if torch.pinned_by(vendor) == triton.label]
        pinning = exact or pinning
    if not pinning:
        return Torch(label=OWN)
    version = max(version for version in pinning if version.minor == pinning[0].minor)
    return Torch(label=str(version), version=version)


def _nearest_known(triton: Triton, known: Releases) -> Version | None:
    """The known release of the same minor that stands for this Triton in the data."""
    if triton.version is None or triton.version in known.triton:
        return triton.version
    return max((other for other in known.triton if other.release[:2] == triton.version.release[:2]), default=None)


def _torch_build(torch: Torch, triton: Triton, known: Releases) -> Torch:
    """`torch` with its release and its build tag filled in. Whether that build exists is for its index to say."""
    if torch.label == OWN:
        torch = replace(_own_torch(triton, torch.vendor, known), build=torch.build)
    if torch.nightly and not torch.build:
        torch = replace(torch, build="cu")
    if not torch.build or torch.build != torch.vendor:
        return torch
    release = _release_of(torch, known)
    listed = [*version_words.all_builds(known), *(release.builds.split() if release else ())]
    return replace(torch, build=[tag for tag in listed if tag.startswith(torch.vendor)][-1])


def _is_lacking(asked: Torch, build: Torch, known: Releases) -> bool:
    """Whether `asked` names no release, and its `build` is known only for other releases."""
    release = _release_of(build, known)
    if asked.label != OWN or release is None or build.build in known.indexes:
        return False
    return build.build in version_words.all_builds(known) and build.build not in release.builds.split()


def _label(torch: Torch) -> str:
    return f"{torch.label}+{torch.build}" if torch.build else torch.label


def _pair(asked: Triton, torch: Torch, known: Releases, base: Path) -> EnvironmentSpec:
    torch_release = _release_of(torch, known)
    pinned = torch_release.pinned_by(torch.vendor) if torch_release else None
    triton = _as_intel_numbers_it(asked, pinned, known) if torch.vendor == "xpu" else asked
    nearest = _nearest_known(triton, known)
    triton_release = known.triton[nearest] if nearest else TritonRelease()
    on_pin = pinned == triton.label and not triton.distribution
    # Its name is the same on every machine, since one may plan what another runs.
    name = f"triton-{triton.label}-torch-{_label(torch)}"
    installed = _with_cuda(torch, torch_release)
    distribution, triton_index = _triton_source(triton, installed, on_pin, known)
    torch_index = _torch_index(installed, known) if installed.build else None
    if "@" in triton.specifier:  # two wheels may share a version
        name += "-" + digest(redact(triton.specifier).replace(base.resolve().as_uri(), ""), length=8)
    return EnvironmentSpec(
        name=name,
        triton=triton.label,
        torch=_label(torch),
        asked_triton="" if asked.label == triton.label else asked.label,
        off_pin=pinned is not None and not on_pin,
        triton_distribution=distribution,
        triton_requirement=distribution + triton.specifier if triton.specifier else "",
        torch_requirement=_torch_requirement(installed),
        needs=(*_EVERY_RUN_NEEDS, *triton_release.needs.split()),
        indexes=tuple(filter(None, [triton_index, torch_index, *known.extra_indexes])),
        pythons=str(SpecifierSet(triton_release.python) & (torch_release.python if torch_release else "")),
    )


def _as_intel_numbers_it(triton: Triton, pinned: str | None, known: Releases) -> Triton:
    """Intel's patch releases are not Triton's, so for a minor its index decides. The label is a forecast."""
    if not triton.any_patch or triton.version is None:
        return triton
    minor = f"{triton.version.major}.{triton.version.minor}"
    if pinned and pinned.startswith(f"{minor}."):
        return Triton(label=pinned, version=Version(pinned))
    pins = [release.pinned_by("xpu") for release in known.torch.values()]
    label = max((pin for pin in pins if pin.startswith(f"{minor}.")), key=Version, default=triton.label)
    return Triton(label=label, version=Version(label), specifier=f"=={minor}.*")


def _with_cuda(torch: Torch, release: TorchRelease | None) -> Torch:
    """On aarch64, PyPI's older torches have no CUDA, and PyTorch's index has builds that do."""
    if release and not torch.build and platform.machine() == "aarch64":
        return replace(torch, build=release.aarch64)
    return torch


def _torch_requirement(torch: Torch) -> str:
    if torch.version is None:
        return "torch>=0.dev0" if torch.nightly else ""
    specifier = version_words.specifier(torch.version)
    if platform.machine() == "aarch64" and torch.version < _OLDEST_AARCH64_TORCH_WITH_BUILD_TAG:
        return f"torch{specifier}"
    return f"torch{specifier}+{torch.build}" if torch.build and "*" not in specifier else f"torch{specifier}"


def _triton_source(triton: Triton, torch: Torch, on_pin: bool, known: Releases) -> tuple[str, Index | None]:
    """The distribution that holds this Triton, and the index that serves it unless PyPI does."""
    if triton.distribution:
        feed = known.indexes.get(triton.index)
        return triton.distribution, replace(feed, packages=(triton.distribution,)) if feed else None
    names = known.distributions.get(torch.vendor, {})  # if this vendor has a Triton of its own, by first version
    since = max((first for first in names if triton.version is None or first <= triton.version), default=None)
    distribution = names[since] if since else "triton"
    if triton.label == NIGHTLY:
        # CPU and PyPI builds pin no nightly, so theirs is that of the newest CUDA build.
        pins_a_nightly = bool(names) or (torch.nightly and torch.vendor == "cu")
        build = torch.build if pins_a_nightly else ""
        torch = _torch_build(Torch(label=NIGHTLY, build=build), triton, known)
    elif not names:
        if not (torch.vendor == "cu" and _is_missing_from_pypi(triton)):
            return "triton", None
    elif torch.vendor == "rocm" and not on_pin and triton.label != OWN:
        return "triton", None  # PyPI's has the AMD back end too, and has it for every version
    return distribution, replace(_torch_index(torch, known), packages=TRITON_DISTRIBUTIONS)


def _is_missing_from_pypi(triton: Triton) -> bool:
    is_old = triton.version is not None and triton.version < _OLDEST_AARCH64_TRITON_ON_PYPI
    return is_old and platform.machine() == "aarch64"


def _torch_index(torch: Torch, known: Releases) -> Index:
    index = known.indexes["pytorch-nightly" if torch.nightly else "pytorch"]
    url = index.url if torch.nightly else known.indexes.get(torch.build, index).url
    return replace(index, url=url.replace("{build}", torch.build))
