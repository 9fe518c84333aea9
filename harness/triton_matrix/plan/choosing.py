"""Turns the words after `--triton`, `--torch` and `--python` into environment specs, with no network."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from triton_matrix.config import suggest
from triton_matrix.config.credentials import redact
from triton_matrix.config.errors import UsageError
from triton_matrix.config.releases import TRITON_DISTRIBUTIONS, Index, Releases, TorchRelease, TritonRelease
from triton_matrix.plan import version_words
from triton_matrix.plan.cells import EnvironmentSpec
from triton_matrix.plan.version_words import NIGHTLY, OWN, Torch, Triton
from triton_matrix_probe.contract.digests import digest

_EVERY_RUN_NEEDS = ("pytest", "numpy")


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
        builds = [build for torch in choices if (build := _torch_build(torch, triton, known))]
        if not builds:
            vendors = " or ".join(torch.build for torch in choices)
            raise UsageError(f"no {vendors} build of torch is known for Triton {triton.label}; name one with --torch")
        specs |= {spec.name: spec for spec in (_pair(triton, torch, known, base) for torch in builds)}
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
        return version_words.triton(release.triton, known, base)
    return Triton(label=NIGHTLY if torch.nightly else OWN)


def _own_torch(triton: Triton, known: Releases) -> Torch:
    """The torch with which this Triton came out, at its newest patch that still pins it."""
    if triton.label == NIGHTLY:
        return Torch(label=NIGHTLY)
    release = _nearest_known(triton, known)
    pinning = [version for version, torch in known.torch.items() if Version(torch.triton) == release]
    if not pinning:
        return Torch(label=OWN)
    version = max(version for version in pinning if version.minor == pinning[0].minor)
    return Torch(label=str(version), version=version)


def _nearest_known(triton: Triton, known: Releases) -> Version | None:
    """The known release of the same minor that stands for this Triton in the data."""
    if triton.version is None or triton.version in known.triton:
        return triton.version
    return max((other for other in known.triton if other.release[:2] == triton.version.release[:2]), default=None)


def _torch_build(torch: Torch, triton: Triton, known: Releases) -> Torch | None:
    """`torch` with its release and its build tag filled in; None if this Triton's own torch has no such build."""
    named = torch.label != OWN
    if not named:
        torch = replace(_own_torch(triton, known), build=torch.build)
    if torch.nightly and not torch.build:
        torch = replace(torch, build="cu")
    if not torch.build:
        return torch
    if torch.label == OWN:
        return None
    release = _release_of(torch, known)
    tags = release.builds.split() if release else version_words.all_builds(known)
    tags = [tag for tag in tags if tag.startswith(torch.vendor)]
    if torch.build == torch.vendor and tags:
        return replace(torch, build=tags[-1])
    if torch.build in tags or torch.build in known.indexes:
        return torch
    is_whole_tag = torch.build not in ("cu", "rocm")  # those two need a version after them
    too_new_for_the_data = not release or (named and not tags)
    if is_whole_tag and too_new_for_the_data:
        return torch
    if named:
        raise suggest.unknown("torch build", _label(torch), [f"{torch.label}+{tag}" for tag in reversed(tags)])
    return None


def _label(torch: Torch) -> str:
    return f"{torch.label}+{torch.build}" if torch.build else torch.label


def _pair(triton: Triton, torch: Torch, known: Releases, base: Path) -> EnvironmentSpec:
    torch_release = _release_of(torch, known)
    nearest = _nearest_known(triton, known)
    triton_release = known.triton[nearest] if nearest else TritonRelease()
    pinned = torch_release.triton if torch_release else None
    on_pin = pinned == triton.label and not triton.distribution
    distribution, triton_index = _triton_source(triton, torch, on_pin, known)
    torch_index = _torch_index(torch, known) if torch.build else None
    name = f"triton-{triton.label}-torch-{_label(torch)}"
    if "@" in triton.specifier:  # two wheels may share a version
        name += "-" + digest(redact(triton.specifier).replace(base.resolve().as_uri(), ""), length=8)
    return EnvironmentSpec(
        name=name,
        triton=triton.label,
        torch=_label(torch),
        off_pin=pinned is not None and not on_pin,
        triton_distribution=distribution,
        triton_requirement=distribution + triton.specifier if triton.specifier else "",
        torch_requirement=_torch_requirement(torch),
        needs=(*_EVERY_RUN_NEEDS, *triton_release.needs.split()),
        indexes=tuple(filter(None, [triton_index, torch_index, *known.extra_indexes])),
        pythons=str(SpecifierSet(triton_release.python) & (torch_release.python if torch_release else "")),
    )


def _torch_requirement(torch: Torch) -> str:
    if torch.version is None:
        return "torch>=0.dev0" if torch.nightly else ""
    specifier = version_words.specifier(torch.version)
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
        torch = _torch_build(Torch(label=NIGHTLY, build=build), triton, known) or torch
    elif not names:
        return "triton", None
    elif torch.vendor == "rocm" and not on_pin and triton.label != OWN:
        return "triton", None  # PyPI's has the AMD back end too, and has it for every version
    return distribution, replace(_torch_index(torch, known), packages=TRITON_DISTRIBUTIONS)


def _torch_index(torch: Torch, known: Releases) -> Index:
    index = known.indexes["pytorch-nightly" if torch.nightly else "pytorch"]
    url = index.url if torch.nightly else known.indexes.get(torch.build, index).url
    return replace(index, url=url.replace("{build}", torch.build))
