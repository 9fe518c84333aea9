"""Gives a suite the tools and the management library of its virtual GPU's vendor, and hides those of the others."""

from __future__ import annotations

import ctypes
import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from triton_matrix_probe.contract.records import Gpu
from triton_matrix_probe.runner.journal import Journal, Note
from triton_matrix_probe.runner.processes import tool_answers
from triton_matrix_probe.runner.processes.nvml import Nvml

_FOLDER = "vendor-tools"
_TOOLS = {
    "nvidia": ["nvidia-smi"],
    "amd": ["rocm-smi", "amd-smi", "rocminfo", "rocm_agent_enumerator", "amdgpu-arch", "offload-arch"],
    "intel": ["xpu-smi", "sycl-ls"],
}
_LIBRARIES = {"nvidia": re.compile(r"libnvidia-ml\.so"), "amd": re.compile(r"lib(amd_smi|rocm_smi64)\.so")}


def is_one(name: str) -> bool:
    return any(name in names for names in _TOOLS.values())


def is_bypassed(name: str, program: str | None) -> bool:
    """Whether a command that resolves to `program` gets another answer than it would with the real GPU."""
    return is_one(name) and program != _stand_in_for(name)


def _stand_in_for(name: str) -> str | None:
    path = os.path.join(os.environ.get("TRITON_MATRIX_RUNNER", ""), _FOLDER, name)
    return path if os.path.exists(path) else None


def put_on_path(gpu: Gpu, scratch: str) -> None:
    folder = Path(scratch, _FOLDER)
    folder.mkdir()
    arguments = [sys.executable, "-I", "-S", tool_answers.__file__, Journal(scratch).path, json.dumps(vars(gpu))]
    for name in _TOOLS[gpu.vendor]:
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join([*arguments, name])} "$@"\n')
        (folder / name).chmod(0o755)
    foreign = {name for vendor, names in _TOOLS.items() if vendor != gpu.vendor for name in names}
    entries = os.environ.get("PATH", os.defpath).split(os.pathsep)
    kept = [_without(foreign, entry, Path(scratch, f"path-{number}")) for number, entry in enumerate(entries)]
    os.environ["PATH"] = os.pathsep.join([str(folder), *kept])


def _without(names: set[str], folder: str, mirror: Path) -> str:
    """A folder with the same programs but these. They tend to lie in /usr/bin, which cannot be left out."""
    if not any(os.path.exists(os.path.join(folder, name)) for name in names):
        return folder
    mirror.mkdir()
    for program in Path(folder).absolute().iterdir():
        if program.name not in names:
            (mirror / program.name).symlink_to(program)
    return str(mirror)


def stand_in_for_libraries(vendor: str, journal: Journal) -> None:
    """pynvml and amdsmi load theirs through ctypes."""

    def new(cls: type, name: Any = None, *args: Any, **kwargs: Any) -> Any:
        owner = next((each for each, pattern in _LIBRARIES.items() if pattern.search(str(name))), None)
        if owner is None:
            return object.__new__(cls)
        if owner == vendor == "nvidia":
            return Nvml(journal)
        if owner == vendor:
            journal.write(Note(undecidable=f"it loads {os.path.basename(name)}, which needs a real GPU"))
        raise OSError(f"{name}: cannot open shared object file: No such file or directory")

    ctypes.CDLL.__new__ = staticmethod(new)  # type: ignore[method-assign]


def disguise_real_library(journal: Journal) -> None:
    """On a card that stands in for the target. torch finds the card through this library, so the rest stays true."""
    find = ctypes.CDLL.__getitem__

    def find_or_stand_in(library: Any, name: Any) -> Any:
        is_identity = name in ("nvmlDeviceGetName", "nvmlDeviceGetCudaComputeCapability")
        return getattr(Nvml(journal), name) if is_identity else find(library, name)

    ctypes.CDLL.__getitem__ = find_or_stand_in  # type: ignore[method-assign]
