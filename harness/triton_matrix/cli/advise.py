"""`triton-matrix advise`: which versions to use and to avoid, as a FAQ, constraints or JSON."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from triton_matrix.analysis import advice
from triton_matrix.analysis.findings import examine
from triton_matrix.cli import answering
from triton_matrix.config import setting_values as values
from triton_matrix.config.errors import Exit, UsageError
from triton_matrix.config.settings import Settings
from triton_matrix.reports import advice_text, markdown, pins, user_files


@answering.command
def main(arguments: Namespace, settings: Settings) -> Exit:
    if arguments.check and not arguments.write:
        raise UsageError("--check needs --write FILE, the file to check")
    findings = examine(answering.load(arguments), settings, leave_out=arguments.leave_out)
    given = advice.advise(findings, answering.chosen_gpus(arguments.gpu, findings.matrix, settings))
    if not given.gpus:
        raise UsageError("these results are of no GPU, so there is nothing to advise; run with --on virtual")
    known = answering.known_releases(settings)
    if arguments.format == "constraints":
        text = user_files.signed(pins.constraints(given, findings, known, arguments.least_bad))
    elif arguments.format == "json":
        text = json.dumps(pins.fields(given, findings, known), indent=2) + "\n"
    else:
        text = markdown.render(advice_text.blocks(given, findings, known))
    if not arguments.write:
        sys.stdout.write(text)
    elif not _bring_up_to_date(arguments.write, text, arguments.format, arguments.check):
        return answering.complain(f"{arguments.write} is stale; run the same command without --check")
    if arguments.format == "constraints" and (why := pins.refusal(given, arguments.least_bad)):
        return answering.complain(f"the constraints admit nothing: {why}")
    return Exit.AS_EXPECTED if given.covered else Exit.INCOMPLETE


def _bring_up_to_date(path: Path, text: str, style: str, only_check: bool) -> bool:
    """False if `path` is left stale."""
    old = user_files.content_of(path)
    with values.about(str(path)):
        if style == "markdown":
            new = user_files.with_block(old, text)
        elif style == "constraints" and (not old or pins.FIRST_LINE.encode() in old):
            new = user_files.with_signed_lines(old, text)
        else:
            raise UsageError("--write replaces only a FAQ's block, or constraints that it wrote; redirect the output")
    if new.splitlines() == old.splitlines():
        return True
    if not only_check:
        user_files.replace(path, new)
        print(f"Wrote {path}")
    return not only_check
