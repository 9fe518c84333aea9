"""Words how much a FAQ's advice rests on."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from triton_matrix.analysis import samples
from triton_matrix.analysis.coverage import Coverage, JitFunction
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.ratings import Option
from triton_matrix.reports import entry_text
from triton_matrix.reports.english import counted, listed
from triton_matrix_probe.contract.records import Status

# A test that is given several of these, in different cells, counts under the first.
_LACKS: dict[Status, str] = {
    "inconclusive": "inconclusive",
    "not-run": "not run",
    "pass": "without a kernel launch",
    "unsupported": "unsupported",
    "skip": "skipped",
}


def sentences(recommended: Sequence[Option], findings: Findings) -> str:
    return " ".join([*_seen(recommended, findings.coverage), *_sampled(recommended), *_without_verdict(recommended)])


def _sampled(recommended: Sequence[Option]) -> Iterator[str]:
    gpus_by_size = defaultdict(list)
    for option in recommended:
        if sample := samples.total(option.entry.cells):
            gpus_by_size[entry_text.how_much(sample)].append(option.entry.gpu)
    for size, gpus in gpus_by_size.items():
        yield f"On {listed(gpus)} the run was {size}."


def _seen(recommended: Sequence[Option], coverage: Coverage | None) -> Iterator[str]:
    def size(options: Sequence[Option]) -> str:
        tests = counted(len(_verdicts(options)), "test")
        if not coverage:
            return tests
        kernels = counted(len(coverage.defined), "kernel")
        return f"{tests}, in which {len(_compiled(options, coverage)):,} of {kernels} compiled"

    yield f"This advice rests on {size(recommended)}."
    least = min(recommended, key=lambda option: (len(_compiled([option], coverage)), len(option.entry.verdicts)))
    if size([least]) != size(recommended):
        gpus = [option.entry.gpu for option in recommended if size([option]) == size([least])]
        yield f"For {listed(gpus)}, it rests on only {size([least])}."
    if coverage and coverage.defined - coverage.reached:
        yield "It says nothing of the kernels that no test reached."


def _without_verdict(recommended: Sequence[Option]) -> Iterator[str]:
    decided = _verdicts(recommended)
    results = (result for option in recommended for cell in option.entry.cells for result in cell.results.values())
    undecided = sorted(
        (result for result in results if result.test not in decided and "::" in result.test),
        key=lambda result: list(_LACKS).index(result.status),
        reverse=True,
    )
    counts = Counter({result.test: result.status for result in undecided}.values())
    if counts:
        parts = [f"{counts[status]:,} {words}" for status, words in _LACKS.items() if counts[status]]
        yield f"{counted(counts.total(), 'other test')} gave no verdict: {listed(parts)}."


def _verdicts(options: Sequence[Option]) -> set[str]:
    return set().union(*(option.entry.verdicts for option in options))


def _compiled(options: Sequence[Option], coverage: Coverage | None) -> set[JitFunction]:
    compiled_in = coverage.compiled_in if coverage else {}
    return set().union(*(compiled_in.get(cell, ()) for option in options for cell in option.entry.cells))
