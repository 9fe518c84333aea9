"""Words all that is not a plain pass or failure: surprises, doubts, and what was left unchecked."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from triton_matrix.analysis import table_entries
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.message_shapes import shape
from triton_matrix.reports import cause_text, coverage_text, spot_text
from triton_matrix.reports.document import Block, Bullets, Code, Heading, Line
from triton_matrix.reports.english import clipped, counted
from triton_matrix.results.merging import Matrix, MergedCell
from triton_matrix_probe.contract.records import WHOLE_SUITE

_MOST_REMARKS = 15


def remarks(findings: Findings) -> Iterator[Block]:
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
