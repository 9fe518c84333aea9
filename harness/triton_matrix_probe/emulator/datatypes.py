"""PTX's types, and the numpy type in which an instruction sees each."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from triton_matrix_probe.emulator.lanes import ALL, NONE, Array, uniform
from triton_matrix_probe.emulator.syntax import integer

_WIDTHS = (8, 16, 32, 64)

# A float that is narrower than 32 bits, and a packed pair of any kind, is seen as its bits.
DTYPES: dict[str, Any] = {
    "pred": np.dtype(bool),
    **{f"{kind}{bits}": np.dtype(f"uint{bits}") for kind in "bu" for bits in _WIDTHS},
    **{f"s{bits}": np.dtype(f"int{bits}") for bits in _WIDTHS},
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "f32x2": np.dtype(np.uint64),
    **dict.fromkeys(("e4m3", "e5m2", "e3m2", "e2m3", "e2m1", "e2m1x2", "ue8m0", "ue4m3"), np.dtype(np.uint8)),
    **dict.fromkeys(("f16", "bf16", "e4m3x2", "e5m2x2", "e3m2x2", "e2m3x2", "ue8m0x2"), np.dtype(np.uint16)),
    **dict.fromkeys(("tf32", "f16x2", "bf16x2", "s16x2", "u16x2"), np.dtype(np.uint32)),
}


def is_float(type: str) -> bool:
    return type.startswith(("f", "bf", "tf", "e", "ue"))


def is_literal(operand: str) -> bool:
    return operand[0] in "-0123456789"


def literal(text: str, type: str) -> Array:
    dtype = DTYPES[type]
    if type == "pred":
        return ALL if integer(text) else NONE
    if text[:2].lower() in ("0f", "0d"):
        size = 4 if text[1] in "fF" else 8
        if size == dtype.itemsize:
            return uniform(int(text[2:], 16), dtype)
        number = struct.unpack(">f" if size == 4 else ">d", bytes.fromhex(text[2:]))[0]
    elif "." in text or dtype.kind == "f":
        number = float(text)
    else:
        return uniform(integer(text), dtype)
    return np.array([[number]], f"f{dtype.itemsize}").view(dtype)
