"""What each command does: load, work out the answer, print it, and give the exit code."""

import gc
import io
import json
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path

from triton_matrix.analysis import advice, audit, expectation_updates, expectations, signatures
from triton_matrix.analysis.causes import Causes
from triton_matrix.analysis.findings import Findings, examine, expectations_in
from triton_matrix.analysis.wording import listed
from triton_matrix.config import releases, selectors
from triton_matrix.config import setting_values as values
from triton_matrix.config import settings as settings_file
from triton_matrix.config.errors import Exit, UsageError
from triton_matrix.config.selectors import CellSelector
from triton_matrix.config.settings import Settings
from triton_matrix.config.user_text import read_text
from triton_matrix.reports import (
    advice_text,
    audit_text,
    cause_text,
    exports,
    github,
    markdown,
    pins,
    reproducing,
    summary,
    user_files,
)
from triton_matrix.reports.document import Block, Verbatim, one_line
from triton_matrix.results import merging
from triton_matrix.results.merging import Matrix


def conclude(files: Sequence[Path], settings: Settings) -> Exit:
    matrix = merging.load(files, any_suite=True, all_shards=False)
    findings = examine(matrix, settings, expectations_in(settings))
    _prepare_output("table")
    _show(summary.blocks(findings), "table")
    return findings.exit


def check_inputs(settings: Settings, gpu_ids: Sequence[str]) -> None:
    signatures.read(settings.signatures, settings.gpus)
    if path := expectations_in(settings):
        expectations.read(path, settings.gpus, gpu_ids)


def handle(command: str, arguments: Namespace) -> Exit:
    handlers = {"report": _report, "audit": _audit, "advise": _advise, "reproduce": _reproduce, "expect": _expect}
    _prepare_output(getattr(arguments, "format", "table"))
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
    elif arguments.format == "html":
        from triton_matrix.reports import page  # Jinja is slow to import

        page.write(findings, _releases(settings), sys.stdout)
    elif arguments.format in writers:
        writers[arguments.format](findings, sys.stdout)
    else:
        _show(summary.blocks(findings), arguments.format)
    return findings.exit


def _audit(arguments: Namespace, settings: Settings) -> Exit:
    matrix = merging.load(arguments.results, any_suite=arguments.any_suite)
    before, after = (_side(word, matrix, arguments.any_suite) for word in (arguments.before, arguments.after))
    causes = Causes([*before.cells, *after.cells], signatures.read(settings.signatures, settings.gpus))
    found = audit.compare(before, after, causes)
    if arguments.format == "json":
        print(json.dumps(audit_text.fields(found, causes)))
    else:
        _show(audit_text.blocks(found, causes), arguments.format)
    return found.exit


def _side(word: str, matrix: Matrix, any_suite: bool) -> audit.Side:
    """With results given, a word that is also a folder's name is a version unless it has a slash."""
    if matrix.cells and "/" not in word and (word[:1].isdigit() or not Path(word).is_dir()):
        return audit.side(matrix, word)
    if word[:1].isdigit() and not Path(word).exists():
        raise UsageError(f"name the directory of results that holds Triton {word}")
    own = merging.load([Path(word)], any_suite=any_suite)
    return audit.Side(word, own.cells, own)


def _advise(arguments: Namespace, settings: Settings) -> Exit:
    if arguments.check and not arguments.write:
        raise UsageError("--check needs --write FILE, the file to check")
    findings = examine(merging.load(arguments.results, any_suite=arguments.any_suite), settings)
    given = advice.advise(findings, _chosen_gpus(arguments.gpu, findings.matrix, settings))
    if not given.gpus:
        raise UsageError("these results are of no GPU, so there is nothing to advise; run with --on virtual")
    if arguments.format == "constraints":
        text = pins.constraints(given, findings, arguments.least_bad)
    elif arguments.format == "json":
        text = json.dumps(pins.fields(given, findings), indent=2) + "\n"
    else:
        text = markdown.render(advice_text.blocks(given, findings, _releases(settings)))
    if not arguments.write:
        sys.stdout.write(text)
    elif not _bring_up_to_date(arguments.write, text, arguments.format, arguments.check):
        return _complain(f"{arguments.write} is stale; run the same command without --check")
    if arguments.format == "constraints" and (why := pins.refusal(given, arguments.least_bad)):
        return _complain(f"the constraints admit nothing: {why}")
    return Exit.AS_EXPECTED if given.covered else Exit.INCOMPLETE


