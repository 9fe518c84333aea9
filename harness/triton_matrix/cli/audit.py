"""`triton-matrix audit`: what changed between two Triton versions, or two runs."""

import json
from argparse import Namespace
from pathlib import Path

from triton_matrix.analysis import audit, leaving_out, signatures
from triton_matrix.analysis.causes import Causes
from triton_matrix.cli import answering
from triton_matrix.config.errors import Exit, UsageError
from triton_matrix.config.settings import Settings
from triton_matrix.reports import audit_text
from triton_matrix.results import merging
from triton_matrix.results.merging import Matrix


@answering.command
def main(arguments: Namespace, settings: Settings) -> Exit:
    matrix = answering.load(arguments)
    if matrix.cells:
        matrix = leaving_out.without(matrix, arguments.leave_out)
    before, after = (_side(word, matrix, arguments) for word in (arguments.before, arguments.after))
    causes = Causes([*before.cells, *after.cells], signatures.read(settings.signatures, settings.gpus))
    found = audit.compare(before, after, causes)
    if arguments.format == "json":
        print(json.dumps(audit_text.fields(found, causes)))
    else:
        answering.show(audit_text.blocks(found, causes), arguments.format)
    return found.exit


def _side(word: str, matrix: Matrix, arguments: Namespace) -> audit.Side:
    """With results given, a word that is also a folder's name is a version unless it has a slash."""
    is_numbered = word[:1].isdigit()
    names_folder = "/" in word or (Path(word).is_dir() and not is_numbered)
    if matrix.cells and not names_folder:
        return audit.side(matrix, word)
    if is_numbered and not Path(word).exists():
        raise UsageError(f"name the directory of results that holds Triton {word}")
    own = leaving_out.without(merging.load([Path(word)], any_suite=arguments.any_suite), arguments.leave_out)
    return audit.Side(word, own.cells, own)
