"""Words an audit, and gives it as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from triton_matrix.analysis.audit import Audit, Change
from triton_matrix.analysis.causes import Cause, Causes
from triton_matrix.analysis.kernel_regressions import Measure, Setback
from triton_matrix.analysis.messages import shape
from triton_matrix.analysis.wording import clipped, counted, listed
from triton_matrix.config.errors import Exit
from triton_matrix.reports import cause_text, exports
from triton_matrix.reports.document import Block, Bullets, Code, Heading, Line, Paragraph, Table, Toned
from triton_matrix.results.kernel_configs import config_text
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract.records import WHOLE_SUITE

_MOST_CAUSES = 15
_SECTIONS = {
    "regressed": "Regressed",
    "fixed": "Fixed",
    "failing_otherwise": "Still failing, in a new way",
    "still_failing": "Still failing",
    "failing_alone": "Failing, with no earlier verdict",
}
_MEASURES: dict[Measure, tuple[str, str]] = {
    "fit": ("Configs that no longer fit", "{:,} -> {:,} bytes of shared memory"),
    "shared_bytes": ("More shared memory", "{:,} -> {:,} bytes"),
    "spills": ("More register spills", "{:,} -> {:,}"),
    "seconds": ("Much longer compiles", "{:.1f} -> {:.1f} s"),
}


def blocks(audit: Audit, causes: Causes) -> Iterator[Block]:
    yield Heading([f"From {audit.before.name} to {audit.after.name}"])
    yield Paragraph([conclusion(audit)])
    if audit.pairs:
        yield _table(audit)
    if notes := list(_notes(audit)):
        yield Paragraph([" ".join(notes)])
    for section, title in _SECTIONS.items():
        grouped = _by_cause(getattr(audit, section), causes)
        if grouped:
            yield Heading([title])
        for cause, changes in grouped[:_MOST_CAUSES]:
            yield Heading(cause_text.title(cause), 2)
            facts = [] if section == "still_failing" else [*cause_text.kernels(cause), *cause_text.upstream(cause)]
            yield Bullets([*_tests_by_gpu(changes), *facts])
        if len(grouped) > _MOST_CAUSES:
            yield Paragraph([f"And {counted(len(grouped) - _MOST_CAUSES, 'smaller cause')}."])
    if audit.setbacks:
        yield Heading(["Worse without failing"])
    for measure, (title, _) in _MEASURES.items():
        if found := [setback for setback in audit.setbacks if setback.measure == measure]:
            yield Heading([title], 2)
            yield Bullets.first(list(_setbacks(found)))
    if audit.gaps:
        yield Heading(["Cannot be compared"])
        yield Bullets.first(list(_gaps(audit)))


def conclusion(audit: Audit) -> str:
    regressed, fixed = ({change.test for change in changes} for changes in (audit.regressed, audit.fixed))
    if regressed:
        opening = (
            f"{counted(len(regressed), 'test')} regressed, on {_places(each.failure.cell for each in audit.regressed)}"
        )
    elif audit.exit == Exit.INCOMPLETE:
        opening = "Incomplete: " + (
            "no regression in what was run" if any(audit.compared.values()) else "nothing was compared"
        )
    else:
        opening = f"No regression in {counted(sum(audit.compared.values()), 'comparison')}"
    parts = [opening, *[f"{len(fixed):,} fixed"] * bool(fixed)]
    if alone := {change.test for change in audit.failing_alone}:
        parts.append(f"{len(alone):,} failing with no earlier verdict")
    return "; ".join(parts) + "."


def fields(audit: Audit, causes: Causes) -> dict[str, Any]:
    def change_fields(change: Change) -> dict[str, str]:
        failure = change.failure
        return {"test": change.test, **exports.place(failure.cell), "kind": failure.kind, "cause": failure.cause}

    every = [change.failure for section in _SECTIONS for change in getattr(audit, section)]
    return {
        "from": audit.before.name,
        "to": audit.after.name,
        "exit": int(audit.exit),
        "pairs": [
            {"from": exports.place(old), "to": exports.place(new), "compared": audit.compared[new]}
            for old, new in audit.pairs
        ],
        **{section: list(map(change_fields, getattr(audit, section))) for section in _SECTIONS},
        "not_comparable": [
            {"test": gap.test, "gpu": gap.cell.about.gpu, "evidence": gap.cell.about.evidence}
            | {"why": gap.why, "detail": gap.detail}
            for gap in audit.gaps
        ],
        "worse": [
            {"measure": each.measure, "gpu": each.cell.about.gpu, "evidence": each.cell.about.evidence}
            | {"kernel": each.new.name, "config": each.new.config, "from": each.figures[0], "to": each.figures[1]}
            for each in audit.setbacks
        ],
        "causes": list(map(exports.cause_fields, causes.group(every))),
    }


def _table(audit: Audit) -> Table:
    def tally(changes: Iterable[Change]) -> Counter[MergedCell]:
        return Counter(cell for cell, _ in {(change.failure.cell, change.test) for change in changes})

    regressed, fixed = tally(audit.regressed), tally(audit.fixed)
    still = tally([*audit.still_failing, *audit.failing_otherwise])
    gaps = Counter(gap.cell for gap in audit.gaps)
    several = len({new.about.triton for _, new in audit.pairs}) > 1
    rows: list[list[str | Toned]] = []
    for old, new in audit.pairs:
        torch = " -> ".join(dict.fromkeys([old.about.torch, new.about.torch]))
        alarm = Toned(f"{regressed[new]:,}", "red" if regressed[new] else "")
        counts = (f"{count:,}" for count in (fixed[old], still[new], audit.compared[new], gaps[new]))
        rows.append([*[new.about.triton] * several, new.about.gpu, new.about.evidence, torch, alarm, *counts])
    columns = ["GPU", "evidence", "torch", "regressed", "fixed", "still failing", "compared", "not comparable"]
    return Table([*["Triton"] * several, *columns], rows)


def _notes(audit: Audit) -> Iterator[str]:
    if any(new.about.evidence == "compiled" for _, new in audit.pairs):
        yield "Compiled evidence cannot show wrong values."
    if any(old.about.torch != new.about.torch for old, new in audit.pairs):
        yield "Where torch changed too, only a failure in compiling or loading a kernel is surely Triton's."
    yield from dict.fromkeys([*audit.before.matrix.notes, *audit.after.matrix.notes])


def _by_cause(changes: Sequence[Change], causes: Causes) -> list[tuple[Cause, list[Change]]]:
    members = defaultdict(list)
    for change in changes:
        members[change.failure.cause].append(change)
    grouped = [(cause, members[cause.id]) for cause in causes.group(change.failure for change in changes)]
    return sorted(grouped, key=lambda pair: -len(pair[1]))


def _tests_by_gpu(changes: Sequence[Change]) -> Iterator[Line]:
    tests = defaultdict(list)
    for change in changes:
        tests[change.failure.cell].append(change.test)
    cells = defaultdict(list)
    for cell, names in tests.items():
        cells[tuple(names)].append(cell)
    for shared, where in cells.items():
        yield [f"on {_places(where)}: ", *cause_text.some(shared)]


def _setbacks(found: Sequence[Setback]) -> Iterator[Line]:
    """A line for each kernel, with its worst case, worst first."""

    def growth(setback: Setback) -> float:
        return setback.figures[1] - setback.figures[0]

    by_kernel = defaultdict(list)
    for setback in sorted(found, key=growth, reverse=True):
        by_kernel[setback.new.name, setback.new.file].append(setback)
    for (name, _), group in by_kernel.items():
        worst = group[0]
        configs = counted(len({config_text(each.new.config) for each in group}), "config")
        figures = _MEASURES[worst.measure][1].format(*worst.figures)
        # A config may be dropped for a limit other than shared memory.
        how = figures if worst.measure != "fit" or "shared memory" in worst.new.message else worst.new.message
        where = _places(each.cell for each in group)
        yield [Code(name), f", {configs} on {where}; at worst {how}, with ", Code(config_text(worst.new.config))]


def _gaps(audit: Audit) -> Iterator[Line]:
    grouped = defaultdict(list)
    for gap in audit.gaps:
        grouped[gap.why, shape(gap.detail)].append(gap)
    for (why, _), gaps in sorted(grouped.items(), key=lambda item: -len(item[1])):
        tests = sorted({gap.test for gap in gaps} - {WHOLE_SUITE})
        subject = [*cause_text.some(tests), " on "] if tests else []
        detail = [": ", Code(clipped(gaps[0].detail, 200))] if gaps[0].detail else []
        yield [*subject, f"{_places(gap.cell for gap in gaps)}: {why}", *detail]


def _places(cells: Iterable[MergedCell]) -> str:
    return listed(sorted({cause_text.place(cell) for cell in set(cells)}))
