"""`[tool.triton-matrix]`: finding it, checking it, and laying a phase and flags over it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from triton_matrix.config import gpus, suggest
from triton_matrix.config import setting_values as values
from triton_matrix.config.errors import UsageError
from triton_matrix.config.user_text import read_toml
from triton_matrix_probe import tiles
from triton_matrix_probe.contract.records import Gpu

TABLE = "triton-matrix"


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """What each job asks of a cluster. Where a field is empty, the cluster's default holds."""

    cpu_partition: str = ""
    gpu_partition: str = ""
    account: str = ""
    cpus: int = 8
    gpu_cpus: int = 2
    memory_gb: int | None = None
    minutes: int = 60
    attempts: int = 5  # for a job that is preempted or runs out of time
    gpu_types: Mapping[str, str] = field(default_factory=dict)  # the cluster's name for a GPU, where it is not ours
    sbatch: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is a key of the table, with `_` for `-`. docs/settings.md describes them."""

    root: Path

    paths: tuple[str, ...] = ()
    pytest_args: tuple[str, ...] = ()
    triton: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()
    gpu: tuple[str, ...] = ()
    on: tuple[str, ...] = (values.AUTO,)
    card: str = ""

    python: str = ""
    python_version: str = ""
    requirements: tuple[str, ...] = ()  # the key is `with`
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    install_project: bool = True
    env: Mapping[str, str] = field(default_factory=dict)
    cells: tuple[Mapping[str, Any], ...] = ()

    out: Path = Path("matrix-results")
    expectations: Path | None = None
    fail_under: float = 0
    jobs: int | None = None
    compile_timeout: float = 300
    test_timeout: float = 900
    trace_timeout: float = 60
    each_config: bool = False
    spot_checks: bool = True
    assemble_all: bool = False
    quick: bool = False
    budget: float | None = None
    changed_since: str | None = None
    shards: int = 1
    executor: str = "local"
    slurm: Slurm = Slurm()
    cache_limit: int = 50 * 10**9

    gpus: tuple[Gpu, ...] = ()
    releases: Mapping[str, Any] = field(default_factory=dict)
    indexes: Mapping[str, Any] = field(default_factory=dict, repr=False)  # may hold credentials
    signatures: tuple[Mapping[str, Any], ...] = ()
    tile_rules: Mapping[str, Any] = field(default_factory=dict)

    phases: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def load(directory: Path, paths: Sequence[Path] = ()) -> Settings:
    """The settings of the project that holds `paths`, or failing that `directory`."""
    root = find_root(directory.resolve(), paths)
    file = root / "pyproject.toml"
    table = _table_in(file)
    with values.about(f"{file}: [tool.{TABLE}]"):
        return override(Settings(root=root), values.read_table(table or {}, READERS))


def override(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """`settings` with checked values, by their keys. Requirements, variables, rules and pytest's arguments add up."""
    new = _as_fields(changes)
    for name in new.keys() & {"requirements", "pytest_args", "cells"}:
        new[name] = (*getattr(settings, name), *new[name])
    new["env"] = {**settings.env, **new.get("env", {})}
    for name in ("out", "expectations"):
        if path := new.get(name, getattr(settings, name)):
            new[name] = settings.root / Path(path).expanduser()
    return replace(settings, **new)


def phase(settings: Settings, name: str) -> Mapping[str, Any]:
    if name not in settings.phases:
        raise suggest.unknown("phase", name, settings.phases)
    return settings.phases[name]


def find_root(directory: Path, paths: Sequence[Path] = ()) -> Path:
    """The project's directory, in which pytest runs."""
    if not paths:
        return _project_above(directory) or directory
    shared = next(folder for folder in (paths[0], *paths[0].parents) if _holds(folder, paths))
    if project := _project_above(shared) or _project_above(directory):
        return project
    return directory if _holds(directory, paths) else shared


def _holds(folder: Path, paths: Sequence[Path]) -> bool:
    return folder.is_dir() and all(path.is_relative_to(folder) for path in paths)


def _project_above(start: Path) -> Path | None:
    """The nearest directory with our settings, or else the nearest package, within one repository."""
    package = None
    for folder in (start, *start.parents):
        if _table_in(folder / "pyproject.toml") is not None:
            return folder
        if package is None and any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
            package = folder
        if (folder / ".git").exists():
            break
    return package


