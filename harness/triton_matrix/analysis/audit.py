"""Compares two Triton versions, or two runs, test by test within each tier."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from triton_matrix.analysis import kernel_regressions, lapses
from triton_matrix.analysis.causes import Causes, TestFailure
from triton_matrix.analysis.kernel_regressions import KernelRegression
from triton_matrix.analysis.lapses import Lapse, NewWarning
from triton_matrix.analysis.samples import could_have_met
from triton_matrix.config import suggest
from triton_matrix.config.errors import Exit, UsageError
from triton_matrix.config.versions import selects
from triton_matrix.results.merging import Matrix, MergedCell
from triton_matrix_probe.contract.records import WHOLE_SUITE, Result, Status

# A result's status, where that is no verdict; "absent" for a test without a result, and "unpaired" for a whole cell.
Lack = Status | Literal["absent", "unpaired", "flaky", "sampled", "left-out", "unchecked"]


@dataclass(frozen=True)
class Side:
    name: str
    cells: Sequence[MergedCell]
    matrix: Matrix


@dataclass(frozen=True, slots=True)
class Change:
    """`failure` is of `test`, or of the file that holds it."""

    test: str
    failure: TestFailure


@dataclass(frozen=True, slots=True)
class Gap:
    """A test, or WHOLE_SUITE, that cannot be compared."""

    test: str
    cell: MergedCell
    lacking: tuple[tuple[str, Lack], ...]  # the name of each side that has no verdict, with what it has instead
    detail: str = ""
    may_hide_regression: bool = False  # it passed before, and is now inconclusive or fails where that did not look


@dataclass(frozen=True)
class Audit:
    before: Side
    after: Side
    pairs: list[tuple[MergedCell, MergedCell]]
    regressed: list[Change] = field(default_factory=list)
    lapses: list[Lapse] = field(default_factory=list)
    fixed: list[Change] = field(default_factory=list)
    still_failing: list[Change] = field(default_factory=list)
    failing_otherwise: list[Change] = field(default_factory=list)  # it failed before too, of another cause
    failing_alone: list[Change] = field(default_factory=list)  # there is no verdict from before
    gaps: list[Gap] = field(default_factory=list)
    kernel_regressions: list[KernelRegression] = field(default_factory=list)
    kernels_left_out: dict[MergedCell, set[str]] = field(default_factory=dict)  # by the later cell
    warnings: list[NewWarning] = field(default_factory=list)
    compared: dict[MergedCell, int] = field(default_factory=dict)  # tests, by the later cell

    @property
    def exit(self) -> Exit:
        if self.regressed or self.lapses:
            return Exit.UNEXPECTED
        sides = (self.before, self.after)
        unfinished = any(side.matrix.unreadable or any(cell.unfinished for cell in side.cells) for side in sides)
        in_doubt = any(gap.may_hide_regression for gap in self.gaps) or not any(self.compared.values())
        return Exit.INCOMPLETE if unfinished or in_doubt else Exit.AS_EXPECTED

    @property
    def gpus_not_compared(self) -> list[str]:
        """Those that have verdicts on a side, and no comparison."""
        seen = {cell.about.gpu for side in (self.before, self.after) for cell in side.cells if cell.verdicts}
        return sorted(seen - {cell.about.gpu for cell, count in self.compared.items() if count})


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
    name = f"{named[-1].triton}@{build}" if build else named[-1].triton
    return Side(name, [cell for cell in matrix.cells if cell.toolchain in chosen], matrix)


def compare(before: Side, after: Side, causes: Causes) -> Audit:
    if not set(before.cells).isdisjoint(after.cells):
        raise UsageError(f"--from and --to both name {after.name}; tell two builds apart as VERSION@BUILD")
    audit = Audit(before, after, list(_pairs(before, after)))
    for old, new in audit.pairs:
        _compare_cells(old, new, causes, audit)
        audit.kernel_regressions.extend(kernel_regressions.between(old, new))
        audit.kernels_left_out[new] = lapses.kernels_left_out(old, new)
        audit.warnings.extend(lapses.new_warnings(old, new))
    paired = {cell for pair in audit.pairs for cell in pair}
    for own, other in ((before, after), (after, before)):
        alone = (cell for cell in own.cells if cell not in paired)
        audit.gaps.extend(Gap(WHOLE_SUITE, cell, ((other.name, "unpaired"),)) for cell in alone)
    for cell in (cell for cell in after.cells if cell not in paired):
        for result in cell.failures:
            audit.failing_alone.extend(_changes(result.test, causes.failures(cell, result.test)))
    return audit


def _pairs(before: Side, after: Side) -> Iterator[tuple[MergedCell, MergedCell]]:
    """Each later cell with the earlier one, of its GPU and tier, that differs from it least."""
    several_tritons = any(len({cell.about.triton for cell in side.cells}) > 1 for side in (before, after))
    for new in after.cells:
        alike = [
            old
            for old in before.cells
            if (old.about.gpu, old.tier) == (new.about.gpu, new.tier)
            and (old.about.triton == new.about.triton or not several_tritons)
        ]
        if alike:
            newest_first = reversed(alike)
            yield max(newest_first, key=partial(_likeness, new=new)), new


def _likeness(old: MergedCell, new: MergedCell) -> tuple[bool, ...]:
    one, other = old.about, new.about
    same_vendor = one.torch_stand_in == other.torch_stand_in
    if not new.verdicts:  # it has lost a GPU only if its own counterpart had that GPU
        return one.torch == other.torch, same_vendor, one.off_pin == other.off_pin, bool(old.verdicts)
    return bool(old.verdicts), one.torch == other.torch, same_vendor, old.toolchain == new.toolchain, not one.off_pin


def _compare_cells(old: MergedCell, new: MergedCell, causes: Causes, audit: Audit) -> None:
    lapsed = {lapse.test: lapse for lapse in lapses.between(old, new)}
    audit.lapses.extend(lapsed.values())
    settled = (old.passes & new.passes).union(lapsed)
    compared = len(settled)
    for test in sorted((old.results.keys() | new.results.keys()) - settled):
        was, now = old.speaking_for(test), new.speaking_for(test)
        if _holds_tests(old, test) or _holds_tests(new, test):
            # One side failed to import this file, or to start, and the other's tests speak for it.
            _note_unfinished(test, old, new, audit)
        elif was and (broken := _newly_broken(causes.failures(new, test), old, was)):
            compared += 1
            audit.regressed.extend(_changes(test, broken))
        elif was and now and _comparable(was, now) and not _omission_may_explain(old, was, new, now, causes):
            compared += 1
            _classify(test, causes.failures(old, was.test), causes.failures(new, now.test), audit)
        elif not (_passed_without_kernels(was) and _passed_without_kernels(now)):
            audit.gaps.append(_gap(test, new, was, now, audit))
            if now and now.status == "fail":
                audit.failing_alone.extend(_changes(test, causes.failures(new, now.test)))
    audit.compared[new] = compared


def _newly_broken(failures: Sequence[TestFailure], old: MergedCell, was: Result) -> list[TestFailure]:
    """A test that did not pass before may still have shown that its kernels compiled."""
    if was.status == "pass":
        return []
    return [failure for failure in failures if kernel_regressions.no_longer_compiles(failure, old, was)]


def _holds_tests(cell: MergedCell, node: str) -> bool:
    """Whether `node` is a file, folder or suite whose tests have results of their own in `cell`."""
    return node not in cell.results and node in cell.nodes


def _passed_without_kernels(result: Result | None) -> bool:
    return result is not None and result.status == "pass" and not result.counts


def _comparable(was: Result, now: Result) -> bool:
    """A pass without a launch is no verdict on a kernel, but does show that a later error is new.

    A flaky pass does not show that a failure is fixed.
    """
    if now.status == "fail":
        return was.status in ("pass", "fail")
    return was.status == "fail" and now.status == "pass" and not now.flaky and (now.counts or not was.launches)


def _omission_may_explain(old: MergedCell, was: Result, new: MergedCell, now: Result, causes: Causes) -> bool:
    """Whether the side that passes may only have left out what fails on the other."""
    if now.status == "pass":
        return now.sampled or not any(could_have_met(each, new, now) for each in causes.failures(old, was.test))
    failures = causes.failures(new, now.test)
    return was.status == "pass" and not any(could_have_met(failure, old, was) for failure in failures)


def _classify(test: str, old: Sequence[TestFailure], new: Sequence[TestFailure], audit: Audit) -> None:
    if not old:
        audit.regressed.extend(_changes(test, new))
    elif not new:
        audit.fixed.extend(_changes(test, old))
    else:
        known = {failure.cause for failure in old}
        for change in _changes(test, new):
            if change.failure.cause in known:
                audit.still_failing.append(change)
            else:
                audit.failing_otherwise.append(change)


def _note_unfinished(node: str, old: MergedCell, new: MergedCell, audit: Audit) -> None:
    cell, side = (new, audit.after) if node in new.results else (old, audit.before)
    result = cell.results[node]
    if result.status == "not-run" and len(cell.results) > 1:  # such as a missing shard, beside those that ran
        audit.gaps.append(Gap(node, new, ((side.name, "not-run"),), result.message))


def _gap(test: str, cell: MergedCell, was: Result | None, now: Result | None, audit: Audit) -> Gap:
    lacking: list[tuple[str, Lack]] = []
    detail = ""
    for side, result in ((audit.before, was), (audit.after, now)):
        if result is None:
            lacking.append((side.name, "absent"))
            detail = ""
        elif result.flaky:
            lacking.append((side.name, "flaky"))
        elif result.left_out:
            lacking.append((side.name, "left-out"))
        elif result.sampled and result.status == "pass":
            lacking.append((side.name, "sampled"))
        elif not result.counts:
            lacking.append((side.name, result.status))
            detail = result.message
        elif result.status == "pass" and any(each and each.status == "fail" for each in (was, now)):
            lacking.append((side.name, "unchecked"))
    had_passed = was is not None and was.counts and was.status == "pass"
    lost_pass = had_passed and now is not None and now.status in ("inconclusive", "fail")
    return Gap(test, cell, tuple(lacking), detail, may_hide_regression=lost_pass)


def _changes(test: str, failures: Sequence[TestFailure]) -> Iterator[Change]:
    return (Change(test, failure) for failure in failures)
