"""Keeps count of which tests a cell still owes a result for, and writes each result as it arrives."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from triton_matrix.plan.cells import Plan
from triton_matrix.results.writing import ResultFile
from triton_matrix.running.journal import Journal
from triton_matrix_probe.contract.records import WHOLE_SUITE, Collected, End, Kernel, Record, Result


class Ledger:
    def __init__(
        self, file: ResultFile | None, journal: Journal, choose: Callable[[Mapping[str, str]], Sequence[str]]
    ) -> None:
        """`choose` picks and orders this run's tests. Without a `file`, the results go to the journal alone."""
        self.journal = journal
        self.files: Mapping[str, str] | None = None  # of every test, once they have been collected
        self.owed: dict[str, None] = {}  # in order
        self.chosen = 0
        self.failed = 0
        self._file = file
        self._choose = choose
        self._kernels = dict(journal.found.kernels)
        self._written: set[str] = set()
        if journal.found.files is not None:
            self._start(journal.found.files)

    def collected(self, files: Mapping[str, str], unloaded: Sequence[tuple[Result, bool]]) -> None:
        """`unloaded` has the result of each file that failed to load, and whether it may be reused."""
        if self.files is None:
            files = {**{result.test: "" for result, _ in unloaded}, **files}
            # A file that may load next time holds tests that this list lacks.
            if all(lasting and result.status != "not-run" and result.kind != "timeout" for result, lasting in unloaded):
                self.journal.note_tests(files)
            self._start(files)
        for result, lasting in unloaded:
            self.add(result, lasting)

    def add_kernels(self, kernels: Iterable[Kernel]) -> None:
        for kernel in kernels:
            if kernel.id not in self._kernels:
                self._kernels[kernel.id] = kernel
                self.journal.note(kernel)

    def add(self, result: Result, lasting: bool = True) -> None:
        """A timeout, or a fault of the machine, is not kept for another run."""
        if result.test in self.owed:
            outcomes = {result.kind, *(self._kernels[kernel].outcome for kernel in result.kernels)}
            if lasting and result.status != "not-run" and "timeout" not in outcomes:
                self.journal.note(result)
            self._write_result(result)

    def refused_a_kernel(self, result: Result) -> bool:
        outcomes = {self._kernels[kernel].outcome for kernel in result.kernels}
        return result.kind in outcomes & {"crash", "compile", "resources", "timeout"}

    def give_up(self, reason: str) -> None:
        if self.files is None:
            self._write([Result(WHOLE_SUITE, "not-run", message=reason)])
        for test in list(self.owed):
            self._write_result(Result(test, "not-run", message=reason))

    def finish(self, seconds: float, gpu_seconds: float, plan: Plan) -> None:
        notes: dict[str, object] = {"nothing_selected": True} if self.files and not self.chosen else {}
        if plan.changed_since and self.files and self.chosen < len(self.files):
            notes["changed_only"] = True
        if plan.shard and not plan.changed_since and self.files:
            notes["tests_in_all_shards"] = len(self.files)
        self._write([End(round(seconds, 3), round(gpu_seconds, 3), notes)])

    def _start(self, files: Mapping[str, str]) -> None:
        self.files = files
        self.owed = dict.fromkeys(self._choose(files))
        self.chosen = len(self.owed)
        found = [result for test in self.owed if (result := self.journal.found.results.get(test))]
        self._write([Collected(list(self.owed)), *(record for result in found for record in self._settle(result))])

    def _write_result(self, result: Result) -> None:
        self._write(self._settle(result))

    def _settle(self, result: Result) -> list[Record]:
        del self.owed[result.test]
        self.failed += result.status == "fail"
        new = [kernel for kernel in result.kernels if kernel not in self._written]
        self._written.update(new)
        return [*(self._kernels[kernel] for kernel in new), result]

    def _write(self, records: Sequence[Record]) -> None:
        if self._file:
            self._file.append(records)
