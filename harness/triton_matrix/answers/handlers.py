"""What each command does: load, work out the answer, print it, and give the exit code."""

import gc
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path

from triton_matrix import settings as settings_file
from triton_matrix.answers import exports, github, markdown, merging, summary, terminal
from triton_matrix.answers.document import Block, Verbatim
from triton_matrix.answers.findings import Findings, examine, expectations_in
from triton_matrix.errors import Exit, UsageError
from triton_matrix.settings import Settings


def conclude(files: Sequence[Path], settings: Settings) -> Exit:
    matrix = merging.load(files, any_suite=True, all_shards=False)
    findings = examine(matrix, settings, expectations_in(settings))
    terminal.show(summary.blocks(findings))
    return findings.exit


def handle(command: str, arguments: Namespace) -> Exit:
    handlers = {"report": _report}
    # Nearly all that is loaded lives until the command ends, and looking through it for garbage doubles the time.
    gc.disable()
    try:
        return handlers[command](arguments, settings_file.load(Path.cwd()))
    finally:
        gc.enable()


def _report(arguments: Namespace, settings: Settings) -> Exit:
    matrix = merging.load(arguments.results, any_suite=arguments.any_suite)
    findings = examine(matrix, settings, arguments.expectations or expectations_in(settings))
    writers = {
        "csv": exports.write_csv,
        "json": exports.write_json,
        "junit": exports.write_junit,
        "github": github.write,
    }
    if arguments.cause:
        _show(_whole_cause(findings, arguments.cause), arguments.format)
    elif arguments.format in writers:
        writers[arguments.format](findings, sys.stdout)
    else:
        _show(summary.blocks(findings), arguments.format)
    return findings.exit


def _show(blocks: Iterable[Block], style: str) -> None:
    if style == "table":
        terminal.show(blocks)
    elif style == "markdown":
        sys.stdout.write(markdown.render(blocks))
    else:
        raise UsageError(f"--cause goes with --format table or markdown; the {style} report holds every cause")


def _whole_cause(findings: Findings, name: str) -> list[Block]:
    cause = findings.causes.find(name)
    log = cause.failures[0].result.log
    return [*summary.cause_blocks(cause, findings, whole=True), *([Verbatim(log)] if log else [])]
