"""The environment variables that a cell's processes get."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from packaging.version import Version

from triton_matrix.plan.cells import Environment, PlannedCell
from triton_matrix_probe.contract.tiers import Tier

_DEFAULTS = {
    "PYTHONHASHSEED": "0",  # runners must agree on the ids of tests that are made from sets
    "OPENBLAS_NUM_THREADS": "1",
    # A compile is millions of small allocations. Huge pages and longer free lists make it a tenth faster.
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{setting}"
        for setting in ("hugetlb=1", "tcache_count=1000", f"top_pad={16 << 20}", f"mmap_threshold={32 << 20}")
    ),
}
_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd")
_ROCM_LINKER = Path("/opt/rocm/llvm/bin/ld.lld")
_LINKER = "TRITON_HIP_LLD_PATH"


def of_zygote(environment: Environment, asked: Mapping[str, str], triton_cache: Path, cache: Path) -> dict[str, str]:
    variables = {**_DEFAULTS, **os.environ, **asked}
    variables |= {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(triton_cache), "PYTHONUNBUFFERED": "1"}
    variables["PATH"] = _path(environment, variables)
    for name in ("PYTEST_CURRENT_TEST", "PYTEST_XDIST_WORKER", "PYTHONDONTWRITEBYTECODE"):
        variables.pop(name, None)
    if environment.borrowed:
        variables |= {"PYTHONDONTWRITEBYTECODE": "1", "TRITON_MATRIX_BYTECODE": str(cache / "triton" / "bytecode")}
    if entries := variables.pop("PYTHONPATH", ""):
        # Nothing may come before the Triton and torch that were installed to be tested.
        kept = [entry for entry in entries.split(os.pathsep) if environment.borrowed or not _shadows(Path(entry))]
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, kept))
    return variables


def of_runner(tier: Tier) -> dict[str, str]:
    variables: dict[str, str] = {"TRITON_MATRIX_EVIDENCE": tier.evidence}
    if not tier.needs_device and any(map(os.path.exists, _DEVICE_FILES)):
        variables |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    return variables


def of_tools(cell: PlannedCell, environment: Environment, cache: Path) -> dict[str, str]:
    """Those that Triton calls and this machine lacks. This may download them."""
    given = {**os.environ, **cell.variables}
    calls_linker = cell.target.vendor == "amd" and Version(environment.triton).release < (3, 5)
    lacks_linker = calls_linker and _LINKER not in given and not _ROCM_LINKER.is_file()
    path = _path(environment, given)
    has_compiler = "CC" in given or any(shutil.which(name, path=path) for name in ("gcc", "clang"))
    if has_compiler and not lacks_linker:
        return {}
    from triton_matrix.environments.linker import c_compiler, linker

    tools = {_LINKER: linker(cache, cell.environment.indexes)} if lacks_linker else {}
    if not has_compiler:
        tools["TRITON_MATRIX_CC"] = c_compiler(cache, cell.environment.indexes)
    return {name: str(tool) for name, tool in tools.items()}


def _path(environment: Environment, variables: Mapping[str, str]) -> str:
    return os.pathsep.join([str(environment.python.parent), variables.get("PATH", os.defpath)])


def _shadows(directory: Path) -> bool:
    return any((directory / package / "__init__.py").exists() for package in ("triton", "torch"))
