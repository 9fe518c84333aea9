"""The commands that read stored results. `--help` imports this file, so the work is imported only when it is needed."""

import argparse
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from triton_matrix.errors import Exit

if TYPE_CHECKING:
    from triton_matrix.settings import Settings


def add_commands(subparsers: "argparse._SubParsersAction[Any]") -> None:
    report = _command(subparsers, "report", "merge results into the table, with the failures by cause")
    _add_format(report, "table", "markdown", "html", "csv", "json", "junit", "github")
    report.add_argument("--cause", metavar="ID", help="show one cause whole: every config and test, and a log")
    report.add_argument("--expectations", type=Path, metavar="FILE", help="the list of known failures")


def conclude(files: Sequence[Path], settings: "Settings") -> Exit:
    """Ends a run: prints the table of its `files`, and gives the exit code."""
    from triton_matrix.answers import handlers

    return handlers.conclude(files, settings)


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


def _handler(name: str) -> Callable[[argparse.Namespace], Exit]:
    return lambda arguments: import_module("triton_matrix.answers.handlers").handle(name, arguments)
