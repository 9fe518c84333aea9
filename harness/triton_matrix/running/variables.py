"""The environment variables that a cell's processes get."""

import os
from collections.abc import Mapping
from pathlib import Path

from packaging.version import Version

from triton_matrix.plan.cells import Environment, PlannedCell

_DEFAULTS = {
    "PYTHONHASHSEED": "0",  # runners must agree on the ids of tests that are made from sets
    "OPENBLAS_NUM_THREADS": "1",
}
_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd")
_ROCM_LINKER = Path("/opt/rocm/llvm/bin/ld.lld")
_LINKER = "TRITON_HIP_LLD_PATH"


def of_zygote(environment: Environment, asked: Mapping[str, str], triton_cache: Path, cache: Path) -> dict[str, str]:
    variables = {**_DEFAULTS, **os.environ, **asked}
    variables |= {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(triton_cache), "PYTHONUNBUFFERED": "1"}
    variables["PATH"] = os.pathsep.join([str(environment.python.parent), variables.get("PATH", os.defpath)])
    for name in ("PYTEST_CURRENT_TEST", "PYTEST_XDIST_WORKER", "PYTHONDONTWRITEBYTECODE"):
        variables.pop(name, None)
    if environment.borrowed:
        variables |= {"PYTHONDONTWRITEBYTECODE": "1", "TRITON_MATRIX_BYTECODE": str(cache / "triton" / "bytecode")}
    if entries := variables.pop("PYTHONPATH", ""):
        # Nothing may come before the Triton and torch that were installed to be tested.
        kept = [entry for entry in entries.split(os.pathsep) if environment.borrowed or not _shadows(Path(entry))]
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, kept))
    return variables


def of_runner(cell: PlannedCell) -> dict[str, str]:
    variables: dict[str, str] = {"TRITON_MATRIX_EVIDENCE": cell.tier.evidence}
    if not cell.tier.needs_device and any(map(os.path.exists, _DEVICE_FILES)):
        variables |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    return variables


def of_linker(cell: PlannedCell, environment: Environment, cache: Path) -> dict[str, str]:
    """This may download one."""
    calls_one = cell.target.vendor == "amd" and Version(environment.triton).release < (3, 5)
    if not calls_one or _LINKER in {**os.environ, **cell.variables} or _ROCM_LINKER.is_file():
        return {}
    from triton_matrix.environments.linker import linker

    return {_LINKER: str(linker(cache, cell.environment.indexes))}


def _shadows(directory: Path) -> bool:
    return any((directory / package / "__init__.py").exists() for package in ("triton", "torch"))
