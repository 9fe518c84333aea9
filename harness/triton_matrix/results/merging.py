"""Merges runs into one result for each test and cell. The order of the runs makes no difference."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

from triton_matrix.config.errors import UsageError
from triton_matrix.config.versions import public
from triton_matrix.results import loading
from triton_matrix.results.launches import Launches
from triton_matrix.results.loading import Run
from triton_matrix.results.toolchains import Toolchain
from triton_matrix_probe.contract.records import WHOLE_SUITE, WRITTEN, Cell, Kernel, Result, to_line
from triton_matrix_probe.contract.tiers import Tier

# Of two results for one test and cell, the later in this list wins.
_PRECEDENCE = ("not-run", "unsupported", "skip", "inconclusive", "pass", "fail")


@dataclass(eq=False)
class MergedCell:
    """All that is known of one toolchain on one GPU in one tier."""

    about: Cell
    runs: Sequence[Run]
    results: dict[str, Result] = field(default_factory=dict)  # by test, sorted
    origins: dict[str, Run] = field(default_factory=dict)  # kernel ids mean something only within their run

    @property
    def tier(self) -> Tier:
        return self.about.tier

    @cached_property
    def toolchain(self) -> Toolchain:
        return Toolchain.of(self.about)

    @cached_property
    def failures(self) -> list[Result]:
        return [result for result in self.results.values() if result.status == "fail"]

    @cached_property
    def verdicts(self) -> set[str]:
        """The tests that count."""
        return {test for test, result in self.results.items() if result.counts}

    @cached_property
    def passes(self) -> set[str]:
        """The tests that count, and passed."""
        return self.verdicts.difference(result.test for result in self.failures)

    @cached_property
    def idle(self) -> set[str]:
        """The tests that passed without launching a kernel."""
        return {test for test in self.results.keys() - self.verdicts if self.results[test].status == "pass"}

    @cached_property
    def flaky(self) -> set[str]:
        return {test for test, result in self.results.items() if result.flaky}

    @cached_property
    def warned(self) -> list[Result]:
        return [result for result in self.results.values() if result.warnings]

    @cached_property
    def statuses(self) -> Counter[str]:
        return Counter(result.status for result in self.results.values())

    @cached_property
    def sampled(self) -> set[str]:
        """The tests that a sample left out, or ran only in part."""
        return {test for test, result in self.results.items() if result.sampled}

    @cached_property
    def unfinished(self) -> bool:
        """What a sample left out does not count."""
        return self.statuses["not-run"] > sum(self.results[test].left_out for test in self.sampled)

    @property
    def nothing_selected(self) -> bool:
        """Whether `--shard` or `--changed-since` left it no test that could have reached a verdict."""
        narrowed = all(run.notes.get("nothing_selected") or run.notes.get("changed_only") for run in self.runs)
        return narrowed and not (self.verdicts or self.statuses["inconclusive"] or self.statuses["not-run"])

    @cached_property
    def nodes(self) -> set[str]:
        """The files and folders whose tests were listed, and the suite if any was."""
        files = {test.partition("::")[0] for test in self.results if "::" in test}
        return files.union(*map(enclosing, files))

    @cached_property
    def kernels_by_name(self) -> dict[str, list[Kernel]]:
        found = defaultdict(list)
        for kernel in self.kernels():
            found[kernel.name].append(kernel)
        return found

    @cached_property
    def launches(self) -> Launches:
        return Launches(self.results, self.origins)

    def speaks_of(self, node: str) -> bool:
        """Whether a test, or any in a file, passed or failed here."""
        result = self.results.get(node)
        return result.status in ("pass", "fail") if result else node in self.nodes

    def kernels(self) -> Iterator[Kernel]:
        for run in self.runs:
            yield from run.kernels.values()

    def kernels_of(self, result: Result) -> list[Kernel]:
        return self.origins[result.test].kernels_with(result.kernels)

    def trace_of(self, test: str) -> str:
        """What was found out about the stage at which its values went wrong, or ""."""
        end = self.origins[test].end
        return end.traces.get(test, "") if end else ""

    def speaking_for(self, test: str) -> Result | None:
        """The test's own result, or else that of the file or suite which kept it from being listed."""
        own = self.results.get(test)
        return own or next((self.results[node] for node in enclosing(test) if node in self.results), None)


