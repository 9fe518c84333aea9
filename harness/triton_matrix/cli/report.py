"""`triton-matrix report`: the table and the failures by cause, in any format."""

import sys
from argparse import Namespace
from dataclasses import replace

from triton_matrix.analysis.findings import Findings, examine, expectations_in
from triton_matrix.cli import answering
from triton_matrix.config import setting_values as values
from triton_matrix.config.errors import Exit, UsageError
from triton_matrix.config.settings import Settings
from triton_matrix.reports import exports, github, summary
from triton_matrix.reports.document import Block, Verbatim


@answering.command
def main(arguments: Namespace, settings: Settings) -> Exit:
    if arguments.fail_under is not None:
        with values.about("--fail-under"):
            settings = replace(settings, fail_under=values.percentage(arguments.fail_under))
    matrix = answering.load(arguments)
    findings = examine(matrix, settings, arguments.expectations or expectations_in(settings), arguments.leave_out)
    writers = {
        "csv": exports.write_csv,
        "json": exports.write_json,
        "junit": exports.write_junit,
        "github": github.write,
    }
    if arguments.cause:
        answering.show(_whole_cause(findings, arguments.cause, arguments.format), arguments.format)
    elif arguments.format == "html":
        from triton_matrix.reports import page  # Jinja is slow to import

        page.write(findings, answering.known_releases(settings), sys.stdout)
    elif arguments.format in writers:
        writers[arguments.format](findings, sys.stdout)
    else:
        answering.show(summary.blocks(findings), arguments.format)
    return findings.exit


def _whole_cause(findings: Findings, name: str, style: str) -> list[Block]:
    cause = findings.causes.find(name)
    if style not in ("table", "markdown"):
        raise UsageError(f"--cause goes with --format table or markdown; the {style} report holds every cause")
    blocks = list(summary.cause_blocks(cause, findings, whole=True))
    if log := cause.failures[0].result.log:
        blocks.append(Verbatim(log))
    return blocks
