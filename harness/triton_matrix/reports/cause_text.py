"""Words a cause: its message, cells, kernels, configs, tests and what is known of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from triton_matrix.analysis import config_conditions
from triton_matrix.analysis.causes import Cause, KernelFault
from triton_matrix.analysis.config_conditions import Condition
from triton_matrix.reports import tier_text
from triton_matrix.reports.document import CauseId, Code, Line, Link, MoreTests, NamedTest, joined
from triton_matrix.reports.english import clipped, counted, listed
from triton_matrix.results.kernel_configs import config_text
from triton_matrix.results.merging import Matrix, MergedCell
from triton_matrix.results.toolchains import Toolchain

_MOST_KERNELS = 8
_MOST_TESTS = 3


def title(cause: Cause) -> Line:
    return [CauseId(cause.id), f" {cause.kind}: ", Code(clipped(cause.headline, 200))]


def details(cause: Cause, matrix: Matrix, *, whole: bool = False) -> list[Line]:
    """`whole` lists every config and test."""
    tests: list[Line] = [[Code(test)] for test in cause.tests] if whole else [some(cause.tests)]
    return [
        [f"{counted(len(cause.tests), 'test')} with Triton {places(cause.cells, matrix)}"],
        *stages(cause, matrix),
        *kernels(cause, whole=whole),
        *tests,
        *upstream(cause),
    ]


def places(cells: Iterable[MergedCell], matrix: Matrix) -> str:
    """Such as "3.1.0 and 3.2.0 on a100 and h100; 3.6.0 on h100 (hardware)"."""
    present = set(cells)
    grouped: defaultdict[Toolchain, defaultdict[str, list[MergedCell]]] = defaultdict(lambda: defaultdict(list))
    for cell in matrix.cells:
        if cell in present:
            grouped[cell.toolchain][cell.about.gpu].append(cell)
    names_by_gpus = defaultdict(list)
    for toolchain, by_gpu in grouped.items():
        names_by_gpus[listed([place(*group) for group in by_gpu.values()])].append(matrix.name(toolchain))
    return "; ".join(f"{listed(names)} on {gpus}" for gpus, names in names_by_gpus.items())


def place(*cells: MergedCell) -> str:
    """Of cells that share a GPU. Its name alone means that kernels were only compiled for it."""
    gpu, tiers = cells[0].about.gpu, [cell.tier for cell in cells]
    if not tiers[0].speaks_for_gpu:
        return listed([tier.place for tier in tiers])
    if not any(tier.computes_values for tier in tiers):
        return gpu
    ways = [f"on {card}" if (card := tier_text.cards(tier, cells)) else tier.name for tier in tiers]
    return f"{gpu} ({listed(ways)})"


def stages(cause: Cause, matrix: Matrix) -> Iterator[Line]:
    """Where its wrong values arise, as far as that was traced in each cell."""
    cells_by_trace = defaultdict(list)
    for failure in cause.failures:
        if trace := failure.trace:
            cells_by_trace[trace].append(failure.cell)
    for trace, cells in cells_by_trace.items():
        where = "" if set(cells) == set(cause.cells) else f"with Triton {places(cells, matrix)}, "
        yield [where + trace]


def condition(found: Condition) -> str:
    """Such as "num_warps >= 8"."""
    if found.relation == "=":
        return f"{found.key} = {listed(list(map(str, found.values)), 'or', most=6)}"
    bound = found.values[0] if found.relation == ">=" else found.values[-1]
    return f"{found.key} {found.relation} {bound}"


def only_with(conditions: Sequence[Condition]) -> str:
    return "only with " + " and ".join(map(condition, conditions)) if conditions else ""


def separating(cause: Cause) -> str:
    """Such as "only with num_warps >= 8 (fails at num_warps 8 and 16; not at 2 and 4)"."""
    first = cause.conditions[0]
    tried = config_conditions.values_of(first.key, [config for fault in cause.kernels for config in fault.passing])
    passing = [value for value in tried if not first.allows(value)]
    fails, passes = (listed(list(map(str, values)), most=6) for values in (first.values, passing))
    return f"{only_with(cause.conditions)} (fails at {first.key} {fails}; not at {passes})"


def kernels(cause: Cause, *, whole: bool = False) -> Iterator[Line]:
    """What separates the failing configs, and then each kernel."""
    if cause.conditions:
        yield [separating(cause)]
    shown = cause.kernels if whole else cause.kernels[:_MOST_KERNELS]
    for fault in shown:
        yield [Code(fault.name), f" ({fault.file}:{fault.line}): {_configs(fault, cause.conditions)}"]
        if whole:
            yield from (["  ", Code(config_text(config))] for config in fault.failing if config)
    if len(shown) < len(cause.kernels):
        yield [f"and {counted(len(cause.kernels) - len(shown), 'more kernel')}"]
    if cause.suspects:
        names = [f"{kernel.name} ({kernel.file}:{kernel.line})" for kernel in cause.suspects]
        yield [f"in one of {listed(names, most=_MOST_KERNELS)}"]
    if not any(failure.before_running and failure.kernels for failure in cause.failures):
        locations = sorted({failure.result.location for failure in cause.failures} - {""})
        if locations:
            yield [f"raised at {listed(locations, most=2)}"]


def some(tests: Sequence[str], cell: MergedCell | None = None) -> Line:
    """The first few of `tests`. `cell` holds the results that are meant."""
    shown = tests if len(tests) <= _MOST_TESTS else tests[: _MOST_TESTS - 1]
    rest = [MoreTests(tests[len(shown) :], cell)] if len(shown) < len(tests) else []
    return [*joined([NamedTest(test, cell) for test in shown]), *rest]


def upstream(cause: Cause) -> Iterator[Line]:
    if known := cause.signature:
        advice = []
        if known.fixed_in:
            advice.append(f"fixed in {known.fixed_in}")
        if known.workaround:
            advice.append(f"workaround: {known.workaround}")
        if known.is_guess:
            yield ["; ".join(["perhaps a bug that is known on this GPU and version", *advice])]
            return
        if advice:
            yield ["; ".join(advice)]
        if known.links:
            yield ["reported in ", *joined([Link(link) for link in known.links[:2]])]


def _configs(fault: KernelFault, said: Sequence[Condition]) -> str:
    """Which of its configs fail, leaving out what was `said` of the whole cause."""
    if fault.types:
        return f"only with the argument types {listed(fault.types, most=3)}"
    if fault.passing:
        share = f"{len(fault.failing):,} of {len(fault.failing) + len(fault.passing):,} configs"
        own = list(map(condition, fault.conditions))
        already_said = own == list(map(condition, said))
        return share if already_said else ", ".join([share, *own])
    if len(fault.failing) > 1:
        return f"all {len(fault.failing):,} configs"
    return clipped(config_text(fault.failing[0]), 100) or "fails"
