"""Reads the list of known failures, and judges results against it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from triton_matrix.analysis.causes import RUN_KINDS, Causes, TestFailure
from triton_matrix.analysis.message_shapes import shape
from triton_matrix.analysis.node_patterns import ByTest
from triton_matrix.config import selectors, suggest
from triton_matrix.config import setting_values as values
from triton_matrix.config.errors import UsageError
from triton_matrix.config.selectors import CellSelector
from triton_matrix.config.user_text import read_toml
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract.records import Cell, Gpu
from triton_matrix_probe.contract.tiers import Tier

DEFAULT_FILE = "expectations.toml"

STAGES = ("compile", "run")


def goes_through(tier: Tier, stage: str) -> bool:
    return tier.compiles if stage == "compile" else tier.computes_values


@dataclass(frozen=True, kw_only=True, eq=False)
class Expectation:
    stage: str
    number: int  # within its stage, from 1
    tests: tuple[str, ...]
    where: CellSelector
    kind: tuple[str, ...]
    message: str = ""
    reason: str

    @property
    def name(self) -> str:
        return f"[[{self.stage}]] entry {self.number}"

    def applies_to(self, cell: Cell) -> bool:
        return goes_through(cell.tier, self.stage) and self.where.includes(cell)

    def excuses_in(self, cell: Cell) -> bool:
        """A tier that compiles for no GPU still runs the front end, so a known compile failure may show there."""
        may_show = goes_through(cell.tier, self.stage) or not cell.tier.compiles
        return may_show and self.where.includes(cell)

    def lists_what_a_spot_check_found(self, failure: TestFailure) -> bool:
        """That is a failure of running, in other words than a test's. A spot check may also miss it."""
        is_of_running = self.stage == "run" and any(kind in RUN_KINDS for kind in self.kind)
        return failure.by_spot_check and is_of_running and self.where.includes(failure.cell.about)

    def describes(self, failure: TestFailure) -> bool:
        return failure.kind in self.kind and (
            self.message in failure.message or shape(self.message) in shape(failure.message)
        )


@dataclass(frozen=True)
class Surprise:
    """A listed test that passed, or that failed in another way."""

    cell: MergedCell
    test: str
    entry: Expectation
    passed: bool


@dataclass(frozen=True)
class Judgement:
    known: dict[TestFailure, Expectation] = field(default_factory=dict)
    unexpected: list[TestFailure] = field(default_factory=list)
    surprises: list[Surprise] = field(default_factory=list)

    @property
    def as_expected(self) -> bool:
        return not self.unexpected and not self.surprises


def read(path: Path, extra_gpus: Sequence[Gpu] = (), seen_gpus: Sequence[str] = ()) -> list[Expectation]:
    readers: dict[str, values.Reader] = {
        **selectors.readers(extra_gpus, seen_gpus),
        "tests": values.texts,
        "kind": selectors.kinds,
        "message": values.text,
        "reason": values.text,
    }
    entries = []
    for stage, tables in read_toml(path).items():
        with values.about(str(path)):
            if stage not in STAGES:
                raise suggest.unknown("table", stage, STAGES)
            for number, table in enumerate(values.tables(tables), 1):
                with values.about(f"[[{stage}]] entry {number}"):
                    fields = values.read_table(table, readers)
                    if missing := [key for key in ("tests", "kind", "reason") if not fields.get(key)]:
                        raise UsageError(f"give its `{missing[0]}`")
                    where = selectors.take_from(fields)
                    entries.append(Expectation(stage=stage, number=number, where=where, **fields))
    return entries


def judge(cells: Iterable[MergedCell], causes: Causes, entries: Sequence[Expectation]) -> Judgement:
    judgement = Judgement()
    by_test = ByTest((pattern, entry) for entry in entries for pattern in entry.tests)
    for cell in cells:
        here = {entry for entry in entries if entry.applies_to(cell.about)}
        excuses = {entry for entry in entries if entry.excuses_in(cell.about)}
        could_be_unexpected = cell.results.values() if here else cell.failures
        for result in could_be_unexpected:
            # What an entry lists may lie in the part that a sample left out.
            listing = [entry for entry in by_test[result.test] if entry in here and not result.sampled]
            if result.status == "pass":
                judgement.surprises.extend(Surprise(cell, result.test, entry, passed=True) for entry in listing)
            elif result.status == "fail":
                failures = causes.failures(cell, result.test)
                _judge_each(failures, by_test[result.test], excuses, judgement)
                if not any(failure in judgement.known for failure in failures):
                    judgement.surprises.extend(Surprise(cell, result.test, entry, passed=False) for entry in listing)
    return judgement


def _judge_each(
    failures: Sequence[TestFailure], listing: Sequence[Expectation], excuses: set[Expectation], judgement: Judgement
) -> None:
    for failure in failures:
        fitting = (
            entry
            for entry in listing
            if (entry in excuses and entry.describes(failure)) or entry.lists_what_a_spot_check_found(failure)
        )
        if entry := next(fitting, None):
            judgement.known[failure] = entry
        else:
            judgement.unexpected.append(failure)
