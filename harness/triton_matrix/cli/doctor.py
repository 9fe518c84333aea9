"""`triton-matrix doctor`: what this machine can run, and how to get the rest. It uses no network."""

import os
import platform
import shutil
import sysconfig
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import psutil
from packaging.version import Version
from rich.filesize import decimal

from triton_matrix.config import cache, releases, settings
from triton_matrix.config.errors import Exit, NotRunError, UsageError
from triton_matrix.config.setting_values import about
from triton_matrix.environments import building
from triton_matrix.plan import choosing, detection, machine, planning
from triton_matrix.plan.cells import Device
from triton_matrix_probe.contract import tiers

_MASKS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")
_TORCH_BYTES = 8 * 10**9
_CUDA_13_DRIVER = 580
_OLDEST_GLIBC = "2.28"


@dataclass(frozen=True)
class Finding:
    topic: str
    found: str
    advice: str = ""  # what to do about it


def main(arguments: Namespace) -> Exit:
    devices = detection.devices()
    of_settings, of_environments = _settings(devices), _environments(arguments.python)
    of_tiers = [*_cpu_tiers(ready=not of_environments.advice), *_real_gpus(devices)]
    for finding in (*_machine(), of_settings, of_environments, *of_tiers, _git(), _slurm()):
        print(f"{finding.topic:14}{finding.found}")
        if finding.advice:
            print(f"{'':14}-> {finding.advice}")
    if of_settings.advice:
        return Exit.USAGE
    return Exit.INCOMPLETE if of_environments.advice else Exit.AS_EXPECTED


def _machine() -> Iterator[Finding]:
    memory = decimal(psutil.virtual_memory().available)
    yield Finding("machine", f"{platform.platform()}; {machine.cores()} cores; {memory} of memory free")
    yield Finding("python", platform.python_version())
    folder = cache.directory()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    advice = ""
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        advice = "it cannot be written to: set TRITON_MATRIX_CACHE to a directory that can"
    elif free < _TORCH_BYTES:
        advice = "one torch takes about 7 GB: run `triton-matrix clean`, or set TRITON_MATRIX_CACHE to a larger disk"
    yield Finding("cache", f"{folder}; {decimal(free)} free", advice)


def _settings(devices: Sequence[Device]) -> Finding:
    prepare = partial(building.prepare, cache=cache.directory())
    try:
        chosen = settings.load(Path.cwd())
        plan = planning.plan(chosen, devices, prepare)
        for name, phase in chosen.phases.items():
            with about(f"phase {name}"):
                planning.plan(settings.override(chosen, phase), devices, prepare)
    except UsageError as error:
        return Finding("settings", "cannot be used", str(error))
    environments = {cell.environment for cell in plan.cells}
    return Finding("settings", f"{chosen.root}: {len(plan.cells)} cells in {len(environments)} environments")


def _environments(python: str | None) -> Finding:
    if python:
        try:
            found = building.prepare(choosing.existing(python), cache.directory())
        except NotRunError as error:
            return Finding("environment", f"{python} cannot be used", str(error))
        return Finding("environment", f"Triton {found.triton}, torch {found.torch}, Python {found.python_version}")
    library, version = platform.libc_ver()
    if (platform.system(), platform.machine(), library) != ("Linux", "x86_64", "glibc"):
        advice = "use a Linux x86-64 container or WSL, or name an environment that has Triton with --python"
        return Finding("environments", "are built only on Linux x86-64 with glibc", advice)
    if not find_spec("uv"):
        advice = "`pip install uv`, or name an existing one with --python"
        return Finding("environments", "cannot be built without uv", advice)
    if Version(version) < Version(_OLDEST_GLIBC):
        advice = f"use a container with glibc {_OLDEST_GLIBC}"
        return Finding("environments", f"glibc {version} is too old from Triton 3.3 on", advice)
    minors = choosing.minors(releases.load())
    return Finding("environments", f"can be built for Triton {minors[0]} to {minors[-1]}")


def _cpu_tiers(*, ready: bool) -> list[Finding]:
    state = "ready" if ready else "needs an environment"
    return [Finding(tier.name, state) for tier in tiers.TIERS if not tier.needs_device]


def _real_gpus(devices: Sequence[Device]) -> Iterator[Finding]:
    topic = tiers.HARDWARE.name
    if not devices:
        yield Finding(topic, "no GPU found through nvidia-smi, the amdgpu driver or xpu-smi", _advice_without_a_gpu())
        return
    for device in devices:
        gpu, driver = device.gpu, device.driver or "unknown"
        yield Finding(topic, f"{gpu.id}: {gpu.name}, {gpu.arch}, driver {driver}", _advice_on(device))
    # Triton's real drivers compile a small C module for each kernel's launcher.
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        yield Finding(topic, "no C compiler", "install gcc, or set CC")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        yield Finding(topic, "no Python headers", "install them (Debian: python3-dev)")


def _advice_without_a_gpu() -> str:
    if masks := [f"{name}={os.environ[name]}" for name in _MASKS if name in os.environ]:
        return f"a mask may be hiding one: {' '.join(masks)}"
    if os.path.exists("/dev/kfd") and not os.access("/dev/kfd", os.W_OK):
        return "there is an AMD GPU that you may not open: join the `render` group"
    return "run `--on hardware` on a GPU machine, or `--executor slurm`; `report` merges the results"


def _advice_on(device: Device) -> str:
    gpu, major = device.gpu, device.driver.partition(".")[0]
    if not detection.used_by_default(device):
        return f"integrated or older than Triton, so used only with --gpu {gpu.id}"
    if gpu.vendor == "nvidia" and major.isdigit() and int(major) < _CUDA_13_DRIVER:
        return f"PyPI's torch needs driver {_CUDA_13_DRIVER} from 2.11 on: upgrade, or use --torch 2.10.0 or +cu126"
    return ""


def _git() -> Finding:
    return Finding("git", "found") if shutil.which("git") else Finding("git", "not found", "--changed-since needs it")


def _slurm() -> Finding:
    if not shutil.which("sbatch"):
        return Finding("slurm", "not found")
    advice = "" if find_spec("submitit") else "--executor slurm needs `pip install submitit`"
    return Finding("slurm", "sbatch found", advice)