@dataclass(frozen=True)
class Matrix:
    cells: Sequence[MergedCell]  # by toolchain and GPU, and then from the weakest tier to the strongest
    unreadable: Sequence[Path] = ()  # files of ours whose cell is unknown, so that the table may lack a cell
    notes: Sequence[str] = ()

    @cached_property
    def toolchains(self) -> list[Toolchain]:
        return list(dict.fromkeys(cell.toolchain for cell in self.cells))

    @cached_property
    def gpus(self) -> list[str]:
        ordered = sorted((cell.about for cell in self.cells), key=_gpu_order)
        return list(dict.fromkeys(about.gpu for about in ordered))

    @property
    def incomplete(self) -> bool:
        return bool(self.unreadable) or any(cell.unfinished for cell in self.cells)

    def name(self, toolchain: Toolchain) -> str:
        """Its Triton, and its torch where that Triton has more than one."""
        name = toolchain.triton_name(self.toolchains)
        torches = {other.torch for other in self.toolchains if other.triton == toolchain.triton}
        return f"{name} (torch {toolchain.torch})" if len(torches) > 1 else name


def load(places: Iterable[Path], *, any_suite: bool = False, all_shards: bool = True) -> Matrix:
    """The merged results of the files and directories in `places`. One shard's own table lacks `all_shards`."""
    files = loading.find_files(places)
    configs: loading.SeenConfigs = {}
    runs = {file: loading.read_run(file, configs) for file in files}
    unreadable = sorted(file for file, run in runs.items() if run is None and not loading.is_foreign(file))
    if files and not unreadable and not any(runs.values()):
        raise UsageError(f"{files[0]} is not a triton-matrix results file")
    return merge(
        [run for run in runs.values() if run], unreadable=unreadable, any_suite=any_suite, all_shards=all_shards
    )


def merge(
    runs: Iterable[Run], *, unreadable: Sequence[Path] = (), any_suite: bool = False, all_shards: bool = True
) -> Matrix:
    ordered = sorted(runs, key=lambda run: (run.cell.started, to_line(run.cell), run.path))
    notes = [f"{file} is empty or damaged, so a cell may be missing." for file in unreadable]
    notes += [f"{run.path} has damaged lines, which were left out." for run in ordered if run.damaged]
    notes += _check_suites(ordered, any_suite) + _check_libraries(ordered, any_suite)
    groups = defaultdict(list)
    for run in _without_replaced(ordered):
        groups[Toolchain.of(run.cell), run.cell.gpu, run.cell.tier].append(run)
    cells = [_merged(group, all_shards) for group in groups.values()]
    cells.sort(key=lambda cell: (cell.toolchain.order, _gpu_order(cell.about), cell.tier.strength))
    return Matrix(cells, unreadable, notes)


def enclosing(test: str) -> Iterator[str]:
    """The nodes that hold `test`, innermost first.

    >>> list(enclosing("ops/test_a.py::test_b[x/1]"))
    ['ops/test_a.py::test_b', 'ops/test_a.py', 'ops', '(suite)']
    """
    name, parameters, _ = test.partition("[")
    if parameters:
        yield name
    for separator in reversed(list(re.finditer("::|/", name))):
        yield name[: separator.start()]
    yield WHOLE_SUITE


def _check_suites(runs: Sequence[Run], any_suite: bool) -> list[str]:
    suites = {run.cell.suite: run.path for run in runs if run.cell.suite}
    if len(suites) < 2:
        return []
    if any_suite:
        return [f"These results are of {len(suites)} versions of the suite: {', '.join(sorted(suites))}."]
    one, other = (f"{suites[suite]} ({suite})" for suite in sorted(suites)[:2])
    raise UsageError(
        f"{one} and {other} are results of different versions of the suite; "
        "compare them with `audit --from DIR --to DIR`, or merge them anyway with --any-suite"
    )


def _check_libraries(runs: Sequence[Run], any_suite: bool) -> list[str]:
    states: defaultdict[str, dict[str, Path]] = defaultdict(dict)
    for run in runs:
        for name, state in {**run.cell.libraries, **(run.end.libraries if run.end else {})}.items():
            states[name][state] = run.path
    changed = sorted(name for name in states if len(states[name]) > 1 and WRITTEN not in states[name])
    if changed and not any_suite:
        one, other = sorted(states[changed[0]].values())[:2]
        raise UsageError(
            f"{one} and {other} are results of different versions of {_in_words(changed[0])}; "
            "compare them with `audit --from DIR --to DIR`, or merge them anyway with --any-suite"
        )
    return [f"These results are of {len(states[name])} versions of {_in_words(name)}." for name in changed]


