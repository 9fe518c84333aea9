"""Keeps count of which tests a cell still owes a result for, and writes each result as it arrives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from triton_matrix.plan.cells import Plan
from triton_matrix.results.writing import ResultFile
from triton_matrix.running.resuming import UnfinishedCell
from triton_matrix.running.reuse import Entry, KnownResults
from triton_matrix.selection.kernel_census import Census
from triton_matrix_probe.contract.messages import Listed, Reported
from triton_matrix_probe.contract.records import WHOLE_SUITE, Collected, End, Kernel, Record, Result

# Picks and orders this run's tests, given the file of each.
Choose = Callable[[Mapping[str, str]], Sequence[str]]


@dataclass(frozen=True)
class Measured:
    result: Result
    reusable: bool = True  # as far as whoever measured it can tell


class CellResults:
    def __init__(
        self,
        file: ResultFile | None,
        choose: Choose,
        unfinished: UnfinishedCell | None,
        on_result: Callable[[Measured], None] = lambda _: None,
    ) -> None:
        """A sample has no `file`, and nor has a pass that only compiles ahead of a real GPU."""
        self.files: Mapping[str, str] | None = None  # of every test, once they have been listed
        self.cases: Mapping[str, Sequence[int]] = {}  # as `Listed` has them
        self.owed: dict[str, None] = {}  # in order
        self.order: Sequence[str] = ()  # all that were chosen
        self.failed: set[str] = set()
        self.unconfirmed: dict[str, str] = {}  # why a test that is still owed seems to fail
        self.urgent_files: set[str] = set()  # those in which a sample failed or came close to a limit
        self.sampled_kernels: set[str] = set()  # by name, those of which configs were left out
        self.is_unsupported = False
        self.traces: Mapping[str, str] = {}  # as `End` has them
        self.cards_failures: Sequence[str] = ()  # likewise
        self.ptxas_versions: set[str] = set()  # of those that assembled its kernels a second time
        self.reusable = unfinished.read() if unfinished else KnownResults()
        self._file = file
        self._choose = choose
        self._unfinished = unfinished
        self._on_result = on_result
        self._facts = set(self.reusable.facts)
        self._kernels = dict(self.reusable.kernels)
        self._written_kernels: set[str] = set()
        if self.reusable.files is not None:
            self._start(self.reusable.files)

    @property
    def chosen(self) -> int:
        return len(self.order)

    @property
    def complete(self) -> bool:
        return self.files is not None and not self.owed

    @property
    def kernel_files(self) -> set[str]:
        return {kernel.file for kernel in self._kernels.values()}

    def has_result(self, test: str) -> bool:
        """Of a test that the cell is to run."""
        return test in self.reusable.results if self.files is None else test not in self.owed

    def kernels_of(self, result: Result) -> list[Kernel]:
        return [self._kernels[kernel] for kernel in result.kernels]

    def adopt(self, result: Result, kernels: Sequence[Kernel]) -> None:
        """Takes a final result from a sample, even before its own tests are listed."""
        self.add_kernels(kernels)
        if self.files is None:
            self._keep_result(result)
        else:
            self.add(Measured(result))

    def take_over(self, known: KnownResults) -> None:
        """Takes each file of which another cell has measured just the same tests, since one may rest on others."""
        if known.files is not None:
            self.note_facts(known.facts)
            self.add_kernels(known.kernels.values())
            self.note_tests(known.files, not_loaded=[], cases=known.cases)
            differing = {known.files.get(test) for test in known.results.keys() ^ set(self.order)}
            for test, result in known.results.items():
                if known.files.get(test) not in differing:
                    self.add(Measured(result))

    def note_facts(self, facts: Iterable[str]) -> None:
        self._facts.update(facts)

    def note_tests(
        self, files: Mapping[str, str], not_loaded: Sequence[Measured], cases: Mapping[str, Sequence[int]] = {}
    ) -> None:
        """A file that did not load counts as one test, with no path."""
        if self.files is None:
            files = {**{each.result.test: "" for each in not_loaded}, **files}
            self.cases = cases
            # A file that may load next time holds tests that this list lacks.
            if all(map(self._may_be_reused, not_loaded)):
                self._keep(Listed(files, sorted(self._facts), cases))
            self._start(files)
        for each in not_loaded:
            self.add(each)

    def add_kernels(self, kernels: Iterable[Kernel]) -> None:
        for kernel in kernels:
            self._kernels.setdefault(kernel.id, kernel)
            if kernel.left_out:
                self.sampled_kernels.add(kernel.name)

    def add(self, measured: Measured) -> None:
        result = measured.result
        if result.test not in self.owed:
            return
        if self._may_be_reused(measured):
            self._keep_result(result)
        self._write_result(result)
        self._on_result(measured)

    def suspect(self, test: str, message: str) -> None:
        """If the run ends before this test has a result, a sample of it must not stand as a pass."""
        if test in self.owed:
            self.unconfirmed.setdefault(test, message)

    def refused_a_kernel(self, result: Result) -> bool:
        """Whether the test failed because a kernel did not compile or load."""
        return result.kind in ("crash", "compile", "resources", "timeout") and result.kind in self._outcomes(result)

    def give_up(self, reason: str, on_purpose: bool = False) -> None:
        if self.files is None:
            self._write([Result(WHOLE_SUITE, "not-run", message=reason, sampled=on_purpose)])
        for test in list(self.owed):
            self._write_result(Result(test, "not-run", message=reason, sampled=on_purpose))

    def finish(
        self, seconds: float, gpu_seconds: float, plan: Plan, census: Census, libraries: Mapping[str, str]
    ) -> None:
        notes: dict[str, object] = {}
        if self.files:
            if not self.chosen:
                notes["nothing_selected"] = True
            if plan.changed_since and self.chosen < len(self.files):
                notes["changed_only"] = True
            if plan.shard and not plan.changed_since:
                notes["tests_in_all_shards"] = len(self.files)
        end = End(round(seconds, 3), round(gpu_seconds, 3), notes, census.library, census.tests, libraries)
        self._write([replace(end, traces=self.traces, cards_failures=self.cards_failures)])

    def _may_be_reused(self, measured: Measured) -> bool:
        """A timeout or a fault of the machine may not happen again."""
        result = measured.result
        timed_out = result.kind == "timeout" or "timeout" in self._outcomes(result)
        return measured.reusable and result.status != "not-run" and not timed_out

    def _outcomes(self, result: Result) -> set[str]:
        return {self._kernels[kernel].outcome for kernel in result.kernels}

    def _keep_result(self, result: Result) -> None:
        new = [self._kernels[kernel] for kernel in result.kernels if kernel not in self.reusable.kernels]
        self._keep(Reported(result, new, sorted(self._facts)))

    def _keep(self, entry: Entry) -> None:
        self.reusable.add(entry)
        if self._unfinished:
            self._unfinished.append(entry)

    def _start(self, files: Mapping[str, str]) -> None:
        self.files = files
        self.owed = dict.fromkeys(self._choose(files))
        self.order = list(self.owed)
        self._write([Collected(list(self.owed))])
        for test, result in self.reusable.results.items():
            if test in self.owed:
                self._write_result(result)

    def _write_result(self, result: Result) -> None:
        del self.owed[result.test]
        self.unconfirmed.pop(result.test, None)
        if result.status == "fail":
            self.failed.add(result.test)
        new = [kernel for kernel in result.kernels if kernel not in self._written_kernels]
        self._written_kernels.update(new)
        self._write([*(self._kernels[kernel] for kernel in new), result])

    def _write(self, records: Sequence[Record]) -> None:
        if self._file:
            self._file.append(records)
