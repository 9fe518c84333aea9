"""The report that people read: the table of Triton by GPU, and under it the failures by cause."""

from collections.abc import Iterator, Sequence

from triton_matrix.analysis import samples
from triton_matrix.analysis.causes import Cause
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.table_entries import TableEntry
from triton_matrix.config.errors import Exit
from triton_matrix.reports import cause_text, coverage_text, entry_text, tier_text
from triton_matrix.reports.document import Block, Bullets, Heading, Line, Paragraph, Table, Toned, Verbatim
from triton_matrix.reports.english import counted, listed
from triton_matrix.reports.remarks_text import remarks
from triton_matrix.results.merging import Matrix, MergedCell
from triton_matrix.results.toolchains import Toolchain
from triton_matrix_probe.contract import tiers

_MOST_CAUSES = 25
_COLOURS = {"fails": "red", "unsupported": "dim"}


def blocks(findings: Findings) -> Iterator[Block]:
    yield from table(findings)
    ranked = findings.causes.ranked
    if ranked:
        yield Heading(["Failures by cause"])
    for cause in ranked[:_MOST_CAUSES]:
        yield from cause_blocks(cause, findings)
    if len(ranked) > _MOST_CAUSES:
        yield Paragraph(
            [f"And {counted(len(ranked) - _MOST_CAUSES, 'smaller cause')}; the HTML and JSON reports have all."]
        )
    yield from remarks(findings)
    yield Paragraph([conclusion(findings)])


def table(findings: Findings) -> Iterator[Block]:
    matrix = findings.matrix
    rows: list[list[str | Toned]] = []
    for toolchain in matrix.toolchains:
        row = [findings.table.get((toolchain, gpu)) for gpu in matrix.gpus]
        names = [toolchain.triton_name(matrix.toolchains), torch_name(toolchain, matrix)]
        rows.append([*names, *(_toned(entry, findings) if entry else "-" for entry in row)])
    yield Table(["Triton", "torch", *matrix.gpus], rows)
    if seen := coverage_text.under_table(findings):
        yield Paragraph([seen])
    if any(entry.verdicts for entry in findings.table.values()):
        yield Paragraph(["Counts are of tests that launched a kernel or failed."])
    if lines := legend(findings):
        yield Bullets([[line] for line in lines])


def torch_name(toolchain: Toolchain, matrix: Matrix) -> str:
    off_pin = any(cell.about.off_pin for cell in matrix.cells if cell.toolchain == toolchain)
    return f"{toolchain.torch} (off pin)" if off_pin else toolchain.torch


def legend(findings: Findings) -> list[str]:
    cells = findings.matrix.cells
    entries = findings.table.values()
    shown = {entry.tier for entry in entries if entry.state == "passes"}
    lines = [f"{tier_text.pass_word(tier, cells)}: {tier.pass_meaning}" for tier in tiers.TIERS if tier in shown]
    unexplained = {tier for entry in entries for tier in entry.tiers} - shown
    if any(not tier.computes_values for tier in unexplained):
        places = listed(_places_that_check_values(cells), "or")
        lines.append(
            f"Unless a square says {places}, its GPU was virtual, and the tests' own checks of values did not run."
        )
    if any(cell.sampled for cell in cells):
        lines.append(
            "sampled: the rest was not checked. Configs are counted in the tests that ran."
            " A run without --quick or --budget compiles only what is missing."
        )
    if any(cell.about.off_pin for cell in cells):
        lines.append("off pin: that torch pins another Triton.")
    stood_in = {cell.about.gpu for cell in cells if cell.about.torch_stand_in and cell.tier.speaks_for_gpu}
    if stood_in:
        lines.append(f"On {listed(sorted(stood_in))}, another build of torch stood in for the vendor's.")
    return lines


def cause_blocks(cause: Cause, findings: Findings, *, whole: bool = False) -> Iterator[Block]:
    yield Heading(cause_text.title(cause), 2)
    if whole:
        yield Verbatim(cause.message)
    yield Bullets([*cause_text.details(cause, findings.matrix, whole=whole), *known(cause, findings)])


def known(cause: Cause, findings: Findings) -> Iterator[Line]:
    entries = [findings.judgement.known.get(failure) for failure in cause.failures]
    if reasons := sorted({entry.reason for entry in entries if entry}):
        share = f" but for {counted(entries.count(None), 'result')}" if None in entries else ""
        yield [f"known{share}: {listed(reasons, most=2)}"]


def conclusion(findings: Findings) -> str:
    judgement, cells = findings.judgement, findings.matrix.cells
    failures = sum(len(cell.failures) for cell in cells)
    unexpected = len({(failure.cell, failure.result.test) for failure in judgement.unexpected})
    passes = len({(surprise.cell, surprise.test) for surprise in judgement.surprises if surprise.passed})
    parts = []
    if unexpected:
        parts.append(counted(unexpected, "unexpected failure"))
    if passes:
        parts.append(counted(passes, "unexpected pass", "unexpected passes"))
    if failures > unexpected:
        parts.append(counted(failures - unexpected, "known failure"))
    if unfinished := sum(cell.unfinished for cell in cells) + len(findings.matrix.unreadable):
        parts.append(f"{counted(unfinished, 'cell')} not run in full")
    if findings.nothing_to_run:
        parts.append("--shard or --changed-since left no test of a kernel")
    if findings.lacks_verdict:
        parts.append("no test reached a verdict")
    if threshold := coverage_text.against_threshold(findings):
        parts.append(threshold)
    verdicts = sum(len(cell.verdicts) for cell in cells)
    opening = {Exit.AS_EXPECTED: "As expected", Exit.UNEXPECTED: "Not as expected"}.get(findings.exit, "Incomplete")
    size = f"{counted(verdicts, 'verdict')} in {counted(len(cells), 'cell')}"
    if sample := samples.total(cells):
        opening += " in a sample" if findings.exit == Exit.AS_EXPECTED else ""
        size += f"; {entry_text.how_much(sample)}"
    return f"{opening}: {listed(parts) or 'no failures'} ({size})."


def _places_that_check_values(cells: Sequence[MergedCell]) -> list[str]:
    """Hardware, and any other tier of `cells` that executes a GPU's code."""
    present = {cell.tier for cell in cells}
    executing = [tier for tier in tiers.TIERS if tier.computes_values and tier.speaks_for_gpu]
    return [tier_text.place(tier, cells) for tier in executing if tier.runs_on_target or tier in present]


def _toned(entry: TableEntry, findings: Findings) -> Toned:
    all_known = findings.only_known_failures(entry)
    if all_known:
        colour = "magenta"
    elif entry.state == "passes":
        colour = "green" if entry.tier.runs_on_target and entry.tier not in entry.samples else "cyan"
    else:
        colour = _COLOURS.get(entry.state, "yellow")
    return Toned(entry_text.text(entry, all_known), colour)
