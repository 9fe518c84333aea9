"""Words an audit, and gives it as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from triton_matrix.analysis import samples
from triton_matrix.analysis.audit import Audit, Change, Gap
from triton_matrix.analysis.causes import Cause, Causes
from triton_matrix.analysis.kernel_regressions import KernelRegression, Measure
from triton_matrix.analysis.lapses import Lapse, Way
from triton_matrix.analysis.message_shapes import shape
from triton_matrix.config.errors import Exit
from triton_matrix.reports import cause_text, entry_text, exports
from triton_matrix.reports.document import Block, Bullets, Code, Heading, Line, Paragraph, Table, Toned
from triton_matrix.reports.english import clipped, counted, listed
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
_WAYS: dict[Way, str] = {
    "unsupported": "No longer supported",
    "skipped": "Now skipped",
    "not-collected": "No longer collected",
    "no-launch": "No longer launches a kernel",
    "flaky": "Now flaky: failed, then passed in a fresh process",
}
_LACKS = {
    "pass": "no kernel launched",
    "skip": "skipped",
    "not-run": "not run",
    "sampled": "passed only in a sample",
    "unchecked": "passed without a spot check",
    "left-out": "left out of the sample",
}
_MEASURES: dict[Measure, tuple[str, str]] = {
    "fit": ("Configs that no longer fit", "{:,} -> {:,} bytes of shared memory"),
    "shared_bytes": ("More shared memory", "{:,} -> {:,} bytes"),
    "spills": ("More register spills", "{:,} -> {:,}"),
    "seconds": ("Much longer compiles", "{:.1f} -> {:.1f} s"),
}


def blocks(audit: Audit, causes: Causes, *, whole: bool = False) -> Iterator[Block]:
    """`whole` lists every cause."""
    yield Heading([f"From {audit.before.name} to {audit.after.name}"])
    yield Paragraph([conclusion(audit)])
    if audit.pairs:
        yield _table(audit)
    if notes := list(_notes(audit)):
        yield Paragraph([" ".join(notes)])
    for section, title in _SECTIONS.items():
        grouped = _by_cause(getattr(audit, section), causes)
        lapsed = list(_lapses(audit.lapses)) if section == "regressed" else []
        if grouped or lapsed:
            yield Heading([title])
        yield from lapsed
        shown = grouped if whole else grouped[:_MOST_CAUSES]
        for cause, changes in shown:
            yield Heading(cause_text.title(cause), 2)
            facts = [] if section == "still_failing" else [*cause_text.kernels(cause), *cause_text.upstream(cause)]
            yield Bullets([*_tests_by_gpu((each.failure.cell, each.test) for each in changes), *facts])
        if len(shown) < len(grouped):
            yield Paragraph([f"And {counted(len(grouped) - len(shown), 'smaller cause')}."])
    if audit.warnings:
        yield Heading(["New warnings from Triton or torch"])
        yield Bullets(list(_warnings(audit)))
    left_out = list(_kernels_left_out(audit))
    if audit.kernel_regressions or left_out:
        yield Heading(["Worse without failing"])
    if left_out:
        yield Heading(["Kernels that passing tests no longer launch"], 2)
        yield Bullets.first(left_out)
    for measure, (title, _) in _MEASURES.items():
        if found := [regression for regression in audit.kernel_regressions if regression.measure == measure]:
            yield Heading([title], 2)
            yield Bullets.first(list(_kernel_regressions(found)))
    if audit.gaps:
        yield Heading(["Cannot be compared"])
        yield Bullets.first(list(_gaps(audit)))


def conclusion(audit: Audit) -> str:
    regressed, fixed = ({change.test for change in changes} for changes in (audit.regressed, audit.fixed))
    regressed |= {lapse.test for lapse in audit.lapses}
    if regressed:
        where = _places([*(each.failure.cell for each in audit.regressed), *(lapse.cell for lapse in audit.lapses)])
        opening = f"{counted(len(regressed), 'test')} regressed, on {where}"
    elif audit.exit != Exit.INCOMPLETE:
        opening = f"No regression in {counted(sum(audit.compared.values()), 'comparison')}"
    elif any(audit.compared.values()):
        opening = "Incomplete: no regression in what could be compared"
    else:
        opening = "Incomplete: nothing was compared"
    parts = [opening]
    if fixed:
        parts.append(f"{len(fixed):,} fixed")
    if alone := {change.test for change in audit.failing_alone}:
        parts.append(f"{len(alone):,} failing with no earlier verdict")
    if warnings := {shape(warning.text) for warning in audit.warnings}:
        parts.append(counted(len(warnings), "new warning"))
    if gaps := {gap.test for gap in audit.gaps} - {WHOLE_SUITE}:
        parts.append(f"{len(gaps):,} not comparable")
    if audit.gpus_not_compared and any(audit.compared.values()):
        parts.append(f"nothing compared on {listed(audit.gpus_not_compared)}")
    for side in (audit.before, audit.after):
        if sample := samples.total(side.cells):
            parts.append(f"{side.name} was {entry_text.how_much(sample)}")
    return "; ".join(parts) + "."


def fields(audit: Audit, causes: Causes) -> dict[str, Any]:
    def change_fields(change: Change) -> dict[str, str]:
        failure = change.failure
        return {"test": change.test, **exports.place(failure.cell), "kind": failure.kind, "cause": failure.cause}

    every = [change.failure for section in _SECTIONS for change in getattr(audit, section)]
    sections = {section: list(map(change_fields, getattr(audit, section))) for section in _SECTIONS}
    sections["regressed"] += [
        {"test": lapse.test, **exports.place(lapse.cell), "kind": lapse.way, "cause": "", "detail": lapse.detail}
        for lapse in audit.lapses
    ]
    return {
        "from": audit.before.name,
        "to": audit.after.name,
        "exit": int(audit.exit),
        "sampled": {"from": exports.sample_fields(audit.before.cells), "to": exports.sample_fields(audit.after.cells)},
        "pairs": [
            {"from": exports.place(old), "to": exports.place(new), "compared": audit.compared[new]}
            for old, new in audit.pairs
        ],
        **sections,
        "new_warnings": [
            {"warning": each.text, "test": each.test, **exports.place(each.cell)} for each in audit.warnings
        ],
        "kernels_left_out": [
            {"kernel": name, **exports.place(cell)}
            for cell, names in audit.kernels_left_out.items()
            for name in sorted(names)
        ],
        "not_comparable": [
            {"test": gap.test, "gpu": gap.cell.about.gpu, "evidence": gap.cell.tier.evidence}
            | {"why": _why(gap), "detail": gap.detail}
            for gap in audit.gaps
        ],
        "worse": [
            {"measure": each.measure, "gpu": each.cell.about.gpu, "evidence": each.cell.tier.evidence}
            | {"kernel": each.new.name, "config": each.new.config, "from": each.figures[0], "to": each.figures[1]}
            for each in audit.kernel_regressions
        ],
        "causes": list(map(exports.cause_fields, causes.group(every))),
    }


def _table(audit: Audit) -> Table:
    def tally(changes: Iterable[Change]) -> Counter[MergedCell]:
        return Counter(cell for cell, _ in {(change.failure.cell, change.test) for change in changes})

    regressed, fixed = tally(audit.regressed), tally(audit.fixed)
    regressed.update(lapse.cell for lapse in audit.lapses)
    still = tally([*audit.still_failing, *audit.failing_otherwise])
    gaps = Counter(gap.cell for gap in audit.gaps)
    rows: list[list[str | Toned]] = []
    for old, new in audit.pairs:
        torch = " -> ".join(dict.fromkeys([old.about.torch, new.about.torch]))
        alarm = Toned(f"{regressed[new]:,}", "red" if regressed[new] else "")
        counts = (f"{count:,}" for count in (fixed[old], still[new], audit.compared[new], gaps[new]))
        rows.append([new.about.triton, new.about.gpu, new.tier.evidence, torch, alarm, *counts])
    header = ["Triton", "GPU", "evidence", "torch", "regressed", "fixed", "still failing", "compared", "not comparable"]
    if len({new.about.triton for _, new in audit.pairs}) == 1:  # the heading has named it
        return Table(header[1:], [row[1:] for row in rows])
    return Table(header, rows)


def _notes(audit: Audit) -> Iterator[str]:
    for tier in dict.fromkeys(new.tier for _, new in audit.pairs):
        if not tier.computes_values:
            yield f"{tier.evidence.capitalize()} evidence cannot show wrong values."
    if any(old.about.torch != new.about.torch for old, new in audit.pairs):
        yield "Where torch changed too, only a failure in compiling or loading a kernel is surely Triton's."
    yield from dict.fromkeys([*audit.before.matrix.notes, *audit.after.matrix.notes])


def _by_cause(changes: Sequence[Change], causes: Causes) -> list[tuple[Cause, list[Change]]]:
    members = defaultdict(list)
    for change in changes:
        members[change.failure.cause].append(change)
    grouped = [(cause, members[cause.id]) for cause in causes.group(change.failure for change in changes)]
    return sorted(grouped, key=lambda pair: -len(pair[1]))


def _lapses(lapses: Sequence[Lapse]) -> Iterator[Block]:
    grouped = defaultdict(list)
    for lapse in lapses:
        grouped[lapse.way, shape(lapse.detail)].append(lapse)
    for (way, _), group in grouped.items():
        detail = [": ", Code(clipped(group[0].detail, 200))] if group[0].detail else []
        yield Heading([_WAYS[way], *detail], 2)
        yield Bullets(list(_tests_by_gpu((lapse.cell, lapse.test) for lapse in group)))


def _warnings(audit: Audit) -> Iterator[Line]:
    grouped = defaultdict(list)
    for warning in audit.warnings:
        grouped[shape(warning.text)].append(warning)
    for group in grouped.values():
        tests = sorted({warning.test for warning in group})
        yield [Code(group[0].text), f" on {_places(each.cell for each in group)}, in ", *cause_text.some(tests)]


def _kernels_left_out(audit: Audit) -> Iterator[Line]:
    cells = defaultdict(list)
    for cell, names in audit.kernels_left_out.items():
        for name in names:
            cells[name].append(cell)
    return ([Code(name), f" on {_places(cells[name])}"] for name in sorted(cells))


def _tests_by_gpu(sightings: Iterable[tuple[MergedCell, str]]) -> Iterator[Line]:
    tests = defaultdict(list)
    for cell, test in sightings:
        tests[cell].append(test)
    cells = defaultdict(list)
    for cell, names in tests.items():
        cells[tuple(names)].append(cell)
    for shared, where in cells.items():
        yield [f"on {_places(where)}: ", *cause_text.some(shared, where[0])]


def _kernel_regressions(found: Sequence[KernelRegression]) -> Iterator[Line]:
    """A line for each kernel, with its worst case, worst first."""

    def growth(regression: KernelRegression) -> float:
        before, after = regression.figures
        return after - before

    by_kernel = defaultdict(list)
    for regression in sorted(found, key=growth, reverse=True):
        by_kernel[regression.new.name, regression.new.file].append(regression)
    for (name, _), group in by_kernel.items():
        worst = group[0]
        configs = counted(len({config_text(each.new.config) for each in group}), "config")
        _, template = _MEASURES[worst.measure]
        over_another_limit = worst.measure == "fit" and "shared memory" not in worst.new.message
        how = worst.new.message if over_another_limit else template.format(*worst.figures)
        where = _places(each.cell for each in group)
        yield [Code(name), f", {configs} on {where}; at worst {how}, with ", Code(config_text(worst.new.config))]


def _gaps(audit: Audit) -> Iterator[Line]:
    grouped = defaultdict(list)
    for gap in audit.gaps:
        grouped[_why(gap), shape(gap.detail)].append(gap)
    for (why, _), gaps in sorted(grouped.items(), key=lambda item: -len(item[1])):
        tests = sorted({gap.test for gap in gaps} - {WHOLE_SUITE})
        subject = [*cause_text.some(tests), " on "] if tests else []
        detail = [": ", Code(clipped(gaps[0].detail, 200))] if gaps[0].detail else []
        yield [*subject, f"{_places(gap.cell for gap in gaps)}: {why}", *detail]


def _why(gap: Gap) -> str:
    name, lack = gap.lacking[0]
    if lack == "unpaired":
        return f"{name} has no results of this kind"
    if [each for _, each in gap.lacking] == [lack, lack]:
        return f"{_LACKS.get(lack, lack)} with both"
    return ", ".join(f"{_LACKS.get(lack, lack)} with {name}" for name, lack in gap.lacking)


def _places(cells: Iterable[MergedCell]) -> str:
    return listed(sorted({cause_text.place(cell) for cell in set(cells)}))
