"""The reports that programs read: CSV, JSON and JUnit XML. Each is written a cell at a time."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import cache
from html import escape
from typing import Any, TextIO

from triton_matrix.analysis import samples, table_entries
from triton_matrix.analysis.causes import Cause, KernelFault
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.table_entries import TableEntry
from triton_matrix.reports import cause_text, coverage_text, entry_text, spot_text
from triton_matrix.reports.document import one_line, printable
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract.records import FORMAT, Result

COLUMNS = (
    *("test", "triton", "torch", "gpu", "evidence", "status", "kind", "cause"),
    *("message", "location", "expected", "launches", "flaky", "seconds", "triton_build", "sampled"),
)


def write_csv(findings: Findings, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(COLUMNS)
    as_text = cache(_spreadsheet_text)
    for cell in findings.matrix.cells:
        writer.writerows(_rows(cell, findings, as_text))


def write_json(findings: Findings, out: TextIO) -> None:
    head = {
        "format": FORMAT,
        "exit": int(findings.exit),
        "notes": findings.matrix.notes,
        "coverage": coverage_text.fields(findings.coverage),
        "spot_checks": spot_text.fields(findings.spot_counts),
        "tests_without_a_launch": sorted(findings.idle_tests),
        "table": [_entry_fields(entry, findings) for entry in findings.table.values()],
        "cells": [_cell_fields(cell) for cell in findings.matrix.cells],
        "causes": [cause_fields(cause) for cause in findings.causes.ranked],
        "disagreements": [
            {"test": found.result.test, "fails": place(found.failing), "passes": place(found.passing)}
            for found in table_entries.disagreements(findings.matrix)
        ],
    }
    out.write(json.dumps(head).removesuffix("}") + ', "results": [')
    # Most values repeat, so encoding each once is three times as fast as encoding each row.
    encoded = cache(json.dumps)
    template = "\n{" + ", ".join(f'"{column}": %s' for column in COLUMNS) + "}"
    separator = ""
    for cell in findings.matrix.cells:
        if cell.results:
            out.write(separator + ",".join([template % row for row in _rows(cell, findings, encoded)]))
            separator = ","
    out.write("\n]}\n")


def write_junit(findings: Findings, out: TextIO) -> None:
    out.write('<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="triton-matrix">\n')
    for cell in findings.matrix.cells:
        name = f"triton {findings.matrix.name(cell.toolchain)} {cell.about.gpu} {cell.tier.evidence}"
        cases = [(result, *_junit_outcome(cell, result, findings)) for result in cell.results.values()]
        _write_suite(name, cases, out)
    problems = [f"{file} is empty or damaged" for file in findings.matrix.unreadable]
    if findings.lacks_verdict:
        problems.append("no test reached a verdict")
    if findings.too_little_coverage or findings.coverage_unknown:
        problems.append(coverage_text.against_threshold(findings))
    if problems:
        _write_suite("triton-matrix", [(Result(text, "not-run"), "error", text) for text in problems], out)
    out.write("</testsuites>\n")


def cause_fields(cause: Cause) -> dict[str, Any]:
    known = cause.signature
    return {
        "id": cause.id,
        "kind": cause.kind,
        "headline": cause.headline,
        "message": cause.message,
        "traces": sorted({failure.trace for failure in cause.failures} - {""}),
        "tests": cause.tests,
        "cells": [place(cell) for cell in cause.cells],
        "only_with": list(map(cause_text.condition, cause.conditions)),
        "kernels": list(map(_fault_fields, cause.kernels)),
        "threads": known.links if known else [],
        "fixed_in": known.fixed_in if known else "",
        "workaround": known.workaround if known else "",
    }


def place(cell: MergedCell) -> dict[str, str]:
    return {key: getattr(cell.about, key) for key in ("triton", "triton_build", "torch", "gpu", "evidence")}


def sample_fields(cells: Sequence[MergedCell]) -> dict[str, int] | None:
    sample = samples.total(cells)
    return asdict(sample) if sample else None


def _entry_fields(entry: TableEntry, findings: Findings) -> dict[str, Any]:
    return {
        **place(entry.cells[0]),
        "evidence": [cell.tier.evidence for cell in entry.cells],
        "state": entry_text.state(entry),
        "text": entry_text.text(entry, findings.only_known_failures(entry)),
        "tests": len(entry.verdicts),
        "failed": len(entry.failed),
        "on_hardware": entry.tests_on_target,
        "sampled": sample_fields(entry.cells),
    }


def _fault_fields(fault: KernelFault) -> dict[str, Any]:
    return {
        "name": fault.name,
        "file": fault.file,
        "line": fault.line,
        "only_with": list(map(cause_text.condition, fault.conditions)),
        "failing_configs": fault.failing,
        "passing_configs": len(fault.passing),
        "only_types": fault.types,
    }


def _cell_fields(cell: MergedCell) -> dict[str, Any]:
    ends = [run.end for run in cell.runs if run.end]
    times = {"seconds": sum(end.seconds for end in ends), "gpu_seconds": sum(end.gpu_seconds for end in ends)}
    statuses = dict(sorted(cell.statuses.items()))
    return {**asdict(cell.about), **times, "statuses": statuses, "sampled": sample_fields([cell])}


def _rows(cell: MergedCell, findings: Findings, shown: Callable[[str | bool], object]) -> Iterator[tuple[object, ...]]:
    """The values of COLUMNS for each result, with all but the numbers passed through `shown`."""
    triton, build, torch, gpu, evidence = map(shown, place(cell).values())
    for test, result in cell.results.items():
        status = result.status
        cause = findings.causes.failures(cell, test)[0].cause if status == "fail" else ""
        expected = (status != "not-run" or result.left_out) and (cell, test) not in findings.unexpected
        verdict = (shown(test), triton, torch, gpu, evidence, shown(status), shown(result.kind or ""), shown(cause))
        trace = cell.trace_of(test) if cause else ""
        message = f"{result.message} [{trace}]" if trace else result.message
        where = (shown(message), shown(result.location), shown(expected))
        yield *verdict, *where, result.launches, shown(result.flaky), result.seconds, build, shown(result.sampled)


def _spreadsheet_text(value: str | bool) -> str:
    """A spreadsheet would take a field that starts so as a formula."""
    text = printable(value) if isinstance(value, str) else json.dumps(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _junit_outcome(cell: MergedCell, result: Result, findings: Findings) -> tuple[str, str]:
    """The element that says how a case ended, or "" for a pass, and its message."""
    if (cell, result.test) in findings.unexpected:
        if result.status == "pass":
            return "failure", "listed as a known failure, but passed"
        return "failure", f"{result.kind}: {result.message}"
    if result.left_out:
        return "skipped", result.message
    if result.status == "pass" and result.sampled:
        return "skipped", "sampled: it passed, but configs or earlier tests were left out"
    if result.status == "pass":
        return ("", "") if result.counts else ("skipped", "passed without launching a kernel")
    if result.status == "fail":
        return "skipped", f"known failure ({result.kind}): {result.message}"
    element = "error" if result.status == "not-run" else "skipped"
    return element, f"{result.status}: {result.message}"


def _write_suite(name: str, cases: list[tuple[Result, str, str]], out: TextIO) -> None:
    counts = Counter(element for _, element, _ in cases)
    suite = _attribute(name)
    out.write(
        f'<testsuite name="{suite}" tests="{len(cases)}" failures="{counts["failure"]}" errors="{counts["error"]}"'
        f' skipped="{counts["skipped"]}">\n'
    )
    for result, element, message in cases:
        # CI systems tell cases apart by class and name, so the class is the cell.
        opening = f'<testcase classname="{suite}" name="{_attribute(result.test)}" time="{result.seconds:.3f}"'
        if element:
            log = escape(printable(result.log))
            out.write(f'{opening}><{element} message="{_attribute(message)}">{log}</{element}></testcase>\n')
        else:
            out.write(f"{opening}/>\n")
    out.write("</testsuite>\n")


@cache
def _attribute(text: str) -> str:
    return escape(one_line(text))
