"""From the flags that `run`, `plan`, `lock` and `gather` share to settings and a plan."""

import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from triton_matrix.config import cache, settings, shipped, suite_paths
from triton_matrix.config import setting_values as values
from triton_matrix.config.errors import NotRunError, UsageError
from triton_matrix.config.settings import Settings
from triton_matrix.environments import building
from triton_matrix.plan import detection, machine, planning, tier_words, version_words
from triton_matrix.plan.cells import Plan


def settings_and_plan(arguments: Namespace, *, detect: bool = True) -> tuple[Settings, Plan]:
    """Without `detect` the plan is the same on every machine."""
    flags = _flags(arguments)
    paths = [Path(word.partition("::")[0]) for word in flags.get("paths", ())]
    chosen = _bundled_settings() if arguments.bundled else settings.load(Path.cwd(), paths)
    phase = settings.phase(chosen, arguments.phase) if arguments.phase else {}
    chosen = settings.override(settings.override(chosen, phase), flags)
    if "triton" in flags or "torch" in flags:
        chosen = replace(chosen, python="")
    if chosen.python:  # nothing is installed there, so `--with` only asks that something be present
        chosen = replace(chosen, requirements=flags.get("with", ()))
    elif arguments.command in ("run", "lock") and (obstacle := machine.obstacle(building=True)):
        raise NotRunError(obstacle)
    compile_only = getattr(arguments, "compile_only", False)
    if compile_only:
        chosen = replace(chosen, on=_tiers_to_compile_for(chosen.on, given_as_flag="on" in flags))
    elif arguments.cell and values.AUTO in chosen.on:
        # A cell that was named on a machine without its GPU must exist on another that has it.
        chosen = replace(chosen, on=(*chosen.on, tier_words.AUTO_IF_ABSENT.name))

    may_use_a_device = any(tier.needs_device for tier in tier_words.for_target(chosen.on, is_present=True))
    runs_here = detect and chosen.executor == "local"
    present = detection.devices() if runs_here and may_use_a_device else ()
    if not chosen.card and not present and (compile_only or not runs_here):
        _check_no_tier_needs_a_card(chosen.on)
    prepare = partial(building.prepare, cache=cache.directory())
    plan = planning.plan(chosen, present, prepare, add_present="gpu" not in flags and "gpu" not in phase)
    if plan.out.exists() and not plan.out.is_dir():
        raise UsageError(f"{plan.out} is a file; results go into a directory")
    if arguments.cell:
        plan = planning.narrow(plan, _read("--cell", values.words, arguments.cell))
    if "no_cache" in arguments:  # `lock` has none of the flags that say how to run
        plan = replace(
            plan,
            use_cache=not arguments.no_cache,
            compile_only=compile_only,
            shard=_read("--shard", values.shard, arguments.shard) if arguments.shard is not None else None,
            costs=tuple(Path.cwd() / word for word in suite_paths.checked(arguments.costs or (), Path.cwd())),
        )
    return chosen, plan


def _check_no_tier_needs_a_card(words: Sequence[str]) -> None:
    for tier in tier_words.named(words):
        if tier.borrows_device:
            raise UsageError(
                f"--on {tier.name} is planned here for another machine, so name that machine's GPU with --card"
            )


def _tiers_to_compile_for(words: Sequence[str], *, given_as_flag: bool) -> tuple[str, ...]:
    """`--compile-only` leaves only the tiers that need a real GPU."""
    default = tier_words.AUTO_IF_PRESENT.name
    names = tuple(tier.name for tier in tier_words.named(words) if tier.needs_device)
    if given_as_flag and not names:
        raise UsageError(f"--compile-only prepares {default} cells, so it needs --on {default}")
    return names or (default,)


def _bundled_settings() -> Settings:
    """This repository's own, but with the usual Tritons and torch, and with results in the current directory."""
    return replace(settings.load(shipped.root()), triton=(), torch=(), out=Path.cwd() / Settings.out)


def _flags(arguments: Namespace) -> dict[str, Any]:
    """The flags that were given, as settings. Their paths count from here, not from the project's root."""
    here = Path.cwd()
    flags: dict[str, Any] = {}
    for key, reader in settings.RUN_READERS.items():
        given = getattr(arguments, key.replace("-", "_"), None)
        if key == "pytest-args":
            flags[key] = tuple(arguments.pytest_args)  # the shell has split them already
        elif given not in (None, []):
            flags[key] = _read(f"--{key}", reader, given)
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
        flags["with"] = tuple(version_words.requirement(word, here) for word in flags["with"])
    if "out" in flags:
        flags["out"] = here / Path(flags["out"]).expanduser()
    return flags


def _read(flag: str, reader: values.Reader, given: object) -> Any:
    with values.about(flag):
        return reader(given)
