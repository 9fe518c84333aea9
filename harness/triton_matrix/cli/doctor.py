"""`triton-matrix doctor`: what this machine can run, and how to get the rest. It uses no network."""

import os
import platform
import shutil
import sysconfig
from argparse import Namespace
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import psutil
from rich.filesize import decimal

from triton_matrix.config import cache, releases, settings
from triton_matrix.config.errors import Exit, NotRunError, UsageError
from triton_matrix.config.setting_values import about
from triton_matrix.environments import building
from triton_matrix.plan import choosing, detection, machine, planning
from triton_matrix.plan.cells import Device

# What is looked at, what was found, and what to do about it, if anything.
Finding = tuple[str, str, str]

_MASKS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")
_TORCH_BYTES = 8 * 10**9
_CUDA_13_DRIVER = 580


def main(arguments: Namespace) -> Exit:
    devices = detection.devices()
    project, runnable = _settings(devices), _environments(arguments.python)
    for topic, found, advice in (*_machine(), project, runnable, *_tiers(devices, not runnable[2]), *_tools()):
        print(f"{topic:14}{found}" + (f"\n{'':14}-> {advice}" if advice else ""))
    return Exit.USAGE if project[2] else Exit.INCOMPLETE if runnable[2] else Exit.AS_EXPECTED


def _machine() -> Iterator[Finding]:
    memory = decimal(psutil.virtual_memory().available)
    yield "machine", f"{platform.platform()}; {machine.cores()} cores; {memory} of memory free", ""
    yield "python", platform.python_version(), ""
    folder = cache.directory()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    advice = ""
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        advice = "it cannot be written to: set TRITON_MATRIX_CACHE to a directory that can"
    elif free < _TORCH_BYTES:
        advice = "one torch takes about 7 GB: run `triton-matrix clean`, or set TRITON_MATRIX_CACHE to a larger disk"
    yield "cache", f"{folder}; {decimal(free)} free", advice


def _settings(devices: Sequence[Device]) -> Finding:
    try:
        chosen = settings.load(Path.cwd())
        plan = planning.plan(chosen, devices)
        for name, phase in chosen.phases.items():
            with about(f"phase {name}"):
                planning.plan(settings.override(chosen, phase), devices)
    except UsageError as error:
        return "settings", "cannot be used", str(error)
    environments = {cell.environment for cell in plan.cells}
    return "settings", f"{chosen.root}: {len(plan.cells)} cells in {len(environments)} environments", ""


def _environments(python: str | None) -> Finding:
    if python:
        try:
            found = building.prepare(choosing.existing(python), cache.directory())
        except NotRunError as error:
            return "environment", f"{python} cannot be used", str(error)
        return "environment", f"Triton {found.triton}, torch {found.torch}, Python {found.python_version}", ""
    library, version = platform.libc_ver()
    if (platform.system(), platform.machine(), library) != ("Linux", "x86_64", "glibc"):
        advice = "use a Linux x86-64 container or WSL, or name an environment that has Triton with --python"
        return "environments", "are built only on Linux x86-64 with glibc", advice
    if not find_spec("uv"):
        return "environments", "cannot be built without uv", "`pip install uv`, or name an existing one with --python"
    minors = choosing.minors(releases.load())
    if tuple(map(int, version.split(".")[:2])) < (2, 28):
        return "environments", f"glibc {version} is too old from Triton 3.3 on", "use a container with glibc 2.28"
    return "environments", f"can be built for Triton {minors[0]} to {minors[-1]}", ""


def _tiers(devices: Sequence[Device], ready: bool) -> Iterator[Finding]:
    yield "virtual", "ready, for NVIDIA and AMD GPUs" if ready else "needs an environment", ""
    yield "interpreter", "ready" if ready else "needs an environment", ""
    for device in devices:
        gpu = device.gpu
        yield "hardware", f"{gpu.id}: {gpu.name}, {gpu.arch}, driver {device.driver or 'unknown'}", _about(device)
    if not devices:
        masks = [f"{name}={os.environ[name]}" for name in _MASKS if name in os.environ]
        advice = "run `--on hardware` on a GPU machine, or `--executor slurm`; `report` merges the results"
        if masks:
            advice = f"a mask may be hiding one: {' '.join(masks)}"
        elif os.path.exists("/dev/kfd") and not os.access("/dev/kfd", os.W_OK):
            advice = "there is an AMD GPU that you may not open: join the `render` group"
        yield "hardware", "no GPU found through nvidia-smi, the amdgpu driver or xpu-smi", advice
        return
    # Triton's real drivers compile a small C module for each kernel's launcher.
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        yield "hardware", "no C compiler", "install gcc, or set CC"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        yield "hardware", "no Python headers", "install them (Debian: python3-dev)"


def _about(device: Device) -> str:
    gpu, major = device.gpu, device.driver.partition(".")[0]
    if not detection.used_by_default(device):
        return f"integrated or older than Triton, so used only with --gpu {gpu.id}"
    if gpu.vendor == "nvidia" and major.isdigit() and int(major) < _CUDA_13_DRIVER:
        return f"PyPI's torch needs driver {_CUDA_13_DRIVER} from 2.11 on: upgrade, or use --torch 2.10.0 or +cu126"
    return ""


def _tools() -> Iterator[Finding]:
    yield ("git", "found", "") if shutil.which("git") else ("git", "not found", "--changed-since needs it")
    if not shutil.which("sbatch"):
        yield "slurm", "not found", ""
    else:
        yield "slurm", "sbatch found", "" if find_spec("submitit") else "--executor slurm needs `pip install submitit`"
