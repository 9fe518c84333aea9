"""Finds out what an interpreter really imports."""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from triton_matrix.config.errors import NotRunError
from triton_matrix.config.releases import TRITON_DISTRIBUTIONS
from triton_matrix.environments import fingerprints, subprocesses
from triton_matrix.plan import project
from triton_matrix.plan.cells import Environment
from triton_matrix_probe.contract.digests import digest

_SCRIPT = Path(__file__).with_name("inspection_script.py")
_IMPORT_TIMEOUT = 600  # seconds; torch takes minutes from a cold network file system


@dataclass(frozen=True, kw_only=True)
class Package:
    version: str  # its `__version__`
    directory: str
    distributions: Mapping[str, str]  # those that claim it, with their versions
    requires: list[str]


@dataclass(frozen=True, kw_only=True)
class Inspection:
    python: str
    path: list[str]
    installed: list[str]
    editable: list[Path]
    triton: Package
    torch: Package


def inspect(python: Path, *, cwd: Path, variables: Mapping[str, str], warm: bool = False) -> Inspection:
    command: list[str | Path] = [python, _SCRIPT]
    if warm:
        command.append("warm")
    try:
        done = subprocesses.run(command, cwd=cwd, variables=variables, timeout=_IMPORT_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise NotRunError(f"importing torch and Triton took over {_IMPORT_TIMEOUT} s") from None
    if done.returncode < 0:
        raise NotRunError(f"importing torch and Triton ended with signal {-done.returncode}")
    try:
        found: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
        editable = [origin["url"] for origin in found["origins"] if origin.get("dir_info", {}).get("editable")]
    except (IndexError, KeyError, TypeError, ValueError):
        complaint = done.stderr.strip().splitlines()
        raise NotRunError(complaint[-1] if complaint else f"{python} is not a Python interpreter") from None
    return Inspection(
        python=found["python"],
        path=found["path"],
        installed=found["installed"],
        editable=sorted(filter(None, map(project.local_path, editable))),
        triton=Package(**found["triton"]),
        torch=Package(**found["torch"]),
    )


def environment(python: Path, seen: Inspection) -> Environment:
    """What a result records of what was seen. The fingerprint covers versions and Triton's files."""
    # Where one distribution has overwritten another, only the module knows what it is.
    claims = seen.triton.distributions
    agreeing = [(name, version) for name, version in claims.items() if same_minor(version, seen.triton.version)]
    name, version = agreeing[0] if len(agreeing) == 1 else ("triton", seen.triton.version)
    build = fingerprints.of_contents(Path(seen.triton.directory))
    return Environment(
        python=python,
        python_version=seen.python,
        triton=version,
        triton_distribution=canonicalize_name(name),
        triton_build=build,
        torch=seen.torch.version,
        fingerprint=digest(seen.python, seen.installed, build, length=fingerprints.LENGTH),
        off_pin=any(not pin.specifier.contains(version, prereleases=True) for pin in triton_pins(seen.torch)),
    )


def triton_pins(torch: Package) -> list[Requirement]:
    """What torch requires of Triton, markers aside: those only spare the platforms that have none."""
    pins = [Requirement(line) for line in torch.requires if "triton" in line]
    return [pin for pin in pins if canonicalize_name(pin.name) in TRITON_DISTRIBUTIONS]


def same_minor(one: str, other: str) -> bool:
    try:
        return Version(one).release[:2] == Version(other).release[:2]
    except InvalidVersion:
        return False
