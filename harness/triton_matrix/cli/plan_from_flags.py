"""From the flags that `run`, `plan`, `lock` and `gather` share to settings and a plan."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from triton_matrix.config import setting_values as values
from triton_matrix.config import settings, shipped, suite_paths
from triton_matrix.config.errors import UsageError
from triton_matrix.config.settings import Settings
from triton_matrix.plan import choosing, detection, planning
from triton_matrix.plan.cells import Plan


def select(arguments: Namespace, *, detect: bool = True) -> tuple[Settings, Plan]:
    """Without `detect` the plan is the same on every machine."""
    flags = _flags(arguments)
    paths = [Path(word.partition("::")[0]) for word in flags.get("paths", ())]
    chosen = _bundled_settings() if arguments.bundled else settings.load(Path.cwd(), paths)
    phase = settings.phase(chosen, arguments.phase) if arguments.phase else {}
    chosen = settings.override(settings.override(chosen, phase), flags)
    if {"triton", "torch"} & flags.keys():
        chosen = replace(chosen, python="")
    if chosen.python:  # nothing is installed there, so `--with` only asks that something be present
        chosen = replace(chosen, requirements=flags.get("with", ()))
    compile_only = getattr(arguments, "compile_only", False)
    if compile_only:
        if "on" in flags and "hardware" not in chosen.on:
            raise UsageError("--compile-only prepares hardware cells, so it needs --on hardware")
        chosen = replace(chosen, on=("hardware",))
    elif arguments.cell and "auto" in chosen.on:
        # A virtual cell that was named on one machine must exist on another that has its GPU.
        chosen = replace(chosen, on=(*chosen.on, "virtual"))

    here = detect and chosen.executor == "local"
    present = detection.devices() if here and {"auto", "hardware"} & set(chosen.on) else ()
    plan = planning.plan(chosen, present, add_present="gpu" not in flags and "gpu" not in phase)
    if plan.out.exists() and not plan.out.is_dir():
        raise UsageError(f"{plan.out} is a file; results go into a directory")
    if arguments.cell:
        plan = planning.narrow(plan, _read("--cell", values.words, arguments.cell))
    if "no_cache" in arguments:
        plan = replace(
            plan,
            use_cache=not arguments.no_cache,
            compile_only=compile_only,
            shard=_read("--shard", values.shard, arguments.shard) if arguments.shard is not None else None,
            costs=tuple(Path.cwd() / word for word in suite_paths.checked(arguments.costs or (), Path.cwd())),
        )
    return chosen, plan


def _bundled_settings() -> Settings:
    """This repository's own, but with the usual Tritons and torch, and with results in the current directory."""
    return replace(settings.load(shipped.root()), triton=(), torch=(), out=Path.cwd() / Settings.out)


def _flags(arguments: Namespace) -> dict[str, Any]:
    """The flags that were given, as settings. Their paths count from here, not from the project's root."""
    here = Path.cwd()
    flags = {
        key: _read(f"--{key}", reader, given)
        for key, reader in settings.RUN_READERS.items()
        if key != "pytest-args" and (given := getattr(arguments, key.replace("-", "_"), None)) not in (None, [])
    }
    flags["pytest-args"] = tuple(arguments.pytest_args)
    if "python" in flags:
        if clash := [key for key in ("triton", "torch") if key in flags]:
            raise UsageError(f"--python uses an environment as it is, so it cannot be combined with --{clash[0]}")
        flags["python"] = suite_paths.anchored(flags["python"], here)
    if "paths" in flags:
        base = shipped.root() / "tests" / "kernels" if arguments.bundled else here
        flags["paths"] = tuple(os.path.join(base, word) for word in suite_paths.checked(flags["paths"], base))
    if "triton" in flags:
        flags["triton"] = tuple(suite_paths.anchored(word, here) for word in flags["triton"])
    if "with" in flags:
        flags["with"] = tuple(choosing.requirement(word, here) for word in flags["with"])
    if "out" in flags:
        flags["out"] = here / Path(flags["out"]).expanduser()
    return flags


def _read(flag: str, reader: values.Reader, given: object) -> Any:
    with values.about(flag):
        return reader(given)
