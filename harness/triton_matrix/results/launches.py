"""Which tests of a cell launched which kernels. Many launch the same, so each list of kernels is looked at once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from triton_matrix.results.loading import Run
from triton_matrix_probe.contract.records import Kernel, Result


@dataclass(frozen=True, slots=True)
class AlikeTests:
    """Tests of one run that launched the same kernels."""

    run: Run
    kernel_ids: Sequence[str]
    tests: Sequence[str]

    @property
    def kernels(self) -> list[Kernel]:
        return self.run.kernels_with(self.kernel_ids)


class Launches:
    def __init__(self, results: Mapping[str, Result], origins: Mapping[str, Run]) -> None:
        tests = defaultdict(list)
        for test, result in results.items():
            tests[origins[test], tuple(result.kernels)].append(test)
        self.groups = [AlikeTests(run, kernel_ids, alike) for (run, kernel_ids), alike in tests.items()]

    def functions_of(self, tests: set[str]) -> set[tuple[str, str]]:
        """The file and name of each kernel that any of `tests` launched."""
        return {function for function, users in self._tests_by_function.items() if not tests.isdisjoint(users)}

    @cached_property
    def _tests_by_function(self) -> Mapping[tuple[str, str], Sequence[str]]:
        found: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for group in self.groups:
            for function in {(kernel.file, kernel.name) for kernel in group.kernels}:
                found[function] += group.tests
        return found
