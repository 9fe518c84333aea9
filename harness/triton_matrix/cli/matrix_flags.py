"""The commands that plan and run a matrix and look after this machine, with their flags.

Each has a module here whose `main` is imported only when it is called, which keeps `--help` instant.
"""

import argparse
from importlib import import_module
from typing import Any, TypeAlias

from triton_matrix.config.errors import NotRunError
from triton_matrix.plan import machine
from triton_matrix_probe.contract.tiers import TIERS

Subparsers: TypeAlias = "argparse._SubParsersAction[Any]"


def add_matrix_commands(subparsers: Subparsers) -> None:
    run = _add(subparsers, "run", "run a pytest suite on each Triton and GPU, and print the table")
    _add_selection(run)
    _add_execution(run)

    plan = _add(subparsers, "plan", "list the cells that `run` would run, and install nothing")
    _add_selection(plan)
    _add_execution(plan)
    plan.add_argument("--format", choices=["table", "json", "github"], default="table", type=str.lower)


def add_upkeep_commands(subparsers: Subparsers) -> None:
    _add_selection(_add(subparsers, "lock", "resolve each environment into constraints/, and install nothing"))

    gather = _add(subparsers, "gather", "mark as not-run each job of `plan --format github` that left no results")
    _add_selection(gather)
    _add_execution(gather)

    doctor = _add(subparsers, "doctor", "say what this machine can run, and how to get the rest")
    doctor.add_argument("--python", metavar="INTERPRETER", help="check this existing environment")
    doctor.add_argument("--build", action="store_true", help="build one environment, if none is, to collect the tests")

    init = _add(subparsers, "init", "write settings and a noxfile into the project here; overwrites nothing")
    init.add_argument("--ci", nargs="?", const="github", choices=["github"], help="also write phases and workflows")

    clean = _add(subparsers, "clean", "show the cache's sizes, and trim what was used longest ago to its limit")
    amount = clean.add_mutually_exclusive_group()
    amount.add_argument("--limit", metavar="SIZE", help="such as 20GB (default: the cache-limit setting, or 50GB)")
    amount.add_argument("--all", action="store_true", help="remove everything that is not in use")
    clean.add_argument("--dry-run", action="store_true", help="only say what would be removed")


def _add(subparsers: Subparsers, name: str, summary: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=_handle)
    return parser


def _handle(arguments: argparse.Namespace) -> Any:
    # Before the import, which needs modules that Windows lacks.
    if arguments.command in ("run", "lock", "doctor") and (obstacle := machine.obstacle(building=False)):
        raise NotRunError(obstacle)
    return import_module(f"{__package__}.{arguments.command}").main(arguments)


def _add_selection(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [PATH...] [flags] [-- PYTEST_ARGS]"
    parser.set_defaults(pytest_args=[])
    group = parser.add_argument_group("what to run", "Flags override [tool.triton-matrix]. Lists take commas.")
    add = group.add_argument
    add("paths", nargs="*", metavar="PATH", help="test files, directories or node ids (default: pytest's choice)")
    add("--triton", action="append", help="3.2, 3.2.0, 3.0-nightly, latest, or a wheel (default: three newest minors)")
    add("--torch", action="append", help="2.10.0, 2.6.0+rocm6.2.4, +rocm, nightly (default: each Triton's own)")
    add("--gpu", action="append", help="h100, 'RTX 4090', sm_90, gfx942 (default: a100, rtx4090, h100, b200, mi300x)")
    tier_names = ", ".join(tier.name for tier in TIERS)
    add("--on", action="append", metavar="TIER", help=f"{tier_names}, or auto (the default)")
    add("--card", metavar="GPU", help="the real GPU that executes other-gpu cells (default: the best that is here)")
    add("--with", action="append", metavar="REQUIREMENT", help="add this to every environment; may be repeated")
    add("--python", metavar="INTERPRETER", help="use this existing environment as it is, and build none")
    add("--bundled", action="store_true", help="test the kernel suite that comes with triton-matrix")
    add("--phase", metavar="NAME", help="start from [tool.triton-matrix.phases.NAME]")
    add("--cell", action="append", metavar="PATTERN", help="only the cells with these names, as `plan` prints them")


def _add_execution(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how to run it").add_argument
    add("--out", metavar="DIR", help="where results go (default: matrix-results)")
    add("--fail-under", metavar="PERCENT", help="exit 1 if a smaller share of the project's kernels compiled")
    add("--jobs", "-j", metavar="N", help="processes at work at once (default: one for each core)")
    add("--no-cache", action="store_true", help="compile and run everything again")
    add("--compile-timeout", metavar="SECONDS", help="for one kernel and config (default: 300)")
    add("--test-timeout", metavar="SECONDS", help="for one test, not counting its compiles (default: 900)")
    add("--trace-timeout", metavar="SECONDS", help="for each run that traces wrong values; 0 for none (default: 60)")
    add("--each-config", action="store_true", default=None, help="check values with each autotune config")
    add("--assemble-all", action=argparse.BooleanOptionalAction, help="record every autotune config's registers")
    add("--spot-checks", action=argparse.BooleanOptionalAction, help="compare virtual GPUs' code with its source")
    add("--compile-only", action="store_true", help="fill the cache for cells that another machine's GPU will run")
    add(
        "--quick",
        action=argparse.BooleanOptionalAction,
        help="only a sample: each value of each parameter of a test or an autotuner, once",
    )
    add("--budget", metavar="TIME", help="stop after this long, such as 10m, with what was checked by then")
    add("--changed-since", metavar="REF", help="only the tests that changes since this git ref can affect")
    add("--shard", metavar="I/N", help="only the Ith of N parts of the tests")
    add("--costs", action="append", metavar="DIR", help="earlier results, by whose times the shards are balanced")
    add("--shards", metavar="N", help="parts into which CI or Slurm jobs split each environment's tests")
    add("--executor", metavar="local|slurm", help="where to run (default: local)")
