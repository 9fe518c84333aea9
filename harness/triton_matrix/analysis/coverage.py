"""How much of the project a run saw: which of its `triton.jit` functions were compiled, and by how many tests."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from triton_matrix.analysis.causes import RUN_KINDS
from triton_matrix.results.merging import MergedCell


class JitFunction(NamedTuple):
    file: str
    name: str


@dataclass(frozen=True)
class Coverage:
    """Over all the cells, since a project rightly keeps some kernels for some GPUs."""

    defined: set[JitFunction]
    reached: set[JitFunction]  # whether or not they compiled
    compiled_in: Mapping[MergedCell, set[JitFunction]]  # for each cell that has a verdict or an inconclusive test
    partial: bool  # the run was given one shard, a sample, or only the tests that a change affects

    @property
    def compiled(self) -> set[JitFunction]:
        return set().union(*self.compiled_in.values())

    @property
    def percent(self) -> float:
        return 100 * len(self.compiled) / len(self.defined)


def of(cells: Sequence[MergedCell]) -> Coverage | None:
    """None if the results list no kernels of the project. Cells that only interpret count where there are no others."""
    ends = [run.end for cell in cells for run in cell.runs if run.end]
    defined = _functions(end.library_kernels for end in ends) or _functions(end.test_kernels for end in ends)
    if not defined:
        return None
    by_tail = _by_tail(defined)
    reached: set[JitFunction] = set()
    compiled_in: dict[MergedCell, set[JitFunction]] = {}
    tried = [cell for cell in cells if cell.verdicts or cell.statuses["inconclusive"]]
    for cell in [cell for cell in tried if cell.tier.compiles] or tried:
        compiled_in[cell] = set()
        for seen, compiled in _seen(cell):
            if function := seen if seen in defined else by_tail.get(seen):
                reached.add(function)
                if compiled:
                    compiled_in[cell].add(function)
    return Coverage(defined, reached, compiled_in, any(map(_is_partial, cells)))


def idle_tests(cells: Sequence[MergedCell]) -> set[str]:
    """Those that passed, and launched no kernel in any cell."""
    idle = set().union(*(cell.idle for cell in cells)).difference(*(cell.verdicts for cell in cells))
    return {test for test in idle if not any(_launched(test, cell) for cell in cells)}


def _launched(test: str, cell: MergedCell) -> bool:
    return test in cell.results and cell.results[test].launches > 0


def _functions(listings: Iterable[Mapping[str, Sequence[str]]]) -> set[JitFunction]:
    return {JitFunction(file, name) for listing in listings for file, names in listing.items() for name in names}


def _by_tail(functions: Iterable[JitFunction]) -> dict[JitFunction, JitFunction]:
    """Tests may import an installed copy of the project, in which `src/ops/a.py` is `ops/a.py`.

    That is a copy of one file, so of several that end alike, the one nearest to the top is taken.
    """
    found: dict[JitFunction, JitFunction] = {}
    for function in sorted(functions, key=lambda function: (function.file.count("/"), function)):
        parts = function.file.split("/")
        for start in range(1, len(parts) - 1):
            found.setdefault(JitFunction("/".join(parts[start:]), function.name), function)
    return found


def _seen(cell: MergedCell) -> Iterator[tuple[JitFunction, bool]]:
    """Each function that was handed to the compiler, and whether it compiled and fitted."""
    distinct = {
        (each.file, each.name, tuple(each.helpers), each.outcome in ("ok", *RUN_KINDS)) for each in cell.kernels()
    }
    for file, name, helpers, compiled in distinct:
        yield JitFunction(file, name), compiled
        yield from ((JitFunction(*helper.rsplit("::", 1)), compiled) for helper in helpers if "::" in helper)


def _is_partial(cell: MergedCell) -> bool:
    shards = {run.cell.shard for run in cell.runs}
    lacks_shards = "" not in shards and not any(shard.endswith(f"/{len(shards)}") for shard in shards)
    return lacks_shards or bool(cell.sampled) or all(run.notes.get("changed_only") for run in cell.runs)