def _bring_up_to_date(path: Path, text: str, style: str, only_check: bool) -> bool:
    """False if `path` is left stale."""
    old = user_files.content_of(path)
    with values.about(str(path)):
        if style == "markdown":
            new = user_files.with_block(old, text)
        elif style == "constraints" and (not old or pins.FIRST_LINE.encode() in old):
            new = text.encode()
        else:
            raise UsageError("--write replaces only a FAQ's block, or constraints that it wrote; redirect the output")
    if new.splitlines() == old.splitlines():
        return True
    if not only_check:
        user_files.replace(path, new)
        print(f"Wrote {path}")
    return not only_check


def _reproduce(arguments: Namespace, settings: Settings) -> Exit:
    findings = examine(merging.load(arguments.results, any_suite=arguments.any_suite), settings)
    whole = findings.causes.find(arguments.cause)
    where = CellSelector(
        triton=(arguments.triton,) if arguments.triton else (),
        gpu=tuple(_chosen_gpus(arguments.gpu, findings.matrix, settings)),
    )
    narrowed = findings.causes.group(failure for failure in whole.failures if where.includes(failure.cell.about))
    if not narrowed:
        raise UsageError(f"{whole.id} was seen only with Triton {cause_text.places(whole.cells, findings.matrix)}")
    found = reproducing.find(narrowed[0])
    if found is None:
        newest = max(narrowed[0].failures, key=lambda failure: failure.cell.toolchain.order)
        print(reproducing.command(newest, _releases(settings)))
        return Exit.AS_EXPECTED
    script = arguments.out / f"reproduce_{whole.id}.py"
    text = markdown.render(reproducing.upstream_report(whole, found, script.name, findings.matrix), top_level=1)
    files = {script: found.kernel.reproducer.encode(), script.with_suffix(".md"): text.encode()}
    for path, content in files.items():
        if user_files.content_of(path) not in (b"", content):
            raise UsageError(f"{path} exists and differs; move it, or choose another --out")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        user_files.replace(path, content)
    print(f"Wrote {script}, and the text of a report in {script.with_suffix('.md')}. To run it:")
    print(f"    {reproducing.install_command(found.cell.about)}\n    {shlex.join(['python', str(script)])}")
    return Exit.AS_EXPECTED


def _expect(arguments: Namespace, settings: Settings) -> Exit:
    path = arguments.write or settings.expectations or settings.root / expectations.DEFAULT_FILE
    matrix = merging.load(arguments.results, any_suite=arguments.any_suite)
    old = read_text(path) if path.exists() else expectation_updates.HEADER
    findings = examine(matrix, settings, path if path.exists() else None)
    with values.about(str(path)):
        update = expectation_updates.update(old, findings, arguments.reason)
    if update.text != old or not path.exists():
        user_files.replace(path, update.text.encode())
    for entry in update.removed:
        print(f"Removed {entry.name}, which these results contradict: {one_line(entry.reason)}")
    print(f"{path}: {update.added} added, {len(update.removed)} removed")
    if not examine(matrix, settings, path).judgement.as_expected:
        return _complain("two builds of one Triton version disagree, and no entry can tell them apart")
    return Exit.AS_EXPECTED


def _chosen_gpus(words: Sequence[str], matrix: Matrix, settings: Settings) -> list[str]:
    """The ids in the results that `words` name."""
    chosen = []
    for word in values.words(list(words)) if words else ():
        selector = CellSelector(gpu=(selectors.gpu_name(word, settings.gpus, matrix.gpus),))
        found = [cell.about.gpu for cell in matrix.cells if selector.includes(cell.about)]
        if not found:
            raise UsageError(f"these results have no {word}, only {listed(matrix.gpus)}")
        chosen += found
    return chosen


def _releases(settings: Settings) -> releases.Releases:
    return releases.load(settings.releases, settings.indexes)


def _complain(message: str) -> Exit:
    print(f"triton-matrix: {message}", file=sys.stderr)
    return Exit.UNEXPECTED


def _prepare_output(style: str) -> None:
    """A terminal gets its own encoding. Every other format is UTF-8 in any locale, as HTML and XML declare."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if style == "table" else "utf-8", errors="backslashreplace")


def _show(blocks: Iterable[Block], style: str) -> None:
    if style == "table":
        from triton_matrix.reports import terminal  # rich is slow to import

        terminal.show(blocks)
    elif style == "markdown":
        sys.stdout.write(markdown.render(blocks))
    else:
        raise UsageError(f"--cause goes with --format table or markdown; the {style} report holds every cause")


def _whole_cause(findings: Findings, name: str) -> list[Block]:
    cause = findings.causes.find(name)
    log = cause.failures[0].result.log
    return [*summary.cause_blocks(cause, findings, whole=True), *([Verbatim(log)] if log else [])]