def _in_words(name: str) -> str:
    return f"the file {name.removeprefix('./')}" if name.startswith(".") else f"the library {name}"


def _without_replaced(runs: Sequence[Run]) -> list[Run]:
    """Drops a run that never started if another, say on a machine that has the GPU, did the same work."""

    def work(cell: Cell) -> tuple[object, ...]:
        selection = (tuple(cell.paths), tuple(cell.pytest_args), cell.shard)
        return cell.triton, cell.triton_distribution, public(cell.torch), cell.gpu, cell.tier, selection

    def started(run: Run) -> bool:
        return bool(run.collected) or any(result.status != "not-run" for result in run.results)

    done = defaultdict(list)
    for run in filter(started, runs):
        done[work(run.cell)].append(run.cell)

    def replaced(cell: Cell) -> bool:
        # A cell that was never built knows neither its Triton's hash nor, perhaps, its torch's build tag.
        return any(
            cell.triton_build in ("", other.triton_build) and cell.torch in (other.torch, public(other.torch))
            for other in done[work(cell)]
        )

    return [run for run in runs if started(run) or not replaced(run.cell)]


def _merged(runs: Sequence[Run], all_shards: bool) -> MergedCell:
    results: dict[str, Result] = {}
    origins: dict[str, Run] = {}
    stored = ((result, run) for run in runs for result in (*run.results, *_owed(run)))
    for result, run in chain(stored, _missing_shards(runs) if all_shards else ()):
        rival = results.get(result.test)
        if rival is None or _weight(result) > _weight(rival):
            results[result.test], origins[result.test] = result, run
    return MergedCell(runs[-1].cell, runs, {test: results[test] for test in sorted(results)}, origins)


def _weight(result: Result) -> tuple[object, ...]:
    """A failure stands. Short of that, a sample says less than any whole result, and more than none."""
    was_run = result.status != "not-run"
    standing = (result.status == "fail", was_run, not result.sampled, result.counts, _PRECEDENCE.index(result.status))
    return *standing, result.flaky, result.kind or "", result.message


def _owed(run: Run) -> Iterator[Result]:
    """A not-run result for all that the run promised and did not deliver."""
    reason = "its result is missing from the file" if run.end else "the run was interrupted"
    answered = {result.test for result in run.results}
    yield from (Result(test, "not-run", message=reason) for test in run.collected or () if test not in answered)
    may_lack_tests = run.damaged or not run.end or not answered
    if run.collected is None and may_lack_tests and WHOLE_SUITE not in answered:
        yield Result(WHOLE_SUITE, "not-run", message=reason)


def _missing_shards(runs: Sequence[Run]) -> Iterator[tuple[Result, Run]]:
    """A not-run result for each selection of tests that its shards do not cover."""
    selections: defaultdict[tuple[object, ...], list[Run]] = defaultdict(list)
    for run in runs:
        selections[tuple(run.cell.paths), tuple(run.cell.pytest_args)].append(run)
    for group in selections.values():
        present = {run.cell.shard for run in group}
        if "" in present:  # a run that was not split covers them all
            continue
        missing = [shard for shard in _all_shards(present) if shard not in present]
        total = max(run.notes.get("tests_in_all_shards", 0) for run in group)
        lost = total - len({test for run in group for test in run.collected or ()})
        was_out_of_time = any(result.left_out for run in group if run.collected is None for result in run.results)
        if missing:
            yield Result(WHOLE_SUITE, "not-run", message=f"no results from shard {', '.join(missing)}"), group[0]
        elif lost > 0 and not was_out_of_time:
            reason = f"{lost} of {total} tests were in no shard; give every shard the same --costs"
            yield Result(WHOLE_SUITE, "not-run", message=reason), group[0]


def _all_shards(some: Iterable[str]) -> list[str]:
    """
    >>> _all_shards(["2/3"])
    ['1/3', '2/3', '3/3']
    """
    denominators = (shard.partition("/")[2] for shard in some)
    counts = sorted({int(text) for text in denominators if text.isdigit()})
    return [f"{number}/{count}" for count in counts for number in range(1, count + 1)]


def _gpu_order(cell: Cell) -> tuple[object, ...]:
    """NVIDIA, AMD and Intel, each from old to new, and then the interpreter."""
    vendor = {"nvidia": 0, "amd": 1, "intel": 2}.get(cell.vendor, 3)
    return not cell.tier.speaks_for_gpu, vendor, len(cell.arch), cell.arch, cell.gpu
