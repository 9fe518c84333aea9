"""Looks at samples of a cell's tests before all of them are run, to find causes early.

A test may rest on earlier ones of its file, and on any config of its kernels. So what a sample shows is stored only for
a file of which nothing was left out, or if the run ends before anything better is known.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from triton_matrix.config.errors import NotRunError
from triton_matrix.running.cell_results import CellResults, Choose, Measured
from triton_matrix.running.compile_order import is_close_to_a_limit
from triton_matrix.selection import sampling
from triton_matrix_probe.contract import steps
from triton_matrix_probe.contract.records import Gpu, Kernel, Result

LEFT_OUT = "left out of the sample"
OUT_OF_TIME = "the budget ran out before its tests were listed"


@dataclass(frozen=True)
class Round:
    """One run over some of a cell's tests. Like GPUs can share the results of equal ones."""

    step: int  # which gives it its turn
    configs: int  # the step whose sample of configs its autotuners try
    confirms: tuple[str, ...] = ()  # the tests that it is for, if it repeats failures
    lead_up: tuple[str, ...] = ()  # tests that run only for the sake of those, with the fewest configs


WHOLE = Round(steps.THE_REST, steps.THE_REST)

Run = Callable[[CellResults, Round], Awaitable[None]]
# It gets each failure with its kernels, and whether a full run is sure to fail that test too.
Announce = Callable[[Result, Sequence[Kernel], bool], None]


@dataclass(frozen=True)
class _Suspect:
    result: Result
    lacked_earlier_tests: bool  # or else it only lacked configs


