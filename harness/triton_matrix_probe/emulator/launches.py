"""What a driver's launch call has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from triton_matrix_probe.emulator.errors import CannotEmulate
from triton_matrix_probe.emulator.tensor_maps import TensorMap


def _no_descriptors(data: bytes) -> TensorMap:
    raise CannotEmulate("a TMA descriptor was made neither by a kernel nor by the driver")


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, int, int]  # in programs, not clusters
    block: tuple[int, int, int]
    parameters: bytes  # laid out as `Kernel.parameters` says
    shared_bytes: int = 0
    cluster: tuple[int, int, int] = (1, 1, 1)
    read_tensor_map: Callable[[bytes], TensorMap] = _no_descriptors  # for one that the driver made
    chosen: Sequence[int] | None = None  # To run only these clusters, numbered with x fastest. A lone program is one.
    deadline: float = math.inf  # by `time.monotonic`
    warn: Callable[[str], None] = lambda reason: None  # of what the PTX ISA forbids, but GPUs let pass
    most_steps: float = math.inf  # Unlike a deadline, this ends it at the same place on every machine.

    @property
    def clusters(self) -> tuple[int, ...]:
        """How many there are along each axis."""
        return tuple(programs // size for programs, size in zip(self.grid, self.cluster))
