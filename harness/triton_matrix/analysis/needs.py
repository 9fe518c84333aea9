"""Which Tritons each part of the project needs on each GPU, going by the kernels and modules that fail."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from triton_matrix.analysis.advice import GpuAdvice
from triton_matrix.analysis.causes import RUN_KINDS, TestFailure
from triton_matrix.analysis.ratings import Option, blame
from triton_matrix.results.toolchains import Toolchain


class Part(NamedTuple):
    """The smallest thing that a user knows and that a failure can be laid to."""

    kind: Literal["kernel", "module", "tests", "everything"]
    file: str = ""
    name: str = ""  # of a kernel


@dataclass(frozen=True)
class Versions:
    """A range has its bound and then the nearest pair that fails. "not these" has all that fail."""

    shape: Literal["or later", "or earlier", "none", "not these"]
    toolchains: tuple[Toolchain, ...] = ()
    torch_matters: bool = False  # the results do not show that Triton alone makes the difference


@dataclass(frozen=True)
class Need:
    parts: Sequence[Part]
    gpus: Sequence[GpuAdvice]
    versions: Versions
    for_some_inputs: bool  # a version that fails a kernel in one test passes it in another


def of(gpus: Sequence[GpuAdvice]) -> list[Need]:
    """Parts that need the same on the same GPUs are put together."""
    places: defaultdict[tuple[Versions, Part], list[int]] = defaultdict(list)
    partly = set()
    for number, gpu in enumerate(gpus):
        for part, versions, for_some_inputs in _on(gpu):
            places[versions, part].append(number)
            if for_some_inputs:
                partly.add((versions, part))
    parts = defaultdict(list)
    for (versions, part), numbers in places.items():
        parts[versions, part.kind, tuple(numbers)].append(part)
    return [
        Need(
            sorted(members),
            [gpus[number] for number in numbers],
            versions,
            any((versions, part) in partly for part in members),
        )
        for (versions, _, numbers), members in parts.items()
    ]


def parts_of(failure: TestFailure) -> set[Part]:
    if failure.kernels:
        return {Part("kernel", kernel.file, kernel.name) for kernel in failure.kernels}
    test_file = failure.result.test.partition("::")[0]
    files = {failure.result.location.rpartition(":")[0]}
    if failure.kind in RUN_KINDS:  # where these are noticed says nothing of where they arose
        files = {kernel.file for kernel in failure.cell.kernels_of(failure.result)}
    if len(files) == 1 and not files & {"", test_file}:
        return {Part("module", files.pop())}
    return {Part("tests", test_file)}


def _on(gpu: GpuAdvice) -> Iterator[tuple[Part, Versions, bool]]:
    failures: defaultdict[Part, defaultdict[Option, list[TestFailure]]] = defaultdict(lambda: defaultdict(list))
    for option in gpu.options:
        for failure in (*option.failures, *option.shared):
            # One module that does not import takes with it all that import it.
            stops_everything = failure.kind == "import" and not option.passes
            for part in {Part("everything")} if stops_everything else parts_of(failure):
                failures[part][option].append(failure)
    tried = [option for option in gpu.options if option.entry.verdicts]
    passing_kernels = cache(_passing_kernels)
    for part, by_option in failures.items():
        every = [failure for group in by_option.values() for failure in group]
        by_test = {failure.result.test: failure for failure in every}.values()
        working = [
            option
            for option in tried
            if option not in by_option and all(_spares(option, part, failure) for failure in by_test)
        ]
        torch_matters = len({option.about.torch for option in tried}) > 1 and blame(every, gpu.options) != "triton"
        for_some_inputs = any(part in passing_kernels(option) for option in by_option)
        yield part, _versions(list(by_option), working, tried, torch_matters), for_some_inputs


def _passing_kernels(option: Option) -> set[Part]:
    return {
        Part("kernel", file, name)
        for cell in option.entry.cells
        for file, name in cell.launches.functions_of(cell.verdicts.intersection(option.passes))
    }


def _spares(option: Option, part: Part, failure: TestFailure) -> bool:
    """Whether `option` passes that test, or compiles this kernel in it and fails for another."""
    if option.cures(failure):
        return True
    test = failure.result.test
    launched = (
        kernel for cell in option.entry.cells if test in cell.results for kernel in cell.kernels_of(cell.results[test])
    )
    return failure.before_running and any(
        (kernel.file, kernel.name, kernel.outcome) == (part.file, part.name, "ok") for kernel in launched
    )


def _versions(failing: list[Option], working: list[Option], tried: list[Option], torch_matters: bool) -> Versions:
    """A range is claimed only if every pair that was tried bears it out."""
    bad, good = ({option.about.triton for option in options} for options in (failing, working))
    if len(bad) > 1 and failing == tried:
        return Versions("none")
    if good and bad.isdisjoint(good):
        if tried == [*failing, *working]:
            return Versions("or later", (working[0].entry.toolchain, failing[-1].entry.toolchain), torch_matters)
        if tried == [*working, *failing]:
            return Versions("or earlier", (working[-1].entry.toolchain, failing[0].entry.toolchain), torch_matters)
    return Versions("not these", tuple(option.entry.toolchain for option in failing), torch_matters)
