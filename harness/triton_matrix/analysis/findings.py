"""Results together with their causes and what was expected of them: what every report is made from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from triton_matrix.analysis import coverage, expectations, leaving_out, signatures, spot_counts, table_entries
from triton_matrix.analysis.causes import Causes
from triton_matrix.analysis.coverage import Coverage
from triton_matrix.analysis.expectations import Expectation, Judgement
from triton_matrix.analysis.table_entries import TableEntry
from triton_matrix.config.errors import Exit
from triton_matrix.config.settings import Settings
from triton_matrix.results.merging import Matrix, MergedCell
from triton_matrix.results.toolchains import Toolchain


@dataclass(frozen=True)
class Findings:
    matrix: Matrix
    causes: Causes
    expected: Sequence[Expectation] = ()
    fail_under: float = 0  # the least percentage of the project's kernels that must compile
    left_out: Sequence[str] = ()  # the patterns of the tests that `matrix` no longer holds

    @cached_property
    def judgement(self) -> Judgement:
        return expectations.judge(self.matrix.cells, self.causes, self.expected)

    @cached_property
    def table(self) -> dict[tuple[Toolchain, str], TableEntry]:
        return table_entries.entries(self.matrix)

    @cached_property
    def unexpected(self) -> set[tuple[MergedCell, str]]:
        """The cell and test of each result that is not as expected."""
        failures = {(failure.cell, failure.result.test) for failure in self.judgement.unexpected}
        return failures | {(surprise.cell, surprise.test) for surprise in self.judgement.surprises}

    @cached_property
    def coverage(self) -> Coverage | None:
        return coverage.of(self.matrix.cells)

    @cached_property
    def spot_counts(self) -> spot_counts.SpotCounts | None:
        return spot_counts.of(self.matrix.cells)

    @cached_property
    def idle_tests(self) -> set[str]:
        return coverage.idle_tests(self.matrix.cells)

    @property
    def too_little_coverage(self) -> bool:
        """Only a whole suite that was run to its end can show this."""
        seen = self.coverage if self.fail_under and not self.matrix.incomplete else None
        return seen is not None and not seen.partial and seen.percent < self.fail_under

    @property
    def coverage_unknown(self) -> bool:
        return bool(self.fail_under) and self.coverage is None and not self.nothing_to_run

    def only_known_failures(self, entry: TableEntry) -> bool:
        failures = [(cell, result.test) for cell in entry.cells for result in cell.failures]
        return bool(failures) and self.unexpected.isdisjoint(failures)

    @property
    def nothing_to_run(self) -> bool:
        """Whether `--shard` or `--changed-since` left no test to any cell that could have run one."""
        able = [cell for cell in self.matrix.cells if set(cell.statuses) != {"unsupported"}]
        return bool(able) and all(cell.nothing_selected for cell in able)

    @property
    def lacks_verdict(self) -> bool:
        return not self.nothing_to_run and not any(cell.verdicts for cell in self.matrix.cells)

    @property
    def exit(self) -> Exit:
        if not self.judgement.as_expected or self.too_little_coverage:
            return Exit.UNEXPECTED
        incomplete = self.matrix.incomplete or self.lacks_verdict or self.coverage_unknown
        return Exit.INCOMPLETE if incomplete else Exit.AS_EXPECTED


def examine(
    matrix: Matrix, settings: Settings, expectations_file: Path | None = None, leave_out: Sequence[str] = ()
) -> Findings:
    matrix = leaving_out.without(matrix, leave_out)
    causes = Causes(matrix.cells, signatures.read(settings.signatures, settings.gpus))
    expected = expectations.read(expectations_file, settings.gpus, matrix.gpus) if expectations_file else ()
    return Findings(matrix, causes, expected, settings.fail_under, leave_out)


def expectations_in(settings: Settings) -> Path | None:
    """The file that the settings name, or else the default one if the project has it."""
    if settings.expectations:
        return settings.expectations
    default = settings.root / expectations.DEFAULT_FILE
    return default if default.is_file() else None
