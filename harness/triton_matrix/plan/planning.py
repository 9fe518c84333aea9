"""From settings and the GPUs that are present to a plan: which cells run, on what, and with what."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from triton_matrix.config import cache, gpus, releases, suggest, suite_paths
from triton_matrix.config.errors import UsageError
from triton_matrix.config.settings import Settings
from triton_matrix.plan import cards, cell_rules, choosing, detection, machine, project, tier_words
from triton_matrix.plan.cells import Device, EnvironmentSpec, Plan, PlannedCell, Prepare, Project
from triton_matrix_probe.contract.records import Gpu
from triton_matrix_probe.contract.tiers import Tier
from triton_matrix_probe.tiles import RULES_VARIABLE

DEFAULT_GPUS = ("a100", "rtx4090", "h100", "b200", "mi300x")
DEFAULT_MINORS = 3

# What host code is told it has in a tier that speaks for no GPU, by the vendor of the torch build.
_PRETENDED_GPUS = {"nvidia": "h100", "amd": "mi300x", "intel": "max1550"}
_BUILD_WORDS = {"amd": "+rocm", "intel": "+xpu"}


@dataclass(frozen=True)
class _Target:
    """One GPU of the matrix."""

    gpu: Gpu
    devices: tuple[Device, ...]  # those of this machine that are that GPU
    card: Gpu | None  # the one that is to execute its code, in a tier that borrows one
    cards_here: tuple[Device, ...]  # those of this machine that are that card


def plan(settings: Settings, present: Sequence[Device], prepare: Prepare, *, add_present: bool = True) -> Plan:
    """`prepare` is called only for an existing Python, and only if a rule asks which versions it holds.

    `add_present` is false where the user named the GPUs for this run, and so wants no others.
    """
    paths = suite_paths.checked(settings.paths, settings.root)
    rules = cell_rules.read(settings)
    targets = _targets(settings, present, add_present)
    cells = [
        cell_rules.apply(rules, cell, settings, prepare)
        for builds in _builds_by_triton(_environments(settings, targets))
        for cell in _cells(builds, targets, settings)
    ]
    if present and not settings.gpu:
        # Nobody asked for the default GPUs, so they are not missed on a machine that has another.
        cells = [cell for cell in cells if not cell.lacks_executor]
    _check_each_gpu_has_a_tier(targets, settings, all_are_meant=not add_present)
    unserved = _unserved(targets, cells, settings)
    if not cells or (unserved and not add_present):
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
        trace_timeout=settings.trace_timeout,
        each_config=settings.each_config,
        spot_checks=settings.spot_checks,
        assemble_all=settings.assemble_all,
        quick=settings.quick,
        budget=settings.budget,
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


def with_executors(cell: PlannedCell, present: Sequence[Device]) -> PlannedCell:
    """A cell that needs a device, with those of the `present` ones that are its GPU, and with their facts."""
    executors = _devices_of(cell.needed_gpu, present) if cell.needed_gpu else ()
    if not executors:
        return cell
    if cell.tier.borrows_device:
        return replace(cell, card=executors[0].gpu, executors=executors)
    return replace(cell, target=replace(executors[0].gpu, id=cell.target.id), executors=executors)


def vendor_of(spec: EnvironmentSpec) -> str | None:
    """Whose GPUs a torch build drives. None for a CPU build, and for an existing interpreter, which may hold any."""
    return None if spec.existing_python else gpus.vendor_of_torch(spec.torch)


def _targets(settings: Settings, present: Sequence[Device], add_present: bool) -> list[_Target]:
    candidates = [_named_card(settings, present)] if settings.card else [device.gpu for device in present]

    def target_for(gpu: Gpu) -> _Target:
        card = cards.best(gpu, candidates)
        return _Target(gpu, _devices_of(gpu, present), card, _devices_of(card, present) if card else ())

    by_id: dict[str, _Target] = {}
    for word in settings.gpu or DEFAULT_GPUS:
        gpu = _find(word, settings, present)
        by_id[gpu.id] = target_for(gpu)
    for device in present:
        is_listed = any(device in target.devices for target in by_id.values())
        if add_present and not is_listed and _joins_unasked(device, settings):
            by_id[device.gpu.id] = target_for(device.gpu)
    return list(by_id.values())


def _named_card(settings: Settings, present: Sequence[Device]) -> Gpu:
    card = _find(settings.card, settings, present)
    if card.vendor != "nvidia":
        raise UsageError(f"--card must name an NVIDIA GPU, since no other runs PTX, and {card.id} is not one")
    return card


def _joins_unasked(device: Device, settings: Settings) -> bool:
    return detection.used_by_default(device) or any(tier.runs_on_target for tier in tier_words.named(settings.on))


def _check_each_gpu_has_a_tier(targets: Sequence[_Target], settings: Settings, all_are_meant: bool) -> None:
    """A tier passes over the GPUs of other vendors, unless that leaves out what the user has asked for."""
    asked = [tier for tier in tier_words.named(settings.on) if tier.speaks_for_gpu]
    left_out = [target.gpu.id for target in targets if not _tiers_of(target, settings)]
    if asked and left_out and (all_are_meant or len(left_out) == len(targets)):
        vendors = " and ".join(asked[0].vendors)
        raise UsageError(f"--on {asked[0].name} serves only {vendors} GPUs, and so not {', '.join(left_out)}")


def _unserved(targets: Sequence[_Target], cells: Sequence[PlannedCell], settings: Settings) -> list[str]:
    """The ids of the GPUs that should have a cell and have none."""
    served = {cell.gpu_id for cell in cells}
    return [target.gpu.id for target in targets if target.gpu.id not in served and _tiers_of(target, settings)]


def _tiers_of(target: _Target, settings: Settings) -> list[Tier]:
    is_runnable = bool(target.cards_here) and not cards.obstacle(target.gpu, target.card)
    tiers = tier_words.for_target(settings.on, is_present=bool(target.devices), is_runnable=is_runnable)
    return [tier for tier in tiers if target.gpu.vendor in tier.vendors]


def _find(word: str, settings: Settings, present: Sequence[Device]) -> Gpu:
    """An architecture stands for a card of it that is here. A card that is here needs no catalogue entry."""
    here = [device.gpu for device in present]
    gpu = gpus.named(word, settings.gpus) or next((gpu for gpu in here if gpu.arch == gpus.architecture(word)), None)
    return gpu or gpus.find(word, [*here, *settings.gpus])


def _devices_of(gpu: Gpu, present: Sequence[Device]) -> tuple[Device, ...]:
    """The devices that are this GPU, or failing that a variant of it, as `h100-pcie` is of `h100`."""
    same = tuple(device for device in present if device.gpu.id == gpu.id or device.gpu.name == gpu.name)
    return same or tuple(device for device in present if device.gpu.id.startswith(f"{gpu.id}-"))


def _environments(settings: Settings, targets: Sequence[_Target]) -> list[EnvironmentSpec]:
    under_test = Project(
        root=settings.root, extras=settings.extras, groups=settings.groups, install=settings.install_project
    )
    if settings.python:
        return [replace(choosing.existing(suite_paths.anchored(settings.python, settings.root)), project=under_test)]
    project.check(under_test)
    known = releases.load(settings.releases, settings.indexes)
    triton: Sequence[str] = settings.triton
    if not triton and not _names_releases(settings.torch):
        triton = choosing.newest_minors(known, DEFAULT_MINORS)
    return [
        replace(spec, project=under_test, locks=settings.root / "constraints")
        for spec in choosing.choose(triton, settings.torch or _default_torch(settings, targets), known, settings.root)
    ]


def _names_releases(torch: Sequence[str]) -> bool:
    """Whether these words say which Triton to take, as `2.10` does and `+rocm` does not."""
    return bool(torch) and not any(word.lower() == "own" or word.startswith("+") for word in torch)


def _default_torch(settings: Settings, targets: Sequence[_Target]) -> list[str]:
    """Each Triton's own torch, also in the builds without which the hardware cannot be driven."""
    vendors = {
        target.gpu.vendor
        for target in targets
        if target.devices or settings.gpu  # a default GPU that is absent is not worth a download
        if any(tier.runs_on_target for tier in _tiers_of(target, settings))
    }
    return ["own", *(word for vendor, word in _BUILD_WORDS.items() if vendor in vendors)]


