"""The commands that read stored results. `--help` imports this file, so the work is imported only when it is needed."""

import argparse
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from triton_matrix.config.errors import Exit


def add_commands(subparsers: "argparse._SubParsersAction[Any]") -> None:
    report = _command(subparsers, "report", "merge results into the table, with the failures by cause")
    _add_format(report, "table", "markdown", "html", "csv", "json", "junit", "github")
    report.add_argument("--cause", metavar="ID", help="show one cause whole: every config and test, and a log")
    report.add_argument("--expectations", type=Path, metavar="FILE", help="the list of known failures")
    report.add_argument("--fail-under", metavar="PERCENT", help="exit 1 if a smaller share of the kernels compiled")

    audit = _command(subparsers, "audit", "compare two Triton versions, or two runs; exit 1 on a regression", "*")
    for flag, name, when in (("--from", "before", "earlier"), ("--to", "after", "later")):
        meaning = f"the {when} Triton (3.2, 3.2.0, oldest, newest, VERSION@BUILD), or a directory of results"
        audit.add_argument(flag, dest=name, required=True, metavar="TRITON|DIR", help=meaning)
    _add_format(audit, "table", "markdown", "json")

    advise = _command(subparsers, "advise", "say which versions to use and to avoid on each GPU")
    _add_gpus(advise)
    _add_format(advise, "markdown", "constraints", "json")
    advise.add_argument("--write", type=Path, metavar="FILE", help="update the marked block in FILE, such as FAQ.md")
    advise.add_argument("--check", action="store_true", help="with --write: change nothing, and exit 1 if it is stale")
    advise.add_argument("--least-bad", action="store_true", help="where every version fails, pin the least bad")

    for command in (report, audit, advise):
        meaning = "ignore these tests: a folder, a file or a node id, with * for any text; may be repeated"
        command.add_argument("--leave-out", action="append", default=[], metavar="PATTERN", help=meaning)

    reproduce = _command(subparsers, "reproduce", "write a standalone script and an upstream report for a cause")
    reproduce.add_argument("cause", metavar="CAUSE", help="its id, from the report")
    reproduce.add_argument("--triton", metavar="VERSION", help="default: the newest that has the cause")
    _add_gpus(reproduce)
    reproduce.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="default: the current directory")

    expect = _command(subparsers, "expect", "write the list of known failures from a run")
    expect.add_argument("--write", type=Path, metavar="FILE", help="default: the settings' file, or expectations.toml")
    expect.add_argument("--reason", default="", metavar="TEXT", help="the reason to give in new entries")


def _command(subparsers: Any, name: str, summary: str, directories: str | int = "+") -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(name, help=summary, description=summary)
    parser.add_argument(
        "results", nargs=directories, type=Path, metavar="DIR", help="results, as `run --out` wrote them"
    )
    parser.add_argument("--any-suite", action="store_true", help="merge results of different commits of the suite")
    parser.set_defaults(handler=_handler(name))
    return parser


def _add_format(parser: argparse.ArgumentParser, *formats: str) -> None:
    parser.add_argument("--format", choices=formats, default=formats[0], type=str.lower, help="default: %(default)s")


def _add_gpus(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpu", action="append", default=[], help="only these GPUs, architectures or vendors")


def _handler(name: str) -> Callable[[argparse.Namespace], Exit]:
    return lambda arguments: import_module(f"{__package__}.{name}").main(arguments)
