"""Decides which entries a run removes from the list of known failures, and which it adds."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from triton_matrix.analysis import expectations
from triton_matrix.analysis.causes import UNTELLING_KINDS, Cause, TestFailure
from triton_matrix.analysis.expectations import Expectation
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.message_shapes import shape
from triton_matrix.analysis.node_patterns import ByTest
from triton_matrix.config.selectors import CellSelector
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract.records import WHOLE_SUITE

_MESSAGE_LENGTH = 160


@dataclass(frozen=True)
class Description:
    """What failures must share to be in one entry."""

    stage: str
    kind: str
    message: str
    reason: str


@dataclass(frozen=True)
class NewEntry:
    tests: Sequence[str]  # as patterns
    where: CellSelector
    description: Description


@dataclass(frozen=True)
class Update:
    added: Sequence[NewEntry]
    removed: Sequence[Expectation]


def decide(findings: Findings, reason_for: Callable[[Cause], str]) -> Update:
    """Removes the entries that the results contradict, and adds entries for the failures that are then unlisted."""
    contradicted = dict.fromkeys(surprise.entry for surprise in findings.judgement.surprises)
    unchecked = _listing_sampled_tests(findings)
    stale = [entry for entry in contradicted if entry not in unchecked]
    kept = [entry for entry in findings.expected if entry not in stale]
    unlisted = expectations.judge(findings.matrix.cells, findings.causes, kept).unexpected
    causes = findings.causes.group(unlisted)
    return Update([entry for cause in causes for entry in _entries(cause, findings, reason_for(cause))], stale)


def _listing_sampled_tests(findings: Findings) -> set[Expectation]:
    """Without these, a failure that the sample could not show would no longer be listed."""
    by_test = ByTest((pattern, entry) for entry in findings.expected for pattern in entry.tests)
    return {
        entry
        for cell in findings.matrix.cells
        for test in cell.sampled
        for entry in (findings.expected if test == WHOLE_SUITE else by_test[test])
        if entry.applies_to(cell.about)
    }


def _entries(cause: Cause, findings: Findings, reason: str) -> Iterator[NewEntry]:
    """The fewest entries that list these failures and no passing test. They name only what was run."""
    unexecuted = {
        failure.result.test
        for failure in cause.failures
        if not failure.cell.tier.computes_values and not failure.by_spot_check
    }
    cells = defaultdict(list)
    for failure in cause.failures:
        earlier = findings.judgement.known.get(failure)
        stage = _stage(failure, failure.result.test in unexecuted)
        description = Description(stage, failure.kind, _message(failure), earlier.reason if earlier else reason)
        cells[description, failure.result.test].append(failure.cell)
    tests = defaultdict(list)
    for (description, test), found in cells.items():
        tests[description, tuple(found)].append(test)
    for (description, where), names in tests.items():
        every = [cell for cell in findings.matrix.cells if expectations.goes_through(cell.tier, description.stage)]
        patterns = [name.replace("*", r"\*") for name in sorted(names)]
        for selector in _selectors(where, names, every):
            yield NewEntry(patterns, selector, description)


def _stage(failure: TestFailure, fails_unexecuted: bool) -> str:
    if failure.cell.tier.compiles and not failure.by_spot_check and (failure.before_running or fails_unexecuted):
        return "compile"
    return "run"


def _message(failure: TestFailure) -> str:
    """The part of its message by which it will be known again, or "" if there is none."""
    if failure.kind in UNTELLING_KINDS:
        return ""
    text = shape(failure.message)
    if len(text) > _MESSAGE_LENGTH:
        text = text[:_MESSAGE_LENGTH].rpartition(" ")[0]
    still_matches = shape(text) in shape(failure.message)
    return text if text.isprintable() and still_matches else ""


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
                yield CellSelector((about.triton,), (about.torch,), (about.gpu,), (about.tier.name,))
        else:
            yield broad
