"""`triton-matrix doctor`: what this machine can run, and how to get the rest. Only `--build` uses the network."""

import os
import platform
import shutil
import sysconfig
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import psutil
from packaging.version import Version
from rich.filesize import decimal

from triton_matrix.cli import trial_collection
from triton_matrix.config import cache, gpus, releases, settings
from triton_matrix.config.errors import Exit, NotRunError, UsageError
from triton_matrix.config.setting_values import about
from triton_matrix.environments import building
from triton_matrix.plan import cards, choosing, detection, machine, planning
from triton_matrix.plan.cells import Device, Environment, Plan, PlannedCell
from triton_matrix.reports.document import printable
from triton_matrix.reports.english import counted
from triton_matrix_probe.contract import tiers

_MASKS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")
_TORCH_BYTES = 8 * 10**9
_CUDA_13_DRIVER = 580
_OLDEST_GLIBC = "2.28"
_MOST_REASONS = 8


@dataclass(frozen=True)
class Finding:
    topic: str
    found: str
    advice: str = ""  # what to do about it


def main(arguments: Namespace) -> Exit:
    devices = detection.devices()
    of_settings, of_environments = _settings(devices), _environments(arguments.python)
    _print(*_machine(), of_settings, of_environments)
    if of_settings.advice or of_environments.advice:
        tests_load, of_tests = None, [Finding("tests", "not checked, because of the above")]
    else:
        tests_load, of_tests = _tests(arguments.python, build=arguments.build)
    _print(*of_tests, *_cpu_tiers(tests_load), *_real_gpus(devices), _git(), _slurm())
    if of_settings.advice:
        return Exit.USAGE
    return Exit.INCOMPLETE if of_environments.advice or tests_load is False else Exit.AS_EXPECTED


def _print(*findings: Finding) -> None:
    for finding in findings:
        print(f"{finding.topic:14}{printable(finding.found)}", flush=True)
        if finding.advice:
            print(f"{'':14}-> {finding.advice}", flush=True)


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
    return Finding(
        "settings", f"{chosen.root}: {counted(len(plan.cells), 'cell')} in {counted(len(environments), 'environment')}"
    )


def _environments(python: str | None) -> Finding:
    if python:
        try:
            found = building.prepare(choosing.existing(python), cache.directory())
        except NotRunError as error:
            return Finding("environment", f"{python} cannot be used", str(error))
        return Finding("environment", f"Triton {found.triton}, torch {found.torch}, Python {found.python_version}")
    if obstacle := machine.obstacle(building=True):
        return Finding("environments", "cannot be built", obstacle)
    _, version = platform.libc_ver()
    if not find_spec("uv"):
        advice = "`pip install uv`, or name an existing one with --python"
        return Finding("environments", "cannot be built without uv", advice)
    if Version(version) < Version(_OLDEST_GLIBC):
        advice = f"use a container with glibc {_OLDEST_GLIBC}"
        return Finding("environments", f"glibc {version} is too old from Triton 3.3 on", advice)
    minors = choosing.minors(releases.load())
    return Finding("environments", f"can be built for Triton {minors[0]} to {minors[-1]}")


def _tests(python: str | None, *, build: bool) -> tuple[bool | None, list[Finding]]:
    """Whether the tests load, or None if that was not checked, and what was found."""
    plan = _trial_plan(python)
    try:
        chosen = _trial_cell(plan, build=build)
        if chosen is None:
            advice = "`triton-matrix doctor --build` builds one (about 7 GB, which `run` reuses) and collects them"
            return None, [Finding("tests", "not checked: no environment is built for this project yet", advice)]
        cell, environment = chosen
        found = trial_collection.collect(plan, cell, environment)
    except NotRunError as error:
        return False, [Finding("tests", "cannot be collected", str(error))]
    where = f"Triton {environment.triton} and torch {environment.torch}"
    advice = "" if found.tests or found.failed or found.skipped else "name their folder in the `paths` setting"
    findings = [Finding("tests", f"{found.tests} collected with {where}; none was run", advice)]
    for what, files_by_reason in (("did not load", found.failed), ("skipped", found.skipped)):
        for reason, files in list(files_by_reason.items())[:_MOST_REASONS]:
            others = f" and {counted(len(files) - 1, 'other')}" if files[1:] else ""
            findings.append(Finding("", f"{files[0]}{others} {what}: {reason}", _advice_on_import(reason, environment)))
        if len(files_by_reason) > _MOST_REASONS:
            findings.append(Finding("", f"more files {what} for other reasons, which `run` lists"))
    return found.tests > 0 and not found.failed, findings


def _trial_plan(python: str | None) -> Plan:
    """The project's matrix on virtual GPUs, since a suite may ask about its GPU while it is imported."""
    chosen = replace(settings.load(Path.cwd()), on=(tiers.VIRTUAL.name,))
    if python:
        chosen = replace(chosen, python=str(choosing.existing(python).existing_python))
    if chosen.python:
        chosen = replace(chosen, requirements=())
    return planning.plan(chosen, (), partial(building.prepare, cache=cache.directory()))


def _trial_cell(plan: Plan, *, build: bool) -> tuple[PlannedCell, Environment] | None:
    """A cell whose environment exists, the last Triton first. With `build`, failing that, one that is made for it."""
    # An NVIDIA GPU needs no linker to be fetched, and no other vendor's torch to stand in.
    cells = [cell for cell in reversed(plan.cells) if cell.target.vendor == "nvidia"] or list(reversed(plan.cells))
    for cell in cells:
        if cell.environment.existing_python:
            return cell, building.prepare(cell.environment, plan.cache)
        if environment := building.if_built(cell.environment, plan.cache):
            return cell, environment
    if not build:
        return None
    _print(Finding("", f"building {cells[0].environment.name}"))
    return cells[0], building.prepare(cells[0].environment, plan.cache)


def _advice_on_import(reason: str, environment: Environment) -> str:
    module = trial_collection.missing_module(reason)
    if not module:
        return ""
    if environment.borrowed:
        return f"install the package that has {module} in that environment"
    return f"add the package that has {module} to the `with` setting, or name an extra or a group that has it"


def _cpu_tiers(tests_load: bool | None) -> list[Finding]:
    state = {True: "ready", False: "needs tests that load", None: "not checked"}[tests_load]
    return [Finding(tier.name, state) for tier in tiers.TIERS if not tier.needs_device]


def _real_gpus(devices: Sequence[Device]) -> Iterator[Finding]:
    topic = tiers.HARDWARE.name
    if not devices:
        yield Finding(topic, "no GPU found through nvidia-smi, the amdgpu driver or xpu-smi", _advice_without_a_gpu())
        return
    for device in devices:
        gpu, driver = device.gpu, device.driver or "unknown"
        yield Finding(topic, f"{gpu.id}: {gpu.name}, {gpu.arch}, driver {driver}", _advice_on(device))
    present = [device.gpu for device in devices]
    runnable = [gpu.arch for gpu in gpus.catalogue() if not cards.obstacle(gpu, cards.best(gpu, present))]
    if runnable:
        yield Finding(tiers.OTHER_GPU.name, f"can run the code for {', '.join(dict.fromkeys(runnable))}")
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
