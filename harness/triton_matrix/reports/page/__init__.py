"""The HTML report: one file that works offline. What is short is rendered here, and its script shows the rest."""

import base64
from collections.abc import Iterator
from importlib.resources import files
from itertools import pairwise
from typing import TextIO

import jinja2
from markupsafe import Markup

from triton_matrix.analysis import advice, audit
from triton_matrix.analysis.findings import Findings
from triton_matrix.config.releases import Releases
from triton_matrix.reports import advice_text, audit_text, cause_text, coverage_text, entry_text, summary
from triton_matrix.reports.document import Block, printable
from triton_matrix.reports.page import addresses, data, looks, marks
from triton_matrix_probe.contract import tiers
from triton_matrix_probe.contract.digests import digest_of_bytes

# They are joined into one script, in which each uses only those before it.
_SCRIPTS = (
    *("dom", "data", "address", "grid", "matching", "causes", "configs", "tests", "results"),
    *("named_tests", "audit", "chart", "memory", "page"),
)


def write(findings: Findings, known: Releases, out: TextIO) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    )
    templates.filters["kind"] = lambda value: type(value).__name__
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    numbers, marked = data.test_numbers(findings.matrix), marks.of(findings)
    templates.globals.update(addresses=addresses, cell_names=addresses.cell_names(findings.matrix))
    templates.filters["test_numbers"] = lambda tests: [numbers[test] for test in tests]
    script = "\n".join(_text(f"scripts/{name}.js") for name in _SCRIPTS)
    given = advice.advise(findings)
    page = templates.get_template("page.html").generate(
        findings=findings,
        matrix=findings.matrix,
        summary=summary,
        cause_text=cause_text,
        coverage_text=coverage_text,
        entry_text=entry_text,
        looks=looks,
        marks=marks,
        marked=marked,
        longest_headline=data.LONGEST_HEADLINE,
        tiers=tiers.TIERS,
        suites=sorted({cell.about.suite for cell in findings.matrix.cells} - {""}),
        audits=_audits(findings),
        advice=advice_text.blocks(given, findings, known) if given.gpus else (),
        index=data.index(findings, numbers, marked),
        details=map(data.details, findings.matrix.cells),
        style=_text("page.css"),
        script=script,
        script_hash=base64.b64encode(bytes.fromhex(digest_of_bytes(script.encode()))).decode(),
    )
    out.writelines(page)


def _audits(findings: Findings) -> Iterator[tuple[str, Iterator[Block]]]:
    """Of each Triton that reached a verdict against the one before it."""
    matrix = findings.matrix
    versions = dict.fromkeys(cell.about.triton for cell in matrix.cells if cell.verdicts)
    for before, after in pairwise(audit.side(matrix, version) for version in versions):
        compared = audit.compare(before, after, findings.causes)
        yield f"{before.name} to {after.name}", audit_text.blocks(compared, findings.causes, whole=True)


def _text(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
