"""Picks the tests of a sample, and those that a test may rest on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set

from triton_matrix_probe.contract import steps


def function_of(test: str) -> str:
    path, separator, name = test.partition("::")
    return path + separator + name.partition("[")[0]


def due_by(step: int, tests: Sequence[str], cases: Mapping[str, Sequence[int]]) -> list[str]:
    """Those of `tests` that are in the step's sample, in their order. `cases` is as `Listed` has it.

    A test that `cases` lacks costs nothing and shows nothing, so it is in every sample and stands for no other.
    """
    by_function = defaultdict(list)
    for test in tests:
        if test in cases:
            by_function[function_of(test)].append(test)
    chosen = set()
    for members in by_function.values():
        chosen |= {members[position] for position in steps.sample([set(cases[test]) for test in members], step)}
    return [test for test in tests if test in chosen or test not in cases]


def after_a_gap(sample: Set[str], tests: Sequence[str], files: Mapping[str, str]) -> Iterator[str]:
    """The tests of `sample` that run without some earlier test of their file."""
    files_with_a_gap = set()
    for test in tests:
        if test not in sample:
            files_with_a_gap.add(files[test])
        elif files[test] in files_with_a_gap:
            yield test


def leading_up_to(wanted: Set[str], tests: Sequence[str], files: Mapping[str, str]) -> list[str]:
    """Each file that has a wanted test, from its first test to the last that is wanted."""
    last = {files[test]: position for position, test in enumerate(tests) if test in wanted}
    return [test for position, test in enumerate(tests) if position <= last.get(files[test], -1)]
