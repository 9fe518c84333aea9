"""From settings and the GPUs that are present to a plan: which cells run, on what, and with what."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from triton_matrix.config import cache, gpus, releases, suggest, suite_paths
from triton_matrix.config.errors import UsageError
from triton_matrix.config.settings import Settings
from triton_matrix.plan import cell_rules, choosing, detection, machine, project
from triton_matrix.plan.cells import Device, EnvironmentSpec, Plan, PlannedCell, Project
from triton_matrix_probe.contract import tiers
from triton_matrix_probe.contract.records import Gpu
from triton_matrix_probe.tiles import RULES_VARIABLE

DEFAULT_GPUS = ("a100", "rtx4090", "h100", "b200", "mi300x")
DEFAULT_MINORS = 3

# What host code is told it has on the interpreter, by the vendor of the torch build.
_INTERPRETER_GPUS = {"nvidia": "h100", "amd": "mi300x", "intel": "max1550"}
_BUILD_WORDS = {"amd": "+rocm", "intel": "+xpu"}

# Each GPU of the matrix by its id, with the devices that are one.
Targets = dict[str, tuple[Gpu, tuple[Device, ...]]]


def plan(settings: Settings, present: Sequence[Device] = (), *, add_present: bool = True) -> Plan:
    """`add_present` is false where the user named the GPUs for this run, and so wants no others."""
    paths = suite_paths.checked(settings.paths, settings.root)
    rules = cell_rules.read(settings)
    targets = _targets(settings, present, add_present)
    cells = [
        cell_rules.apply(rules, cell, settings)
        for builds in _builds_by_triton(_environments(settings, targets))
        for cell in _cells(builds, targets, settings)
        # Nobody asked for the default GPUs, so they are not missed on a machine that has another.
        if not cell.tier.needs_device or cell.executors or settings.gpu or not present
    ]
    unserved = [gpu_id for gpu_id in targets if all(cell.gpu_id != gpu_id for cell in cells)]
    if not cells or (unserved and not add_present and settings.on != ("interpreter",)):
        raise UsageError(
            f"none of these torch builds serves {', '.join(unserved)}; add one to --torch, or change --gpu"
        )
    tiles = {RULES_VARIABLE: json.dumps(settings.tile_rules)} if settings.tile_rules else {}
    return Plan(
        root=settings.root,
        paths=paths,
        pytest_args=settings.pytest_args,
        requirements=cell_rules.requirements(settings.requirements, settings),
        cells=tuple(replace(cell, variables={**tiles, **cell.variables}) for cell in cells),
        out=settings.out,
        cache=cache.directory(),
        jobs=settings.jobs or machine.cores(),
        compile_timeout=settings.compile_timeout,
        test_timeout=settings.test_timeout,
        each_config=settings.each_config,
        changed_since=settings.changed_since,
    )


def name_of(cell: PlannedCell) -> str:
    return f"{cell.environment.name}/{cell.gpu_id}/{cell.tier.name}"


def narrow(whole: Plan, patterns: Sequence[str]) -> Plan:
    """The cells whose names match one of the shell-style `patterns`."""
    names = [name_of(cell) for cell in whole.cells]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise suggest.unknown("cell", pattern, names)
    cells = (cell for cell in whole.cells if any(fnmatchcase(name_of(cell), pattern) for pattern in patterns))
    return replace(whole, cells=tuple(cells))


def with_devices(cell: PlannedCell, present: Sequence[Device]) -> PlannedCell:
    """A hardware cell with those of the `present` devices that are its GPU, and with their facts."""
    devices = _devices_of(cell.target, present)
    return replace(cell, target=replace(devices[0].gpu, id=cell.target.id), executors=devices) if devices else cell


def vendor_of(spec: EnvironmentSpec) -> str | None:
    """Whose GPUs a torch build drives. None for a CPU build, and for an existing interpreter, which may hold any."""
    return None if spec.existing_python else gpus.vendor_of_torch(spec.torch)


def _targets(settings: Settings, present: Sequence[Device], add_present: bool) -> Targets:
    joining = [device for device in present if add_present and _wanted(device, settings)]
    targets: Targets = {}
    for word in settings.gpu or DEFAULT_GPUS:
        gpu = _find(word, settings, present)
        targets[gpu.id] = gpu, _devices_of(gpu, present)
    for device in joining:
        if not any(device in devices for _, devices in targets.values()):
            targets[device.gpu.id] = device.gpu, _devices_of(device.gpu, present)
    return targets


def _wanted(device: Device, settings: Settings) -> bool:
    return "hardware" in settings.on or detection.used_by_default(device)


def _find(word: str, settings: Settings, present: Sequence[Device]) -> Gpu:
    """An architecture stands for a card of it that is here. A card that is here needs no catalogue entry."""
    here = [device.gpu for device in present]
    gpu = gpus.named(word, settings.gpus) or next((gpu for gpu in here if gpu.arch == gpus.architecture(word)), None)
    return gpu or gpus.find(word, [*here, *settings.gpus])


def _devices_of(gpu: Gpu, present: Sequence[Device]) -> tuple[Device, ...]:
    """The devices that are this GPU, or failing that a variant of it, as `h100-pcie` is of `h100`."""
    same = tuple(device for device in present if device.gpu.id == gpu.id or device.gpu.name == gpu.name)
    return same or tuple(device for device in present if device.gpu.id.startswith(f"{gpu.id}-"))


def _environments(settings: Settings, targets: Targets) -> list[EnvironmentSpec]:
    under_test = Project(
        root=settings.root, extras=settings.extras, groups=settings.groups, install=settings.install_project
    )
    if settings.python:
        return [replace(choosing.existing(suite_paths.anchored(settings.python, settings.root)), project=under_test)]
    project.check(under_test)
    known = releases.load(settings.releases, settings.indexes)
    triton = settings.triton or (
        () if _names_releases(settings.torch) else choosing.newest_minors(known, DEFAULT_MINORS)
    )
    return [
        replace(spec, project=under_test, locks=settings.root / "constraints")
        for spec in choosing.choose(triton, settings.torch or _default_torch(settings, targets), known, settings.root)
    ]


def _names_releases(torch: Sequence[str]) -> bool:
    """Whether these words say which Triton to take, as `2.10` does and `+rocm` does not."""
    return bool(torch) and not any(word.lower() == "own" or word.startswith("+") for word in torch)


def _default_torch(settings: Settings, targets: Targets) -> list[str]:
    """Each Triton's own torch, also in the builds without which the hardware cannot be driven."""
    wanted = [gpu for gpu, devices in targets.values() if _on_hardware(settings, devices) and (devices or settings.gpu)]
    vendors = {gpu.vendor for gpu in wanted}
    return ["own", *(word for vendor, word in _BUILD_WORDS.items() if vendor in vendors)]


