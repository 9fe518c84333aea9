"""How values are held: one numpy array for all the programs of a batch.

Axis 0 counts programs, and the other axes are the Triton tensor's. Any axis along which a value does not vary may have
length 1, so splats and broadcasts cost nothing. An array holds the bits that a GPU would: integers are signless, as in
the IR, and kept signed; bf16 and fp8 are kept as their codes. No array is changed once it is made.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from triton_matrix_probe.interpreter.errors import CannotInterpret
from triton_matrix_probe.interpreter.floats import FORMATS

Array = Any  # numpy exists only inside the environments.

_STORAGE = {
    "i1": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "ptr": "int64",
    **{name: f"uint{format.bits}" for name, format in FORMATS.items()},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}


def storage(element: str) -> Any:
    """The numpy dtype that holds an element type."""
    if element not in _STORAGE:
        raise CannotInterpret(f"the type {element} is not supported")
    return np.dtype(_STORAGE[element])


def is_float(element: str) -> bool:
    return element.startswith(("f", "bf"))


def signed(value: Array) -> Array:
    return -value.astype(np.int8) if value.dtype == bool else value


def unsigned(value: Array) -> Array:
    return value.view(f"u{value.itemsize}")


def wrap(value: Array, element: str) -> Array:
    """The low bits of integers."""
    return (value & 1).astype(bool) if element == "i1" else value.astype(storage(element), copy=False)


def expand(value: Array, shape: tuple[int, ...], programs: int | None = None) -> Array:
    """The value at its full shape, for operations that must see every element."""
    full = (programs or len(value), *shape)
    return value if value.shape == full else np.broadcast_to(value, full)


def pad(value: Array, axes: int) -> Array:
    """A scalar of each program, shaped to combine with an array of that many axes."""
    return value.reshape(value.shape + (1,) * (axes - value.ndim))


def select(condition: Array, chosen: Array, other: Array) -> Array:
    return np.where(pad(condition, chosen.ndim), chosen, other)
