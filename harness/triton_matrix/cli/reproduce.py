"""`triton-matrix reproduce`: a script and an upstream report for a cause, or the command that shows it again."""

import shlex
from argparse import Namespace

from triton_matrix.analysis import install_commands
from triton_matrix.analysis.findings import examine
from triton_matrix.cli import answering
from triton_matrix.config.errors import Exit, UsageError
from triton_matrix.config.selectors import CellSelector
from triton_matrix.config.settings import Settings
from triton_matrix.reports import cause_text, markdown, reproducing, user_files


@answering.command
def main(arguments: Namespace, settings: Settings) -> Exit:
    findings = examine(answering.load(arguments), settings)
    whole = findings.causes.find(arguments.cause)
    where = CellSelector(
        triton=(arguments.triton,) if arguments.triton else (),
        gpu=tuple(answering.chosen_gpus(arguments.gpu, findings.matrix, settings)),
    )
    narrowed = findings.causes.group(failure for failure in whole.failures if where.includes(failure.cell.about))
    if not narrowed:
        raise UsageError(f"{whole.id} was seen only with Triton {cause_text.places(whole.cells, findings.matrix)}")
    known = answering.known_releases(settings)
    found = reproducing.find(narrowed[0])
    if found is None:
        newest = max(narrowed[0].failures, key=lambda failure: failure.cell.toolchain.order)
        print(reproducing.command(newest, known))
        return Exit.AS_EXPECTED
    script = arguments.out / f"reproduce_{whole.id}.py"
    text = markdown.render(reproducing.upstream_report(whole, found, script.name, findings.matrix, known), top_level=1)
    files = {script: found.kernel.reproducer.encode(), script.with_suffix(".md"): text.encode()}
    for path, content in files.items():
        if user_files.content_of(path) not in (b"", content):
            raise UsageError(f"{path} exists and differs; move it, or choose another --out")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        user_files.replace(path, content)
    print(f"Wrote {script}, and the text of a report in {script.with_suffix('.md')}. To run it:")
    print(f"    {install_commands.triton_command(found.cell.about, known)}")
    print(f"    {shlex.join(['python', str(script)])}")
    return Exit.AS_EXPECTED