def _builds_by_triton(specs: Sequence[EnvironmentSpec]) -> list[list[EnvironmentSpec]]:
    groups: dict[str, list[EnvironmentSpec]] = {}
    for spec in specs:
        groups.setdefault(spec.triton, []).append(spec)
    return list(groups.values())


def _on_hardware(settings: Settings, devices: Sequence[Device]) -> bool:
    return "hardware" in settings.on or ("auto" in settings.on and bool(devices))


def _cells(builds: Sequence[EnvironmentSpec], targets: Targets, settings: Settings) -> Iterator[PlannedCell]:
    """The cells of one Triton, whose torch `builds` each serve the GPUs that they can."""
    stand_ins = [spec for spec in builds if vendor_of(spec) in ("nvidia", None)]
    for gpu, devices in targets.values():
        # Where no build is the GPU's own, the cell is still planned, and its result says why it cannot run.
        own = [spec for spec in builds if vendor_of(spec) == gpu.vendor]
        if "virtual" in settings.on or ("auto" in settings.on and not devices):
            for spec in (own or stand_ins) if gpu.vendor == "intel" else dict.fromkeys([*stand_ins, *own]):
                yield PlannedCell(environment=spec, target=gpu, tier=tiers.VIRTUAL)
        if _on_hardware(settings, devices):
            for spec in own or stand_ins:
                yield with_devices(PlannedCell(environment=spec, target=gpu, tier=tiers.HARDWARE), devices)
    if "interpreter" in settings.on:
        for spec in stand_ins or builds:
            pretended = gpus.find(_INTERPRETER_GPUS[vendor_of(spec) or "nvidia"])
            yield PlannedCell(environment=spec, target=pretended, tier=tiers.INTERPRETER)
