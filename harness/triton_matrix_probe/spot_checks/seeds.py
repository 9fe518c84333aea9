"""Values for the tensors that nothing computed. Each is a short pattern, repeated from the start of the storage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from triton_matrix_probe.interpreter.floats import encode
from triton_matrix_probe.interpreter.values import Array, is_float, storage
from triton_matrix_probe.spot_checks.launches import Launch

# A prime, so that a wrong offset finds other values whatever the strides are.
_PERIOD = 2039
# The second is for kernels that take logarithms or roots, or that overflow on the first.
FLOAT_RANGES = ((-1.0, 1.0), (2.0**-7, 2.0**-3))


class Seed(NamedTuple):
    number: int
    float_range: int  # an index into `FLOAT_RANGES`
    packed: int = 0  # a bit for each storage whose integers hold several numbers side by side


def patterns(launch: Launch, elements: Sequence[str], seed: Seed) -> list[Array]:
    """The bytes that each storage repeats, given the type of its elements."""
    return [
        np.frombuffer(each.content, np.uint8) if each.content else _invented(element, place, seed).view(np.uint8)
        for place, (each, element) in enumerate(zip(launch.storages, elements))
    ]


def _invented(element: str, place: int, seed: Seed) -> Array:
    random = np.random.default_rng([seed.number, place])
    if is_float(element):
        return encode(random.uniform(*FLOAT_RANGES[seed.float_range], _PERIOD).astype(np.float32), element)
    if seed.packed >> place & 1 and element != "i1":
        return np.frombuffer(random.bytes(_PERIOD * storage(element).itemsize), np.uint8).copy()
    # Bytes are mostly quantised data. Wider integers may be counts, which are never negative.
    return random.integers({"i1": 2, "i8": 256}.get(element, 128), size=_PERIOD).astype(storage(element))
