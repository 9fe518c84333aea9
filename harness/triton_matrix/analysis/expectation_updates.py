"""Brings the list of known failures up to date with a run."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from triton_matrix.analysis import expectations
from triton_matrix.analysis.causes import UNTELLING_KINDS, Cause, Failure
from triton_matrix.analysis.expectations import STAGES, Expectation
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.messages import shape
from triton_matrix.config.errors import UsageError
from triton_matrix.config.selectors import CellSelector
from triton_matrix.plan.cells import TIER_OF
from triton_matrix.reports.document import printable
from triton_matrix.results.merging import MergedCell

HEADER = "# Known failures. `triton-matrix expect` adds and removes entries, and keeps your reasons and comments.\n"
_MESSAGE_LENGTH = 160
_HEADING = re.compile(r"^(?: *#.*\n)*[ \t]*\[\[\W*(?P<stage>compile|run)\W*\]\]", re.MULTILINE)


@dataclass(frozen=True)
class Update:
    text: str
    added: int
    removed: Sequence[Expectation]


class _Way(NamedTuple):
    """What failures must share to be in one entry."""

    stage: str
    kind: str
    message: str
    reason: str


def update(text: str, findings: Findings, reason: str = "") -> Update:
    """`text` without the entries that the results contradict, and with entries for the failures then unlisted."""
    stale = list(dict.fromkeys(surprise.entry for surprise in findings.judgement.surprises))
    kept = [entry for entry in findings.expected if entry not in stale]
    unlisted = expectations.judge(findings.matrix.cells, findings.causes, kept).unexpected
    causes = findings.causes.group(unlisted)
    added = [entry for cause in causes for entry in _entries(cause, findings, reason or _default_reason(cause))]
    if not stale and not added:
        return Update(text, 0, [])
    pieces = [_without(text, stale, findings.expected).rstrip(), *added]
    return Update("\n\n".join(filter(None, pieces)) + "\n", len(added), stale)


def _without(text: str, stale: Sequence[Expectation], entries: Sequence[Expectation]) -> str:
    """Cuts out each stale entry with the comments directly above it, and keeps all else as it was typed."""
    headings = list(_HEADING.finditer(text))
    if len(headings) != len(entries) or re.search(rf"^\s*({'|'.join(STAGES)})\s*=", text, re.MULTILINE):
        raise UsageError("to update it, each entry must stand under a heading of its own, [[compile]] or [[run]]")
    unwanted = {(entry.stage, entry.number) for entry in stale}
    numbers: Counter[str] = Counter()
    starts = [*(heading.start() for heading in headings), len(text)]
    kept = text[: starts[0]]
    for heading, end in zip(headings, starts[1:], strict=True):
        numbers[heading["stage"]] += 1
        if (heading["stage"], numbers[heading["stage"]]) not in unwanted:
            kept += text[heading.start() : end]
    return kept


def _default_reason(cause: Cause) -> str:
    known = cause.signature
    return f"reported in {known.links[0]}" if known and known.links else "not yet explained"


def _entries(cause: Cause, findings: Findings, reason: str) -> Iterator[str]:
    """The fewest entries that list these failures and no passing test. They name only what was run."""
    virtually = {failure.result.test for failure in cause.failures if failure.cell.about.evidence == "compiled"}
    cells = defaultdict(list)
    for failure in cause.failures:
        earlier = findings.judgement.known.get(failure)
        stage = _stage(failure, failure.result.test in virtually)
        way = _Way(stage, failure.kind, _message(failure), earlier.reason if earlier else reason)
        cells[way, failure.result.test].append(failure.cell)
    tests = defaultdict(list)
    for (way, test), found in cells.items():
        tests[way, tuple(found)].append(test)
    for (way, where), names in tests.items():
        every = [cell for cell in findings.matrix.cells if cell.about.evidence in STAGES[way.stage]]
        for selector in _selectors(where, names, every):
            fields = {"tests": [name.replace("*", r"\*") for name in sorted(names)], **vars(selector)}
            yield _toml(way.stage, fields | {"kind": way.kind, "message": way.message, "reason": way.reason})


def _toml(stage: str, fields: Mapping[str, Sequence[str]]) -> str:
    """JSON's strings and lists are TOML's too."""
    lines = [f"[[{stage}]]"]
    for key, value in fields.items():
        if value:
            indent = 4 if key == "tests" and len(value) > 1 else None
            lines.append(f"{key} = {json.dumps(value, ensure_ascii=False, indent=indent)}")
    return "\n".join(lines)


def _stage(failure: Failure, fails_virtually: bool) -> str:
    evidence = failure.cell.about.evidence
    return "compile" if evidence != "interpreted" and (failure.before_running or fails_virtually) else "run"


def _message(failure: Failure) -> str:
    text = "" if failure.kind in UNTELLING_KINDS else shape(failure.message)
    text = text if len(text) <= _MESSAGE_LENGTH else text[:_MESSAGE_LENGTH].rpartition(" ")[0]
    return text if text == printable(text) and shape(text) in shape(failure.message) else ""


def _selectors(
    failing: Sequence[MergedCell], tests: Sequence[str], every: Sequence[MergedCell]
) -> Iterator[CellSelector]:
    """By Triton and GPU where that is exact, and otherwise by torch and tier too."""
    gpus_by_triton = defaultdict(list)
    for cell in failing:
        gpus_by_triton[cell.about.triton].append(cell.about.gpu)
    tritons_by_gpus = defaultdict(list)
    for triton, gpus in gpus_by_triton.items():
        tritons_by_gpus[tuple(dict.fromkeys(gpus))].append(triton)
    for names, tritons in tritons_by_gpus.items():
        broad = CellSelector(triton=tuple(tritons), gpu=names)
        others = [cell for cell in every if broad.includes(cell.about) and cell not in failing]
        if any(cell.speaks_of(test) for cell in others for test in tests):
            for about in (cell.about for cell in failing if broad.includes(cell.about)):
                yield CellSelector((about.triton,), (about.torch,), (about.gpu,), (TIER_OF[about.evidence],))
        else:
            yield broad
