"""The report for GitHub Actions: annotations on kernel source lines, and the job's summary."""

import os
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TextIO

from triton_matrix.analysis.causes import Cause
from triton_matrix.analysis.findings import Findings
from triton_matrix.config.errors import Exit
from triton_matrix.reports import cause_text, markdown, summary
from triton_matrix.reports.document import printable
from triton_matrix.reports.english import clipped, counted

_MOST_ANNOTATIONS = 10  # GitHub shows no more of one level from a step
_MOST_SUMMARY_CHARACTERS = 250_000  # within GitHub's 1 MiB in any script


def write(findings: Findings, out: TextIO) -> None:
    """Annotations go to `out`. So does the summary, unless GitHub has named a file for it."""
    errors = _in_turns("error", findings.causes.group(findings.judgement.unexpected), findings)
    if findings.exit != Exit.AS_EXPECTED:
        errors.insert(0, _command("error", summary.conclusion(findings), title="triton-matrix"))
    notices = _in_turns("notice", findings.causes.group(findings.judgement.known), findings)
    if findings.exit == Exit.AS_EXPECTED and any(cell.sampled for cell in findings.matrix.cells):
        notices.insert(0, _command("notice", summary.conclusion(findings), title="triton-matrix"))
    for annotations in (errors, notices):
        out.writelines(f"{annotation}\n" for annotation in annotations[:_MOST_ANNOTATIONS])
    text = clipped(markdown.render(summary.blocks(findings)), _MOST_SUMMARY_CHARACTERS)
    if file := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(file, "a", encoding="utf-8") as page:
            page.write(text)
    else:
        out.write(f"\n{text}")


def _in_turns(level: str, causes: Sequence[Cause], findings: Findings) -> list[str]:
    """Every cause gets an annotation before any gets a second."""
    turns = zip_longest(*(_annotations(level, cause, findings) for cause in causes))
    return [annotation for turn in turns for annotation in turn if annotation]


def _annotations(level: str, cause: Cause, findings: Findings) -> Iterator[str]:
    title = f"Known {cause.kind} {cause.id}" if level == "notice" else f"{cause.kind} {cause.id}"
    where = f"{counted(len(cause.tests), 'test')} with Triton {cause_text.places(cause.cells, findings.matrix)}"
    for fault in cause.kernels:
        configs = f"{fault.name}: {counted(len(fault.failing), 'config')} {cause_text.only_with(fault.conditions)}"
        message = f"{cause.headline}\n{configs.strip()}\n{where}"
        yield _command(level, message, file=fault.file, line=str(fault.line), title=title)
    if not cause.kernels:
        result = cause.failures[0].result
        file, _, line = result.location.rpartition(":")
        place = {"file": file, "line": line} if file and line.isdigit() else {"file": result.test.partition("::")[0]}
        yield _command(level, f"{cause.headline}\n{where}", **place, title=title)


def _command(level: str, message: str, **properties: str) -> str:
    listing = ",".join(
        f"{name}={_encoded(value).replace(':', '%3A').replace(',', '%2C')}" for name, value in properties.items()
    )
    return f"::{level} {listing}::{_encoded(message)}"


def _encoded(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")
