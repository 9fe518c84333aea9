"""What the commands that read stored results share."""

import gc
import io
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from triton_matrix.config import releases, selectors
from triton_matrix.config import setting_values as values
from triton_matrix.config import settings as settings_file
from triton_matrix.config.errors import Exit, UsageError
from triton_matrix.config.selectors import CellSelector
from triton_matrix.config.settings import Settings
from triton_matrix.reports import markdown
from triton_matrix.reports.document import Block
from triton_matrix.reports.english import listed
from triton_matrix.results import merging
from triton_matrix.results.merging import Matrix


def command(answer: Callable[[Namespace, Settings], Exit]) -> Callable[[Namespace], Exit]:
    """Gives `answer` the project's settings, and an output that can take its format."""

    def main(arguments: Namespace) -> Exit:
        prepare_output(getattr(arguments, "format", "table"))
        # Nearly all that is loaded lives until the command ends, and looking through it for garbage doubles the time.
        gc.disable()
        try:
            return answer(arguments, settings_file.load(Path.cwd()))
        finally:
            gc.freeze()  # or all of it would be looked through now, and again at exit
            gc.enable()

    return main


def load(arguments: Namespace) -> Matrix:
    return merging.load(arguments.results, any_suite=arguments.any_suite)


def chosen_gpus(words: Sequence[str], matrix: Matrix, settings: Settings) -> list[str]:
    """The ids in the results that `words` name."""
    chosen = []
    for word in values.names(list(words)):
        selector = CellSelector(gpu=(selectors.gpu_name(word, settings.gpus, matrix.gpus),))
        found = [cell.about.gpu for cell in matrix.cells if selector.includes(cell.about)]
        if not found:
            raise UsageError(f"these results have no {word}, only {listed(matrix.gpus)}")
        chosen += found
    return chosen


def known_releases(settings: Settings) -> releases.Releases:
    return releases.load(settings.releases, settings.indexes)


def complain(message: str) -> Exit:
    print(f"triton-matrix: {message}", file=sys.stderr)
    return Exit.UNEXPECTED


def prepare_output(style: str) -> None:
    """A terminal gets its own encoding. Every other format is UTF-8 in any locale, as HTML and XML declare."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if style == "table" else "utf-8", errors="backslashreplace")


def show(blocks: Iterable[Block], style: str) -> None:
    if style == "table":
        from triton_matrix.reports import terminal  # rich is slow to import

        terminal.show(blocks)
    else:
        sys.stdout.write(markdown.render(blocks))
