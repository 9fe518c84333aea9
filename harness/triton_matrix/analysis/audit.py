"""Compares two Triton versions, or two runs, test by test on like evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from triton_matrix.analysis import kernel_regressions
from triton_matrix.analysis.causes import Causes, Failure
from triton_matrix.analysis.kernel_regressions import Setback
from triton_matrix.config import suggest
from triton_matrix.config.errors import Exit, UsageError
from triton_matrix.results.merging import Matrix, MergedCell
from triton_matrix.results.toolchains import selects
from triton_matrix_probe.contract.records import WHOLE_SUITE, Result

_WHY_UNDECIDED = {"pass": "no kernel launched", "skip": "skipped", "not-run": "not run"}


@dataclass(frozen=True)
class Side:
    name: str
    cells: Sequence[MergedCell]
    matrix: Matrix


@dataclass(frozen=True, slots=True)
class Change:
    """`failure` is of `test`, or of the file that holds it."""

    test: str
    failure: Failure


@dataclass(frozen=True, slots=True)
class Gap:
    """A test, or WHOLE_SUITE, that cannot be compared."""

    test: str
    cell: MergedCell
    why: str
    detail: str = ""


@dataclass(frozen=True)
class Audit:
    before: Side
    after: Side
    pairs: list[tuple[MergedCell, MergedCell]]
    regressed: list[Change] = field(default_factory=list)
    fixed: list[Change] = field(default_factory=list)
    still_failing: list[Change] = field(default_factory=list)
    failing_otherwise: list[Change] = field(default_factory=list)  # it failed before too, of another cause
    failing_alone: list[Change] = field(default_factory=list)  # there is no verdict from before
    gaps: list[Gap] = field(default_factory=list)
    setbacks: list[Setback] = field(default_factory=list)
    compared: dict[MergedCell, int] = field(default_factory=dict)  # tests, by the later cell

    @property
    def exit(self) -> Exit:
        if self.regressed:
            return Exit.UNEXPECTED
        sides = (self.before, self.after)
        unfinished = any(
            side.matrix.unreadable or any(cell.statuses["not-run"] for cell in side.cells) for side in sides
        )
        return Exit.INCOMPLETE if unfinished or not any(self.compared.values()) else Exit.AS_EXPECTED


def side(matrix: Matrix, word: str) -> Side:
    """The cells of the Triton that `word` names: a version, a minor, `newest`, `oldest`, or VERSION@BUILD."""
    version, _, build = word.partition("@")
    toolchains = [toolchain for toolchain in matrix.toolchains if toolchain.build.startswith(build)]
    named = [toolchain for toolchain in toolchains if toolchain.triton == version]
    if version in ("oldest", "newest"):
        named = toolchains[:1] if version == "oldest" else toolchains[-1:]
    elif not named and version[:1].isdigit():
        named = [toolchain for toolchain in toolchains if selects(version, toolchain.triton)]
        # A minor means its releases, and a nightly only if there is none.
        named = [toolchain for toolchain in named if toolchain.triton.replace(".", "").isdigit()] or named
    if not named:
        raise suggest.unknown("Triton in these results", word, [toolchain.triton for toolchain in matrix.toolchains])
    chosen = [toolchain for toolchain in toolchains if toolchain.triton == named[-1].triton]
    name = named[-1].triton + (f"@{build}" if build else "")
    return Side(name, [cell for cell in matrix.cells if cell.toolchain in chosen], matrix)


def compare(before: Side, after: Side, causes: Causes) -> Audit:
    if not set(before.cells).isdisjoint(after.cells):
        raise UsageError(f"--from and --to both name {after.name}; tell two builds apart as VERSION@BUILD")
    audit = Audit(before, after, list(_pairs(before, after)))
    for old, new in audit.pairs:
        _compare_cells(old, new, causes, audit)
        audit.setbacks.extend(kernel_regressions.between(old, new))
    paired = {cell for pair in audit.pairs for cell in pair}
    for own, other in ((before, after), (after, before)):
        alone = (cell for cell in own.cells if cell not in paired)
        audit.gaps.extend(Gap(WHOLE_SUITE, cell, f"{other.name} has no results of this kind") for cell in alone)
    for cell in (cell for cell in after.cells if cell not in paired):
        for result in cell.failures:
            audit.failing_alone.extend(_changes(result.test, causes.failures(cell, result.test)))
    return audit


def _pairs(before: Side, after: Side) -> Iterator[tuple[MergedCell, MergedCell]]:
    """Each later cell with the earlier one, of its GPU and tier, that differs from it least."""
    several = any(len({cell.about.triton for cell in side.cells}) > 1 for side in (before, after))
    for new in after.cells:
        alike = [
            old
            for old in before.cells
            if (old.about.gpu, old.about.evidence) == (new.about.gpu, new.about.evidence)
            and (old.about.triton == new.about.triton or not several)
        ]
        if alike:
            yield max((_likeness(old, new), index, old) for index, old in enumerate(alike))[-1], new


def _likeness(old: MergedCell, new: MergedCell) -> tuple[bool, ...]:
    one, other = old.about, new.about
    same_vendor = one.torch_stand_in == other.torch_stand_in
    return bool(old.verdicts), one.torch == other.torch, same_vendor, old.toolchain == new.toolchain, not one.off_pin


def _compare_cells(old: MergedCell, new: MergedCell, causes: Causes, audit: Audit) -> None:
    shared = old.verdicts & new.verdicts
    passing = shared.difference(result.test for cell in (old, new) for result in cell.failures)
    compared = len(passing)
    for test in sorted((old.results.keys() | new.results.keys()) - passing):
        was, now = old.speaking_for(test), new.speaking_for(test)
        if (test not in old.results and test in old.nodes) or (test not in new.results and test in new.nodes):
            # One side failed to import this file, or to start, and the other's tests speak for it.
            _note_unfinished(test, old, new, audit)
        elif was and now and _comparable(was, now):
            compared += 1
            _classify(test, causes.failures(old, was.test), causes.failures(new, now.test), audit)
        elif not (was and now and was.status == now.status == "pass" and not was.counts and not now.counts):
            audit.gaps.append(_gap(test, new, was, now, audit))
            if now and now.status == "fail":
                audit.failing_alone.extend(_changes(test, causes.failures(new, now.test)))
    audit.compared[new] = compared


def _comparable(was: Result, now: Result) -> bool:
    """A pass without a launch is no verdict on a kernel, but does show that a later error is new."""
    if now.status == "fail":
        return was.status in ("pass", "fail")
    return was.status == "fail" and now.status == "pass" and (now.counts or not was.launches)


def _classify(test: str, old: Sequence[Failure], new: Sequence[Failure], audit: Audit) -> None:
    if not old:
        audit.regressed.extend(_changes(test, new))
    elif not new:
        audit.fixed.extend(_changes(test, old))
    else:
        known = {failure.cause for failure in old}
        for change in _changes(test, new):
            (audit.still_failing if change.failure.cause in known else audit.failing_otherwise).append(change)


def _note_unfinished(node: str, old: MergedCell, new: MergedCell, audit: Audit) -> None:
    cell, side = (new, audit.after) if node in new.results else (old, audit.before)
    result = cell.results[node]
    if result.status == "not-run" and len(cell.results) > 1:  # such as a missing shard, beside those that ran
        audit.gaps.append(Gap(node, new, f"not run with {side.name}", result.message))


def _gap(test: str, cell: MergedCell, was: Result | None, now: Result | None, audit: Audit) -> Gap:
    undecided = [
        (_WHY_UNDECIDED.get(result.status, result.status) if result else "absent", side.name, result)
        for side, result in ((audit.before, was), (audit.after, now))
        if not (result and result.counts)
    ]
    if len(undecided) == 2 and undecided[0][0] == undecided[1][0]:
        why = f"{undecided[0][0]} with both"
    else:
        why = ", ".join(f"{state} with {name}" for state, name, _ in undecided)
    last = undecided[-1][2]
    return Gap(test, cell, why, last.message if last else "")


def _changes(test: str, failures: Sequence[Failure]) -> Iterator[Change]:
    return (Change(test, failure) for failure in failures)
