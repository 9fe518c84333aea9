"""How to install the pair that a cell was measured on."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from triton_matrix.config.releases import BUILD_TAG, TRITON_DISTRIBUTIONS, Releases, official_index
from triton_matrix.config.versions import public, selects
from triton_matrix_probe.contract.records import Cell

_RELEASE = re.compile(r"\d+(\.\d+)*")


def is_release(cell: Cell) -> bool:
    """Whether both were published as releases, rather than as nightlies or loose wheels."""
    own_build = cell.triton_distribution == "triton" and "+" in cell.triton
    numbered = _RELEASE.fullmatch(public(cell.triton)) and _RELEASE.fullmatch(public(cell.torch))
    return bool(numbered) and not own_build and not is_wheel(cell)


def is_obtainable(cell: Cell) -> bool:
    """False for a build that came with a container or was made by hand, and that no known index serves."""
    has_triton = cell.triton_source or _RELEASE.fullmatch(cell.triton) or cell.triton_distribution != "triton"
    release, _, build = cell.torch.partition("+")
    has_torch = cell.torch_index or (_RELEASE.fullmatch(release) and (not build or BUILD_TAG.fullmatch(build)))
    return bool(has_triton and has_torch)


def torch_index(cell: Cell) -> str:
    """Empty for PyPI. Older results of `--python` record no index, but only a vendor's serves a vendor's build."""
    if cell.torch_stand_in:
        return ""
    if cell.torch_index:
        return cell.torch_index
    build = cell.torch.partition("+")[2]
    return official_index(build) if build.startswith(("rocm", "xpu")) else ""


def torch_requirement(cell: Cell) -> str:
    return f"torch=={cell.torch if torch_index(cell) else public(cell.torch)}"


def triton_requirement(cell: Cell) -> str:
    if is_wheel(cell):
        address = cell.triton_source if "://" in cell.triton_source else Path(cell.triton_source).absolute().as_uri()
        return f"{cell.triton_distribution} @ {address}"
    return f"{cell.triton_distribution}=={cell.triton}"


def triton_index(cell: Cell) -> str:
    """An environment from `--python` records none, but a vendor's Triton is served beside its torch."""
    if is_wheel(cell):
        return ""
    return cell.triton_source or ("" if cell.triton_distribution == "triton" else torch_index(cell))


def indexes(cell: Cell) -> list[str]:
    return [index for index in dict.fromkeys([torch_index(cell), triton_index(cell)]) if index]


def commands(cell: Cell, known: Releases) -> list[str]:
    """For pip, or for uv with `uv` before each. Empty where the results show no pair that can be installed."""
    if not is_obtainable(cell) or needs_vendor_torch(cell):
        return []
    torch, own = torch_requirement(cell), _own_distributions(cell)
    another_distribution = cell.triton_distribution not in own
    if not cell.off_pin and not another_distribution:
        return [_install([torch, triton_requirement(cell), *_undeclared(cell, known)], indexes(cell))]
    # pip has no override, so torch comes with its own Triton, which is then replaced.
    steps = [_install([torch], [torch_index(cell)])]
    if own != [cell.triton_distribution] or is_wheel(cell):
        steps.append(shlex.join(["pip", "uninstall", "--yes", *own]))
    return [*steps, triton_command(cell, known)]


def triton_command(cell: Cell, known: Releases) -> str:
    # Not with torch's index, in which uv would find other Tritons and look no further.
    return _install([triton_requirement(cell), *_undeclared(cell, known)], [triton_index(cell)])


def _install(requirements: Sequence[str], indexes: Sequence[str]) -> str:
    flags = [word for index in indexes if index for word in ("--extra-index-url", index)]
    return shlex.join(["pip", "install", *requirements, *flags])


def _undeclared(cell: Cell, known: Releases) -> list[str]:
    """The packages that this Triton imports without requiring them. A need with a bound only limits a version."""
    releases = (
        release for version, release in known.triton.items() if selects(f"{version.major}.{version.minor}", cell.triton)
    )
    needs = {need for release in releases for need in release.needs.split()}
    return sorted(need for need in needs if not Requirement(need).specifier)


def needs_vendor_torch(cell: Cell) -> bool:
    return cell.torch_stand_in and cell.vendor != "nvidia"


def vendor_torch(cell: Cell, known: Releases) -> str:
    """The vendor's newest build of a torch that pins this Triton, such as "2.6.0+rocm6.2.4"; "" if none is known."""
    prefix = "rocm" if cell.vendor == "amd" else "xpu"
    builds = [
        f"{version}+{build}"
        for version, release in known.torch.items()
        for build in release.builds.split()
        if release.triton == cell.triton and build.startswith(prefix)
    ]
    same_release = [build for build in builds if public(build) == public(cell.torch)]
    candidates = same_release or builds
    return candidates[-1] if candidates else ""


def _own_distributions(cell: Cell) -> list[str]:
    """The names under which this torch may bring a Triton."""
    return list(TRITON_DISTRIBUTIONS) if torch_index(cell) else ["triton"]


def is_wheel(cell: Cell) -> bool:
    return cell.triton_source.partition("#")[0].endswith(".whl")
