"""Words how much of the project was seen, and gives it as JSON."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from triton_matrix.analysis.coverage import Coverage, JitFunction
from triton_matrix.analysis.findings import Findings
from triton_matrix.reports import cause_text, names, spot_text
from triton_matrix.reports.document import Code, Line
from triton_matrix.reports.english import counted


def share(coverage: Coverage) -> str:
    """Such as "12 of 40 kernels compiled (30%)". It rounds down, so that 100% means all."""
    done = "compiled" if all(cell.tier.compiles for cell in coverage.compiled_in) else "interpreted"
    return f"{len(coverage.compiled):,} of {counted(len(coverage.defined), 'kernel')} {done} ({int(coverage.percent)}%)"


def under_table(findings: Findings) -> str:
    """Empty if there is nothing to say."""
    sentences = []
    if coverage := findings.coverage:
        fewest = min(coverage.compiled_in.items(), key=lambda item: len(item[1]), default=None)
        if fewest and len(fewest[1]) < len(coverage.compiled):
            where = cause_text.places([fewest[0]], findings.matrix)
            sentences.append(f"{share(coverage)} in at least one cell, and as few as {len(fewest[1]):,} with {where}.")
        else:
            sentences.append(f"{share(coverage)}.")
    if findings.spot_counts:
        sentences.append(spot_text.share(findings.spot_counts))
    if findings.idle_tests:
        sentences.append(f"{counted(len(findings.idle_tests), 'test')} passed without launching a kernel.")
    return " ".join(sentences)


def by_file(functions: Iterable[JitFunction]) -> Iterator[Line]:
    """The files that have the most come first."""
    grouped = defaultdict(list)
    for function in sorted(functions):
        grouped[function.file].append(function.name)
    for file in sorted(grouped, key=lambda file: -len(grouped[file])):
        yield [Code(file), ": ", *names.code_list(grouped[file])]


def against_threshold(findings: Findings) -> str:
    """What `--fail-under` adds to the conclusion, or ""."""
    coverage, least = findings.coverage, findings.fail_under
    if findings.coverage_unknown:
        return "no list of the project's kernels to hold against --fail-under"
    if coverage and findings.too_little_coverage:
        return f"{share(coverage)}, where --fail-under asks for {least:g}%"
    if coverage and coverage.partial and least:
        return "too small a part of the suite for --fail-under to apply"
    return ""


def fields(coverage: Coverage | None) -> dict[str, Any] | None:
    def listing(functions: Iterable[JitFunction]) -> list[dict[str, str]]:
        return [function._asdict() for function in sorted(functions)]

    if coverage is None:
        return None
    return {
        "kernels": len(coverage.defined),
        "compiled": len(coverage.compiled),
        "never_reached": listing(coverage.defined - coverage.reached),
        "never_compiled": listing(coverage.reached - coverage.compiled),
    }
