"""Groups failures that have one root into one cause, across tests, configs and cells."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeVar, get_args

from triton_matrix.analysis import config_conditions, signatures
from triton_matrix.analysis.config_conditions import Condition
from triton_matrix.analysis.message_shapes import headline, portable, shape, what_is_wrong
from triton_matrix.analysis.signatures import Signature
from triton_matrix.config import suggest
from triton_matrix.results.kernel_configs import Config, config_text
from triton_matrix.results.loading import Run
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract.digests import digest_of_bytes
from triton_matrix_probe.contract.records import Kernel, Kind, Result
from triton_matrix_probe.contract.spot_checks import WRONG

_Value = TypeVar("_Value", str, int)

COMPILER_KINDS = ("crash", "compile", "resources", "timeout")
RUN_KINDS = ("mismatch", "miscompile", "device-fault", "race")
# The text of these is the suite's or the driver's, and says little of the root.
UNTELLING_KINDS = ("mismatch", "miscompile", "timeout", "device-fault", "race")

# These say that something broke and nothing of why, so two kernels that share one need not share a root.
_UNTELLING = re.compile(
    r"PassManager::run failed|\bSIG[A-Z]{3,4}\b|[Ss]egmentation fault"
    r"|\bAssertionError\W*$|^(AssertionError: )?assert |^$"
)


@dataclass(frozen=True, eq=False, slots=True)
class TestFailure:
    """One way in which one test failed in one cell. A test whose kernels break in two ways has two."""

    cause: str  # its id
    cell: MergedCell
    result: Result
    kind: str
    message: str
    kernels: Sequence[Kernel]  # those that failed so, where that is known

    @property
    def before_running(self) -> bool:
        """Whether a kernel failed to compile or to load."""
        return self.kind in ("compile", "resources") or (bool(self.kernels) and self.kind in COMPILER_KINDS)

    @property
    def by_spot_check(self) -> bool:
        return any(kernel.spot_check == WRONG for kernel in self.kernels)

    @property
    def python(self) -> str:
        return python_of(self.cell.origins[self.result.test])

    @property
    def trace(self) -> str:
        return self.cell.trace_of(self.result.test) if self.kind in RUN_KINDS else ""

    @property
    def headline(self) -> str:
        return portable(what_is_wrong(self.message, self.result.log)) or f"{self.kind} without a message"


@dataclass(frozen=True)
class KernelFault:
    """How one kernel fares in the cells of one cause."""

    name: str
    file: str
    line: int
    failing: Sequence[Config]
    passing: Sequence[Config]
    types: Sequence[str]  # of pointers that only the failing ones take, in which case the configs show nothing

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        return () if self.types else config_conditions.separate(self.failing, self.passing)


@dataclass(eq=False)
class Cause:
    id: str
    known: Sequence[Signature]
    failures: list[TestFailure]
    seen_faults: dict[Hashable, KernelFault]  # a page groups the same failures again for each audit, and for the advice

    @cached_property
    def kind(self) -> str:
        return _commonest(failure.kind for failure in self.failures)

    @cached_property
    def message(self) -> str:
        return _commonest(failure.message for failure in self.failures)

    @cached_property
    def headline(self) -> str:
        return _commonest(failure.headline for failure in self.failures if failure.message == self.message)

    @cached_property
    def tests(self) -> list[str]:
        return sorted({failure.result.test for failure in self.failures})

    @cached_property
    def cells(self) -> list[MergedCell]:
        return list(dict.fromkeys(failure.cell for failure in self.failures))

    @cached_property
    def suspects(self) -> list[Kernel]:
        """Where one of several kernels went wrong while running, one record of each."""
        failure = self.failures[0]
        if failure.kind not in RUN_KINDS or self.kernels:
            return []
        return list({kernel.name: kernel for kernel in failure.cell.kernels_of(failure.result)}.values())

    @cached_property
    def signature(self) -> Signature | None:
        """The first known signature that describes it in any of its cells."""
        for failure in {failure.cell: failure for failure in self.failures}.values():
            # The log of a test that failed in several ways may speak of another cause.
            own_log = not failure.kernels or shape(failure.message) == shape(failure.result.message)
            text = failure.message + "\n" + (failure.result.log if own_log else "")
            for signature in self.known:
                if signature.matches(failure.cell.about, failure.kind, text):
                    return signature
        return None

    @cached_property
    def kernels(self) -> list[KernelFault]:
        """The kernels that fail so, most failing configs first."""
        failing: defaultdict[tuple[str, str], list[Kernel]] = defaultdict(list)
        cells: defaultdict[tuple[str, str], set[MergedCell]] = defaultdict(set)
        # Many tests launch the same kernels.
        for failure in {(each.cell, each.result.kernels): each for each in self.failures}.values():
            for kernel in failure.kernels:
                failing[kernel.name, kernel.file].append(kernel)
                cells[kernel.name, kernel.file].add(failure.cell)
        faults = [self._fault_of(kernels, cells[key]) for key, kernels in failing.items()]
        return sorted(faults, key=lambda fault: (-len(fault.failing), fault.name, fault.file))

    def _fault_of(self, failing: Sequence[Kernel], cells: set[MergedCell]) -> KernelFault:
        key = tuple(map(id, failing)), frozenset(cells)
        if key not in self.seen_faults:
            self.seen_faults[key] = _fault(failing, cells)
        return self.seen_faults[key]

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        """What separates its failing configs from the passing ones, over all its kernels."""
        failing = [config for fault in self.kernels for config in fault.failing]
        passing = [config for fault in self.kernels if not fault.types for config in fault.passing]
        return config_conditions.separate(failing, passing)


class Causes:
    """The causes of all failures in some cells."""

    def __init__(self, cells: Iterable[MergedCell], extra_signatures: Sequence[Signature] = ()) -> None:
        self._known = (*extra_signatures, *signatures.built_in())
        self._seen_faults: dict[Hashable, KernelFault] = {}
        self._failures = {
            cell: {result.test: tuple(_failures_in(cell, result)) for result in cell.failures} for cell in cells
        }
        self.ranked = self.group(
            failure for by_test in self._failures.values() for failures in by_test.values() for failure in failures
        )

    def failures(self, cell: MergedCell, test: str) -> tuple[TestFailure, ...]:
        """The ways in which `test` failed in `cell`, with the one that its result names first."""
        return self._failures[cell].get(test, ())

    def group(self, failures: Iterable[TestFailure]) -> list[Cause]:
        """`failures` by cause, largest first."""
        grouped = defaultdict(list)
        for failure in dict.fromkeys(failures):
            grouped[failure.cause].append(failure)
        causes = [Cause(name, self._known, members, self._seen_faults) for name, members in grouped.items()]
        return sorted(causes, key=lambda cause: (-len(cause.failures), -_kernel_count(cause), cause.id))

    def find(self, text: str) -> Cause:
        """The cause whose id is, or starts with, `text`."""
        found = [cause for cause in self.ranked if cause.id.startswith(text.lower())]
        if len(found) != 1:
            raise suggest.unknown("cause", text, [cause.id for cause in found or self.ranked])
        return found[0]


def python_of(run: Run) -> str:
    """Such as "3.12", or "" if it is not known."""
    return ".".join(run.cell.python.split(".")[:2])


def kernel_cause(kernel: Kernel) -> str:
    """The id of the cause that a kernel which failed, or was dropped, belongs to."""
    return _cause_id(kernel.outcome, kernel.message, kernel.name)


def _failures_in(cell: MergedCell, result: Result) -> Iterator[TestFailure]:
    kind = result.kind or "error"
    launched = cell.kernels_of(result)
    broken = defaultdict(list)
    for kernel in _broken_kernels(kind, launched):
        outcome = kind if kernel.outcome == "dropped" else kernel.outcome
        broken[kernel_cause(kernel)].append((outcome, kernel))
    found = []
    for cause, members in broken.items():
        outcome, first = members[0]
        found.append(TestFailure(cause, cell, result, outcome, first.message, [kernel for _, kernel in members]))

    def named_by_result(failure: TestFailure) -> bool:
        return shape(failure.message) in shape(result.message)

    found.sort(key=lambda failure: (not named_by_result(failure), failure.kind != kind))
    explained_by_kernels = bool(found) and (found[0].kind == kind or named_by_result(found[0]))
    if not explained_by_kernels:
        names = sorted({kernel.name for kernel in launched})
        cause = _cause_id(kind, result.message, " ".join(names) or result.test.partition("[")[0])
        only_suspect = kind in RUN_KINDS and len(names) == 1
        blamed = [kernel for kernel in launched if only_suspect and kernel.outcome == "ok"]
        yield TestFailure(cause, cell, result, kind, result.message, blamed)
    yield from found


def _broken_kernels(kind: str, launched: Sequence[Kernel]) -> Iterator[Kernel]:
    """The kernels to blame, leaving out a config that did not fit where the autotuner or the caller went on."""
    fitting = {kernel.name for kernel in launched if kernel.outcome == "ok"}
    for kernel in launched:
        if kernel.outcome == "dropped":
            left_the_autotuner_nothing = kernel.name not in fitting
            if kind in ("resources", "compile") and left_the_autotuner_nothing:
                yield kernel
        else:
            could_not_be_passed_over = kernel.outcome in get_args(Kind) and kernel.outcome != "resources"
            if kernel.outcome == kind or (kind in COMPILER_KINDS and could_not_be_passed_over):
                yield kernel


@cache
def _cause_id(kind: str, message: str, suspects: str) -> str:
    # One assertion aborts one build of the compiler and is an exception in another.
    family = "compiler" if kind in ("crash", "compile", "resources", "dropped") else kind
    if kind in ("mismatch", "miscompile"):
        root = suspects
    elif kind in UNTELLING_KINDS:
        root = f"{shape(message)}\n{suspects}"
    elif known := _known_text(message):
        root = known
    elif _UNTELLING.search(headline(message)):
        root = f"{shape(message)}\n{suspects}"
    else:
        root = shape(message)
    # The letter keeps a spreadsheet from reading it as a number.
    return "c" + digest_of_bytes(f"{family}\n{root}".encode(errors="replace"))[:7]


def _known_text(message: str) -> str:
    """One text for all the wordings that versions of Triton have had for a known fault."""
    for signature in signatures.built_in():
        if not signature.generic and not signature.also and any(part in message for part in signature.contains):
            return signature.contains[0]
    return ""


def _fault(failing: Sequence[Kernel], cells: Iterable[MergedCell]) -> KernelFault:
    name, file = failing[0].name, failing[0].file
    namesakes = (kernel for cell in cells for kernel in cell.kernels_by_name[name])
    blamed = set(map(id, failing))
    passing = [each for each in namesakes if each.outcome == "ok" and each.file == file and id(each) not in blamed]
    bad = {config_text(kernel.config): kernel.config for kernel in failing}
    good = {config_text(kernel.config): kernel.config for kernel in passing}
    return KernelFault(
        name,
        file,
        line=_commonest(kernel.line for kernel in failing),
        failing=[bad[text] for text in sorted(bad)],
        passing=[good[text] for text in sorted(good.keys() - bad.keys())],
        types=config_conditions.separating_types(
            {kernel.signature for kernel in failing}, {kernel.signature for kernel in passing}
        ),
    )


def _kernel_count(cause: Cause) -> int:
    return sum(len(failure.kernels) for failure in cause.failures)


def _commonest(values: Iterable[_Value]) -> _Value:
    counts = Counter(values)
    return min(counts, key=lambda value: (-counts[value], value))
