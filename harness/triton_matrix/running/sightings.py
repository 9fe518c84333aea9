"""Prints each cause when it is first met, long before the table."""

from collections.abc import Callable, Mapping, Sequence

from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.failures import Failure
from triton_matrix_probe.contract.records import Cell, Kernel, Result

# Gives a line about each cause of a failure, by the cause's id.
NameCauses = Callable[[Cell, Result, Sequence[Kernel]], Mapping[str, str]]


class Sightings:
    def __init__(self, name_causes: NameCauses, say: Callable[[str], None]) -> None:
        self._name_causes = name_causes
        self._say = say
        self._found: set[str] = set()
        self._suspected: set[str] = set()

    def of_result(self, cell: Cell, result: Result, kernels: Sequence[Kernel], is_certain: bool) -> None:
        for cause, line in self._name_causes(cell, result, kernels).items():
            if cause not in self._found and (is_certain or cause not in self._suspected):
                (self._found if is_certain else self._suspected).add(cause)
                self._say(f"{'found' if is_certain else 'suspected'} {line}")

    def of_compile(self, cell: Cell, test: str, request: messages.Compile, failure: Failure) -> None:
        """One that no suite can catch. Its test's result may wait for hundreds of other compiles."""
        kernel = Kernel("", request.kernel, "", 0, request.config, request.signature, failure.kind, failure.message)
        result = Result(
            test, "fail", "timeout" if failure.kind == "timeout" else "crash", failure.message, kernels=[""]
        )
        self.of_result(cell, result, [kernel], is_certain=True)
