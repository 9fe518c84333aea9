"""The `triton-matrix` command: parses its arguments, calls one handler, and turns errors into exit codes."""

import argparse
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

from triton_matrix import __version__
from triton_matrix.cli import answer_flags as answers
from triton_matrix.cli import matrix_flags
from triton_matrix.config import credentials, suggest
from triton_matrix.config.errors import Exit, NotRunError, UsageError

_EXIT_CODES = """\
exit codes: 0 everything as expected; 1 an unexpected failure or pass; 2 bad usage or settings;
3 incomplete (a cell was not run, or no test reached a verdict)"""


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, with the nearest valid value."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"allow_abbrev": False, **options})

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            what = action.option_strings[0] if action.option_strings else action.dest
            raise suggest.unknown(what, str(value), map(str, action.choices))


def main(argv: Sequence[str] | None = None) -> int:
    # A cancelled job unwinds like Ctrl-C, so that it too stops what it started.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    words = sys.argv[1:] if argv is None else argv
    credentials.learn(words)
    try:
        arguments = parse(words)
        code: int = arguments.handler(arguments)
        sys.stdout.flush()
        return code
    except UsageError as error:
        return _fail(str(error), Exit.USAGE)
    except BrokenPipeError:
        # The reader has seen enough (`| head`). Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (NotRunError, OSError) as error:
        return _fail(str(error), Exit.INCOMPLETE)
    except ModuleNotFoundError as error:
        # A copy on an offline machine has only what `run --python` and `report` need.
        return _fail(f"this needs {error.name}, which is not installed beside triton-matrix", Exit.INCOMPLETE)
    except KeyboardInterrupt:
        return _fail("interrupted", 128 + signal.SIGINT)
    except MemoryError:
        return _fail("this machine ran out of memory", Exit.INCOMPLETE)
    except Exception:  # left to Python it would exit 1, which says that a test failed
        return _fail(f"this is a bug in triton-matrix:\n{traceback.format_exc()}", Exit.INCOMPLETE)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    top, by_name = parsers()
    separator = argv.index("--") if "--" in argv else len(argv)
    ours, after = argv[:separator], argv[separator + 1 :]
    arguments, left = top.parse_known_args(ours or ["--help"])
    parser = by_name.get(arguments.command, top)
    takes_tests = "pytest_args" in arguments
    for word in left:
        if word.startswith("-"):
            error = suggest.unknown("flag", word.partition("=")[0], parser._option_string_actions)
            raise UsageError(f"{error} pytest's own go after --" if takes_tests else str(error))
    if takes_tests:
        arguments.paths += left  # argparse stops collecting them at the first flag
        arguments.pytest_args = list(after)
    elif left or after:
        parser.error(f"unexpected argument {[*left, *after][0]!r}")
    if arguments.command is None:
        top.error("name a command")
    return arguments


def parsers() -> tuple[Parser, dict[str, Parser]]:
    """The top parser, and that of each command."""
    top = Parser(
        prog="triton-matrix",
        description="Find which Triton versions break which GPUs for your pytest suite, why, and what to pin.",
        epilog=_EXIT_CODES,
    )
    top.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = top.add_subparsers(dest="command", metavar="COMMAND")
    matrix_flags.add_matrix_commands(subparsers)
    answers.add_commands(subparsers)
    matrix_flags.add_upkeep_commands(subparsers)
    return top, dict(subparsers.choices)


def _fail(message: str, code: int) -> int:
    print(f"triton-matrix: {credentials.scrub(message)}", file=sys.stderr)
    return code
