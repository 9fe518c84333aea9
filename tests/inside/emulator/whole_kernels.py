"""Launches of Triton kernels, whose PTX both a GPU and the emulator run. Their inputs make the results exact."""

from dataclasses import dataclass, field

import numpy as np
from instruction_forms import numbers

_TRITON_NAMES = {"f16": "fp16", "bf16": "bf16", "f32": "fp32", "f64": "fp64", "s8": "i8", "s32": "i32", "e5m2": "fp8e5"}


@dataclass(frozen=True)
class Tensor:
    type: str
    count: int
    kind: str = "whole"


@dataclass(frozen=True)
class Case:
    kernel: str  # in triton_kernels.py
    architecture: int
    grid: tuple
    arguments: tuple
    constants: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    relative: float = 0.0  # The bounds are on the first tensor, which is the result.
    absolute: float = 0.0

    @property
    def exact(self):
        return not (self.relative or self.absolute)

    @property
    def outputs(self):
        return (self.arguments[0].type,)

    @property
    def inputs(self):
        return tuple(each.type for each in self.arguments if isinstance(each, Tensor))

    def signature(self):
        return [f"*{_TRITON_NAMES[each.type]}" if isinstance(each, Tensor) else "i32" for each in self.arguments]

    def values(self):
        def value(position, each):
            if not isinstance(each, Tensor):
                return each
            if each.kind == "zero":
                return np.zeros_like(numbers("whole", each.type, "", each.count))
            return numbers(each.kind, each.type, str(position), each.count)

        scratch = np.zeros(4096, np.uint8)  # Triton adds two parameters, and makes descriptors behind the first.
        return [*(value(*pair) for pair in enumerate(self.arguments)), scratch, 0]


def _matmul(architecture, type, **options):
    tensors = Tensor("s32" if type == "s8" else "f32", 128 * 64), Tensor(type, 128 * 112), Tensor(type, 112 * 64)
    return Case("matmul", architecture, (2, 1, 1), (*tensors, 64, 112), options=options)


def _through_descriptors(specialised):
    tensors = Tensor("f16", 200 * 120), Tensor("f16", 200 * 296), Tensor("f16", 120 * 296)
    return Case("matmul_by_tma", 90, (2, 1, 1), (*tensors, 200, 120, 296), {"SPECIALISED": specialised})


def _library(type, bound):
    tensors = Tensor(type, 6 * 32), Tensor(type, 32, "moderate")
    return Case("library", 80, (1, 1, 1), tensors, options={"num_warps": 1}, relative=bound, absolute=bound)


CASES = {
    **{f"matmul {type} sm_{sm}": _matmul(sm, type) for sm in (80, 90) for type in ("f16", "f32", "s8")},
    "matmul f16 sm_75": _matmul(75, "f16"),
    "matmul e5m2 sm_89": _matmul(89, "e5m2"),
    "matmul bf16 in a cluster": _matmul(90, "bf16", num_ctas=2),
    "matmul by TMA": _through_descriptors(False),
    "matmul by TMA, warps specialised": _through_descriptors(True),
    "TMA's padding and adding": Case("padded_add", 90, (1, 1, 1), (Tensor("f32", 2048), Tensor("f32", 1024))),
    "libdevice f32": _library("f32", 2.0**-20),
    "libdevice f64": _library("f64", 2.0**-49),
    "softmax": Case("softmax", 80, (3, 1, 1), (Tensor("f32", 300), Tensor("f32", 300, "moderate"), 100), relative=2e-6),
    "sort, scan, histogram and a call": Case(
        "reorder", 90, (3, 1, 1), (Tensor("s32", 3 * 512), Tensor("s32", 3 * 256))
    ),
    "a lock": Case("locked", 80, (20, 1, 1), (Tensor("f32", 128), Tensor("f32", 2560), Tensor("s32", 1, "zero"))),
}
