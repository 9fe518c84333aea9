"""`triton-matrix expect`: brings the list of known failures up to date with a run."""

from argparse import Namespace

from triton_matrix.analysis import expectation_updates, expectations
from triton_matrix.analysis.findings import examine
from triton_matrix.cli import answering
from triton_matrix.config import setting_values as values
from triton_matrix.config.errors import Exit
from triton_matrix.config.settings import Settings
from triton_matrix.config.user_text import read_text
from triton_matrix.reports import expectations_file, user_files
from triton_matrix.reports.document import one_line
from triton_matrix.reports.english import listed


@answering.command
def main(arguments: Namespace, settings: Settings) -> Exit:
    path = arguments.write or settings.expectations or settings.root / expectations.DEFAULT_FILE
    matrix = answering.load(arguments)
    old = read_text(path) if path.exists() else expectations_file.HEADER
    findings = examine(matrix, settings, path if path.exists() else None)
    update = expectation_updates.decide(
        findings, lambda cause: arguments.reason or expectations_file.default_reason(cause)
    )
    with values.about(str(path)):
        new = expectations_file.updated(old, findings.expected, update)
    if new != old or not path.exists():
        user_files.replace(path, new.encode())
    for entry in update.removed:
        print(f"Removed {entry.name}, which these results contradict: {one_line(entry.reason)}")
    print(f"{path}: {len(update.added)} added, {len(update.removed)} removed")
    judgement = examine(matrix, settings, path).judgement
    if judgement.surprises and any(cell.sampled for cell in matrix.cells):
        names = listed(list(dict.fromkeys(surprise.entry.name for surprise in judgement.surprises)))
        return answering.complain(f"a sample contradicts a part of {names}; only a full run can narrow that")
    if not judgement.as_expected:
        return answering.complain("two builds of one Triton version disagree, and no entry can tell them apart")
    return Exit.AS_EXPECTED