def _table_in(file: Path) -> object:
    if not file.is_file():
        return None
    document = read_toml(file)
    with values.about(f"{file}: tool"):
        tools = values.table(document.get("tool", {}))
    # Settings under a misspelt heading would otherwise be ignored without a word.
    headings = [*(f"tool.{name}" for name in tools if name != TABLE), *document]
    headings += [f"{name}.{TABLE}" for name, table in document.items() if name != "tool" and _has_ours(table)]
    for heading in headings:
        if suggest.resembles(heading.rpartition(".")[2], TABLE):
            raise UsageError(f"{file}: unknown table [{heading}]; did you mean [tool.{TABLE}]?")
    return tools.get(TABLE)


def _has_ours(table: object) -> bool:
    # A dependency group may bear our name, and is a list.
    return isinstance(table, dict) and isinstance(table.get(TABLE), dict)


def _as_fields(changes: Mapping[str, Any]) -> dict[str, Any]:
    return {"requirements" if key == "with" else key.replace("-", "_"): value for key, value in changes.items()}


def _added_gpus(value: object) -> tuple[Gpu, ...]:
    if not isinstance(value, dict):
        raise UsageError("this table adds GPUs to the catalogue; to choose among them, did you mean 'gpu'?")
    added = []
    for gpu_id, table in value.items():
        with values.about(gpu_id):
            added.append(_added_gpu(gpu_id.lower(), table))
    return tuple(added)


def _added_gpu(gpu_id: str, table: object) -> Gpu:
    if not gpu_id.replace("-", "").isalnum() or not gpu_id.isascii() or gpu_id == "cpu":
        raise UsageError("a GPU's id is made of letters, digits and hyphens, and is not 'cpu'")
    readers: dict[str, values.Reader] = {"like": values.text, "name": values.text, "arch": values.text}
    readers |= {"processors": values.count, "shared-bytes": values.count, "memory-gib": values.amount}
    facts = {"name": gpu_id, **values.read_table(table, readers)}
    if "like" in facts:
        like = gpus.find(facts["like"])
        shared = {} if "arch" in facts else {"arch": like.arch, "shared-bytes": like.shared_bytes}
        facts = {**shared, "processors": like.processors, "memory-gib": like.memory_bytes / 2**30, **facts}
    if missing := [key for key in ("arch", "processors", "memory-gib") if key not in facts]:
        raise UsageError(f'give {" and ".join(missing)}, or a GPU to copy them from, such as like = "h100"')
    arch = gpus.architecture(facts["arch"])
    if arch is None:
        raise suggest.unknown("architecture", facts["arch"], [gpu.arch for gpu in gpus.catalogue()])
    return gpus.describe(gpu_id, {**facts, "arch": arch})


def _tile_rules(value: object) -> dict[str, Any]:
    try:
        tiles.load_rules(values.table(value))
    except ValueError as error:
        raise UsageError(str(error)) from None
    return values.table(value)


def _slurm(value: object) -> Slurm:
    readers: dict[str, values.Reader] = dict.fromkeys(("cpu-partition", "gpu-partition", "account"), values.text)
    readers |= dict.fromkeys(("cpus", "gpu-cpus", "memory-gb", "minutes", "attempts"), values.count)
    readers |= {"gpu-types": values.text_table, "sbatch": values.text_table}
    return Slurm(**_as_fields(values.read_table(value, readers)))


def _phases(value: object) -> dict[str, dict[str, Any]]:
    phases = {}
    for name, table in values.table(value).items():
        with values.about(name):
            phases[name] = values.read_table(table, RUN_READERS)
    return phases


# What a phase, and mostly a flag too, may set.
RUN_READERS: dict[str, values.Reader] = {
    "paths": values.texts,
    "pytest-args": values.arguments,
    "triton": values.words,
    "torch": values.words,
    "gpu": values.words,
    "on": values.tiers,
    "card": values.text,
    "python": values.text,
    "python-version": values.python_version,
    "with": values.texts,
    "extras": values.names,
    "groups": values.names,
    "install-project": values.switch,
    "env": values.variables,
    "cells": values.tables,
    "out": values.text,
    "fail-under": values.percentage,
    "jobs": values.count,
    "compile-timeout": values.amount,
    "test-timeout": values.amount,
    "trace-timeout": values.amount_or_zero,
    "each-config": values.switch,
    "spot-checks": values.switch,
    "assemble-all": values.switch,
    "quick": values.switch,
    "budget": values.duration,
    "changed-since": values.text,
    "shards": values.count,
    "executor": values.executor,
}

READERS: dict[str, values.Reader] = {
    **RUN_READERS,
    "expectations": values.text,
    "cache-limit": values.size,
    "gpus": _added_gpus,
    "releases": values.table,
    "indexes": values.table,
    "signatures": values.tables,
    "tile-rules": _tile_rules,
    "slurm": _slurm,
    "phases": _phases,
}
