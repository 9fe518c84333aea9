"""Words a cause: its message, cells, kernels, configs, tests and what is known of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from triton_matrix.analysis import separation
from triton_matrix.analysis.causes import Cause, KernelFault
from triton_matrix.analysis.separation import Condition
from triton_matrix.analysis.wording import clipped, counted, listed
from triton_matrix.reports.document import Code, Line, Link, joined
from triton_matrix.results.kernel_configs import config_text
from triton_matrix.results.merging import Matrix, MergedCell
from triton_matrix.results.toolchains import Toolchain

_MOST_KERNELS = 8
_MOST_TESTS = 3


def title(cause: Cause) -> Line:
    return [Code(cause.id), f" {cause.kind}: ", Code(clipped(cause.headline, 200))]


def details(cause: Cause, matrix: Matrix, *, whole: bool = False) -> list[Line]:
    """`whole` lists every config and test."""
    return [
        [f"{counted(len(cause.tests), 'test')} with Triton {places(cause.cells, matrix)}"],
        *kernels(cause, whole=whole),
        *([[Code(test)] for test in cause.tests] if whole else [some(cause.tests)]),
        *upstream(cause),
    ]


def places(cells: Iterable[MergedCell], matrix: Matrix) -> str:
    """Such as "3.1.0 and 3.2.0 on a100 and h100; 3.6.0 on h100 (hardware)"."""
    gpus_by_toolchain: defaultdict[Toolchain, dict[str, str]] = defaultdict(dict)
    present = set(cells)
    for cell in (cell for cell in matrix.cells if cell in present):
        seen, gpu = gpus_by_toolchain[cell.toolchain], cell.about.gpu
        seen[gpu] = f"{gpu} (virtual and hardware)" if gpu in seen else place(cell)
    names_by_gpus = defaultdict(list)
    for toolchain, gpus in gpus_by_toolchain.items():
        names_by_gpus[listed(list(gpus.values()))].append(matrix.name(toolchain))
    return "; ".join(f"{listed(names)} on {gpus}" for gpus, names in names_by_gpus.items())


def place(cell: MergedCell) -> str:
    named = {"compiled": cell.about.gpu, "interpreted": "the interpreter", "hardware": f"{cell.about.gpu} (hardware)"}
    return named[cell.about.evidence]


def separating(cause: Cause) -> str:
    """Such as "only with num_warps >= 8 (fails at num_warps 8 and 16; not at 2 and 4)"."""
    first = cause.conditions[0]
    tried = separation.values_of(first.key, [config for fault in cause.kernels for config in fault.passing])
    passing = [value for value in tried if not first.allows(value)]
    fails, passes = (listed(list(map(str, values)), most=6) for values in (first.values, passing))
    return f"{separation.describe(cause.conditions)} (fails at {first.key} {fails}; not at {passes})"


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


def some(tests: Sequence[str]) -> Line:
    """The first few of `tests`."""
    shown = tests if len(tests) <= _MOST_TESTS else tests[: _MOST_TESTS - 1]
    rest = [f" and {len(tests) - len(shown):,} more"] if len(shown) < len(tests) else []
    return [*joined([Code(test) for test in shown]), *rest]


def upstream(cause: Cause) -> Iterator[Line]:
    if known := cause.signature:
        advice = [f"fixed in {known.fixed_in}"] * bool(known.fixed_in)
        advice += [f"workaround: {known.workaround}"] * bool(known.workaround)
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
        again = list(map(str, fault.conditions)) == list(map(str, said))
        return ", ".join([share, *([] if again else map(str, fault.conditions))])
    if len(fault.failing) > 1:
        return f"all {len(fault.failing):,} configs"
    return clipped(config_text(fault.failing[0]), 100) or "fails"