class Scout:
    def __init__(self, results: CellResults, choose: Choose, run: Run, announce: Announce, target: Gpu) -> None:
        """`results` are the cell's own, which get what is final."""
        self.at_work: CellResults | None = None  # the results of the round that is being run
        self.samples: dict[int, CellResults] = {}  # by step
        self.step = 0
        self.found_it_unsupported = False
        self._results = results
        self._choose = choose
        self._run = run
        self._announce = announce
        self._target = target
        self._files: Mapping[str, str] | None = None
        self._tests: Sequence[str] = ()  # all that the cell is to run, but for the deadly
        self._deadly: set[str] = set()  # those that end or hang a runner, which is dear to see again
        self._seen: dict[str, Result] = {}
        self._suspects: dict[str, _Suspect] = {}
        self._kernels: dict[str, Kernel] = {}
        self._cleared: set[tuple[str, str]] = set()  # each suspect that then passed, with the message that it had
        self._herald: Scout | None = None

    @property
    def failed(self) -> set[str]:
        return {test for test, result in self._seen.items() if result.status == "fail"}

    def herald(self) -> "Scout":
        """One that looks at an earlier step meanwhile. Its failures are stored if this one never gets to them."""
        self._herald = Scout(
            CellResults(None, self._choose, None), self._choose, self._run, self._announce, self._target
        )
        return self._herald

    async def look(self, step: int) -> None:
        """Runs the sample of one step."""

        def pick(cases: Mapping[str, Sequence[int]]) -> list[str]:
            due = sampling.due_by(step, self._tests, cases)
            return [test for test in due if not self._results.has_result(test)]

        self.step = step
        sample = await self._run_round(Round(step, configs=step), pick)
        self.found_it_unsupported = sample.is_unsupported
        self._hand_over_whole_files(sample)

    async def confirm(self) -> None:
        """Repeats the failures that a full run might not have: after the earlier tests, and then with every config."""
        if wanted := {test for test, suspect in self._suspects.items() if suspect.lacked_earlier_tests}:
            await self._repeat(wanted, configs=self.step)
        if wanted := set(self._suspects):
            await self._repeat(wanted, configs=steps.THE_REST)

    def store(self, run_has_ended: bool) -> None:
        """Gives the tests that have no result the best that is known. After an interruption the rest stay owed."""
        results = self._results
        self._take_heralds_failures()
        if self._files is not None:
            results.note_tests(self._files, not_loaded=[])
        elif results.files is None and run_has_ended:
            results.give_up(OUT_OF_TIME, on_purpose=True)
        unconfirmed = {test: suspect.result.message for test, suspect in self._suspects.items()}
        unconfirmed |= results.unconfirmed | (self.at_work.unconfirmed if self.at_work else {})
        results.add_kernels(self._kernels.values())
        failed = self.failed
        for test in list(results.owed):
            if test in unconfirmed and test not in failed and (test, unconfirmed[test]) not in self._cleared:
                message = f"it seemed to fail, and the run ended before that was certain: {unconfirmed[test]}"
                results.add(Measured(Result(test, "not-run", message=message), reusable=False))
            elif test in self._seen:
                results.add(Measured(self._seen[test], reusable=False))
            elif run_has_ended:
                results.add(Measured(Result(test, "not-run", message=LEFT_OUT, sampled=True), reusable=False))

    def store_failures(self) -> None:
        """Where something has stopped the cell, a sampled pass must not make it look complete."""
        self._take_heralds_failures()
        if failed := self.failed:
            self._results.note_tests(self._files or {}, not_loaded=[])
            self._results.add_kernels(self._kernels.values())
            for test in sorted(failed):
                self._results.add(Measured(self._seen[test], reusable=False))

    def _take_heralds_failures(self) -> None:
        if (herald := self._herald) and (failed := herald.failed - self._seen.keys()):
            self._files = self._files or herald._files
            self._kernels = herald._kernels | self._kernels
            self._seen |= {test: herald._seen[test] for test in failed}

    async def _repeat(self, wanted: Set[str], configs: int) -> None:
        tests = sampling.leading_up_to(wanted, self._tests, self._files or {})
        lead_up = () if configs == steps.THE_REST else tuple(test for test in tests if test not in wanted)
        this = Round(self.step, configs, tuple(sorted(wanted)), lead_up)
        await self._run_round(this, lambda _: sampling.leading_up_to(wanted, self._tests, self._files or {}))

    async def _run_round(
        self, this: Round, pick: Callable[[Mapping[str, Sequence[int]]], Sequence[str]]
    ) -> CellResults:
        after_a_gap: set[str] = set()
        files_lacking_configs: set[str] = set()  # so far, since a later test may rest on those too
        wanted = set(this.confirms)

        def choose(files: Mapping[str, str]) -> Sequence[str]:
            self._files = files
            self._tests = [test for test in self._choose(files) if test not in self._deadly]
            tests = pick(sample.cases)
            after_a_gap.update(sampling.after_a_gap(set(tests), self._tests, files))
            return tests

        def note(measured: Measured) -> None:
            result, kernels = measured.result, sample.kernels_of(measured.result)
            file = (self._files or {}).get(result.test, "")
            # An autotuner that remembers its choice leaves nothing out again, so kernels are known by name.
            if any(kernel.autotuned and kernel.name in sample.sampled_kernels for kernel in kernels):
                files_lacking_configs.add(file)
            # Of a test that only leads up to the wanted ones, all that is kept is a failure.
            is_news = result.status == "fail" and result.test not in self.failed
            if not wanted or result.test in wanted or is_news:
                self._note(measured, sample, result.test in after_a_gap, file in files_lacking_configs)

        sample = self.at_work = CellResults(None, choose, None, on_result=note)
        self.samples.setdefault(this.step, sample)
        try:
            await self._run(sample, this)
        except NotRunError:
            self.at_work = None
            raise
        self.at_work = None  # If it was cut short, `store` needs what was in doubt.
        return sample

    def _note(self, measured: Measured, sample: CellResults, lacked_earlier_tests: bool, lacked_configs: bool) -> None:
        test, kernels = measured.result.test, sample.kernels_of(measured.result)
        is_sampled = (lacked_earlier_tests or lacked_configs) and measured.result.status != "not-run"
        result = replace(measured.result, sampled=is_sampled)
        self._kernels |= {
            kernel.id: kernel for kernel in kernels if kernel.reproducer or kernel.id not in self._kernels
        }
        # An autotuner goes on past its sample until a config fits, so no other config would have saved this test.
        is_certain = not lacked_earlier_tests and (not lacked_configs or sample.refused_a_kernel(result))
        if (suspect := self._suspects.pop(test, None)) and result.status == "pass":
            self._cleared.add((test, suspect.result.message))
        if result.status == "fail" and not is_certain:
            self._suspects[test] = _Suspect(result, lacked_earlier_tests)
        else:
            self._seen[test] = result
        if not measured.reusable and is_certain:
            self._deadly.add(test)
        if result.status == "fail":
            self._announce(result, kernels, is_certain)
        if self._files and (result.status == "fail" or any(map(self._is_troubled, kernels))):
            self._results.urgent_files.add(self._files.get(test, ""))

    def _is_troubled(self, kernel: Kernel) -> bool:
        return kernel.outcome != "ok" or is_close_to_a_limit(kernel.shared_bytes, kernel.spills, self._target)

    def _hand_over_whole_files(self, sample: CellResults) -> None:
        """A file of which nothing was left out has been run just as it would be in the last step."""
        if sample.files is None:
            return
        known, chosen = sample.reusable, self._choose(sample.files)
        by_file = defaultdict(list)
        for test in chosen:
            by_file[sample.files[test]].append(test)
        self._results.note_facts(known.facts)
        for tests in by_file.values():
            # What is seen differs from the bare result if it is marked as sampled, or if that result is in doubt.
            if all(test in known.results and self._seen.get(test) == known.results[test] for test in tests):
                for test in tests:
                    self._results.adopt(known.results[test], sample.kernels_of(known.results[test]))
        if known.files is not None and all(map(self._results.has_result, chosen)):
            self._results.note_tests(known.files, not_loaded=[])