def _builds_by_triton(specs: Sequence[EnvironmentSpec]) -> list[list[EnvironmentSpec]]:
    groups: dict[str, list[EnvironmentSpec]] = {}
    for spec in specs:
        groups.setdefault(spec.asked_triton or spec.triton, []).append(spec)
    return list(groups.values())


def _cells(builds: Sequence[EnvironmentSpec], targets: Sequence[_Target], settings: Settings) -> Iterator[PlannedCell]:
    """The cells of one Triton, whose torch `builds` each serve the GPUs that they can."""
    stand_ins = [spec for spec in builds if vendor_of(spec) in ("nvidia", None)]
    for target in targets:
        own = [spec for spec in builds if vendor_of(spec) == target.gpu.vendor]
        for tier in _tiers_of(target, settings):
            for spec in _serving(target.gpu, tier, own, stand_ins):
                yield _cell(spec, target, tier, settings)
    for tier in tier_words.named(settings.on):
        if not tier.speaks_for_gpu:
            for spec in stand_ins or builds:
                pretended = gpus.find(_PRETENDED_GPUS[vendor_of(spec) or "nvidia"])
                yield PlannedCell(environment=spec, target=pretended, tier=tier)


def _cell(spec: EnvironmentSpec, target: _Target, tier: Tier, settings: Settings) -> PlannedCell:
    cell = PlannedCell(environment=spec, target=target.gpu, tier=tier)
    if not tier.borrows_device:
        return with_executors(cell, target.devices)
    named = tier_words.named(settings.on)
    may_fall_back = tier not in named and tier_words.AUTO_IF_ABSENT not in named
    cell = replace(cell, card=target.card, fallback=tier_words.AUTO_IF_ABSENT if may_fall_back else None)
    return with_executors(cell, target.cards_here)


def _serving(
    target: Gpu, tier: Tier, own: list[EnvironmentSpec], stand_ins: list[EnvironmentSpec]
) -> list[EnvironmentSpec]:
    """The builds that give `target` a cell in this tier: its `own` vendor's, and those that can stand in for them."""
    if tier.needs_device or target.vendor == "intel":
        # Nothing can stand in here. The cell is planned all the same, so that its result says why it cannot run.
        return own or stand_ins
    return list(dict.fromkeys([*stand_ins, *own]))
