"""The report that people read: the table of Triton by GPU, and under it the failures by cause."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from triton_matrix.analysis import samples, table_entries
from triton_matrix.analysis.causes import Cause
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.message_shapes import shape
from triton_matrix.analysis.table_entries import TableEntry
from triton_matrix.config.errors import Exit
from triton_matrix.reports import cause_text, coverage_text, entry_text, spot_text, tier_text
from triton_matrix.reports.document import Block, Bullets, Code, Heading, Line, Paragraph, Table, Toned, Verbatim
from triton_matrix.reports.english import clipped, counted, listed
from triton_matrix.results.merging import Matrix, MergedCell
from triton_matrix.results.toolchains import Toolchain
from triton_matrix_probe.contract import tiers
from triton_matrix_probe.contract.records import WHOLE_SUITE

_MOST_CAUSES = 25
_MOST_REMARKS = 15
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


def remarks(findings: Findings) -> Iterator[Block]:
    """All that is not a plain pass or failure."""
    matrix, seen = findings.matrix, findings.coverage
    sections: dict[str, list[Line]] = {
        "Listed as known failures, but": list(_surprises(findings)),
        "The tiers disagree": list(_disagreements(matrix)),
        "Flaky: failed, then passed in a fresh process": list(_flaky(matrix)),
        "Not run": [*_reasons(matrix, "not-run", matrix.cells)],
        "Inconclusive": list(_inconclusive(matrix)),
        "Without a verdict": [*_without_verdict(findings)],
        "Not spot-checked": list(spot_text.reasons(findings.spot_counts)),
        "Kernels that no test reached": list(coverage_text.by_file(seen.defined - seen.reached)) if seen else [],
        "Notes": [[note] for note in matrix.notes],
    }
    for heading, lines in sections.items():
        if lines:
            yield Heading([heading])
            yield Bullets.first(lines, _MOST_REMARKS)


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


def _surprises(findings: Findings) -> Iterator[Line]:
    grouped = defaultdict(list)
    for surprise in findings.judgement.surprises:
        grouped[surprise.entry, surprise.passed].append(surprise)
    for (entry, passed), group in grouped.items():
        where = cause_text.places((surprise.cell for surprise in group), findings.matrix)
        tests = cause_text.some(sorted({surprise.test for surprise in group}))
        yield [
            *tests,
            f" {'passed' if passed else 'failed in another way'} with {where} ({entry.name}: {entry.reason})",
        ]


def _disagreements(matrix: Matrix) -> Iterator[Line]:
    grouped = defaultdict(list)
    for found in table_entries.disagreements(matrix):
        grouped[found.failing, found.passing, found.result.kind].append(found.result.test)
    for (failing, passing, kind), tests in grouped.items():
        how = "passed on" if passing.tier.computes_values else "compiled for"
        yield [
            *cause_text.some(tests, failing),
            f" failed ({kind}) with {cause_text.places([failing], matrix)}, but {how} {cause_text.place(passing)}",
        ]


def _flaky(matrix: Matrix) -> Iterator[Line]:
    for cell in matrix.cells:
        if tests := [test for test, result in cell.results.items() if result.flaky]:
            yield [*cause_text.some(tests, cell), f" with {cause_text.places([cell], matrix)}"]


def _inconclusive(matrix: Matrix) -> Iterator[Line]:
    """One line for each place in the source and reason, which a test's parameters mostly share."""
    grouped = defaultdict(list)
    for cell in (cell for cell in matrix.cells if cell.statuses["inconclusive"]):
        for result in cell.results.values():
            if result.status == "inconclusive":
                grouped[result.location or result.test.partition("[")[0], shape(result.message)].append((cell, result))
    for group in sorted(grouped.values(), key=len, reverse=True):
        _, example = group[0]
        tests = cause_text.some(sorted({result.test for _, result in group}))
        line = f" at {example.location}" if example.location else ""
        where = cause_text.places((cell for cell, _ in group), matrix)
        yield [*tests, f"{line}, with {where}: ", Code(clipped(example.message or "inconclusive", 400))]


def _without_verdict(findings: Findings) -> Iterator[Line]:
    idle = [entry for entry in findings.table.values() if entry.state in ("unsupported", "no verdict")]
    cells = [cell for entry in idle for cell in entry.cells]
    for status in ("unsupported", "skip", "pass"):
        yield from _reasons(findings.matrix, status, cells)
    if empty := [cell for cell in cells if not cell.results]:
        yield [f"{cause_text.places(empty, findings.matrix)}: no test was selected"]


def _reasons(matrix: Matrix, status: str, cells: Sequence[MergedCell]) -> Iterator[Line]:
    """One line for each reason that results of `status` give, commonest first."""
    grouped = defaultdict(list)
    for cell in (cell for cell in cells if cell.statuses[status]):
        for result in cell.results.values():
            if result.status == status and (not result.left_out or result.test == WHOLE_SUITE):
                grouped[result.message if result.test == WHOLE_SUITE else shape(result.message)].append((cell, result))
    for group in sorted(grouped.values(), key=len, reverse=True):
        tests = {result.test for _, result in group}
        count = "" if WHOLE_SUITE in tests else f", {counted(len(tests), 'test')}"
        _, example = group[0]
        reason = "no kernel was launched" if status == "pass" else (example.message or status)
        yield [f"{cause_text.places((cell for cell, _ in group), matrix)}{count}: ", Code(clipped(reason, 400))]
