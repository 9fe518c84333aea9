"""What a cell has measured, in a form that another cell of the command, or a resumed run, can start from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from triton_matrix_probe.contract.messages import Listed, Reported
from triton_matrix_probe.contract.records import Gpu, Kernel, Result

Entry = Listed | Reported


@dataclass
class KnownResults:
    files: Mapping[str, str] | None = None  # by test, once they have been listed
    cases: Mapping[str, Sequence[int]] = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)
    kernels: dict[str, Kernel] = field(default_factory=dict)
    facts: set[str] = field(default_factory=set)  # the fields of the target that all these may rest on

    def add(self, entry: Entry) -> None:
        self.facts.update(entry.facts)
        if isinstance(entry, Listed):
            self.files, self.cases = entry.files, entry.cases
        else:
            self.results[entry.result.test] = entry.result
            self.kernels |= {kernel.id: kernel for kernel in entry.kernels}


def for_like_gpu(target: Gpu, measured: Iterable[tuple[Gpu, KnownResults]]) -> KnownResults:
    """The results on a GPU that gave the suite the same answers as `target` would, if there is one."""
    for other, known in measured:
        if all(getattr(target, fact) == getattr(other, fact) for fact in known.facts):
            return known
    return KnownResults()
