"""Ranks each compile by what it can still reveal: a kernel's first, then one with a new value, then near trouble."""

from collections import defaultdict
from dataclasses import dataclass

from triton_matrix.running.capacity import Priority
from triton_matrix_probe.contract import messages, steps
from triton_matrix_probe.contract.messages import Built, Outcome
from triton_matrix_probe.contract.records import Gpu

_CLOSE_TO_THE_LIMIT = 0.8

_Value = tuple[str, object]


@dataclass
class Place:
    """A compile's place in the queue."""

    kernel: str
    values: frozenset[_Value]  # its constexprs, its options and the types of its arguments
    step: int
    is_spot_check: bool = False


class CompileOrder:
    def __init__(self) -> None:
        self._asked_for: dict[tuple[str, str, str], set[_Value]] = {}  # by compiler, architecture and kernel
        self._steps: dict[tuple[str, frozenset[_Value]], int] = {}  # of each config, for its spot checks
        # By kernel alone, since trouble with one Triton or GPU is a good place to look with the next.
        self._troubled: defaultdict[str, set[_Value]] = defaultdict(set)
        self._untroubled: defaultdict[str, set[_Value]] = defaultdict(set)

    def place(self, request: messages.Compile, target: Gpu) -> Place:
        types = (("", argument) for argument in request.signature.split(", "))
        values = frozenset([*request.config.items(), *types])
        if request.job.spot_check:
            return Place(request.kernel, values, self._steps.get((request.kernel, values), steps.THE_REST), True)
        seen = self._asked_for.setdefault((request.job.toolchain, target.arch, request.kernel), set())
        if not seen:
            step = steps.FIRST_OF_EACH
        elif not values <= seen:
            step = steps.EACH_VALUE
        else:
            step = steps.THE_REST
        seen |= values
        self._steps.setdefault((request.kernel, values), step)
        return Place(request.kernel, values, step)

    def note(self, place: Place, outcome: Outcome, target: Gpu) -> None:
        if place.is_spot_check:
            return
        is_fine = isinstance(outcome, Built) and not is_close_to_a_limit(
            outcome.metadata.get("shared"), outcome.spills, target
        )
        (self._untroubled if is_fine else self._troubled)[place.kernel] |= place.values

    def priority(self, place: Place) -> Priority:
        """Within a step, by how many of its values have met nothing but trouble, and then by how many have met any."""
        troubled = place.values & self._troubled[place.kernel]
        rank = -len(troubled - self._untroubled[place.kernel]), -len(troubled)
        return Priority(place.step, after_compiles=place.is_spot_check, rank=rank)


def is_close_to_a_limit(shared_bytes: int | None, spills: int | None, target: Gpu) -> bool:
    return bool(spills) or (shared_bytes or 0) > _CLOSE_TO_THE_LIMIT * target.shared_bytes
