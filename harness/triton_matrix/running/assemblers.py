"""Finds the releases of `ptxas` that are on this machine already. It downloads none."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from packaging.version import Version

from triton_matrix_probe.contract import ptxas

_IN_TRITON = "triton/backends/nvidia/bin/ptxas*"
_IN_PACKAGES = (_IN_TRITON, "torch/bin/ptxas", "nvidia/*/bin/ptxas")


def at_hand(import_path: Iterable[str], cache: Path) -> dict[str, str]:
    """A program for each version, the newest first: from this environment, those in the cache, and CUDA's toolkit."""
    programs = [found for folder in import_path for pattern in _IN_PACKAGES for found in Path(folder).glob(pattern)]
    programs += sorted(cache.glob(f"environments/*/lib/*/site-packages/{_IN_TRITON}"))
    programs.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin", "ptxas"))
    if on_path := shutil.which("ptxas"):
        programs.append(Path(on_path))
    by_version: dict[str, str] = {}
    for program in map(str, programs):
        if version := ptxas.version(program):
            by_version.setdefault(version, program)
    return {version: by_version[version] for version in sorted(by_version, key=Version, reverse=True)}
