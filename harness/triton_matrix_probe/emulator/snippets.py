"""Applies a piece of inline assembly to each element of some arrays, with a thread for each."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

import numpy as np

from triton_matrix_probe.emulator.decoding import decode
from triton_matrix_probe.emulator.global_memory import Region, Regions
from triton_matrix_probe.emulator.lanes import UNITS, Array
from triton_matrix_probe.emulator.launches import Launch
from triton_matrix_probe.emulator.running import run

THREADS = 128
_SPACING = 1 << 40

_decode = functools.lru_cache(64)(decode)


def is_elementwise(assembly: str) -> bool:
    """Whether its results are the same whichever thread has an element, and it touches no memory."""
    return not re.search(r"\[|\.sync|\b(bar|activemask|exit)|%n?(tid|ctaid|lane|warp|cluster)", assembly)


def kernel_around(assembly: str, output_sizes: Sequence[int], input_sizes: Sequence[int]) -> str:
    """PTX with a pointer for each operand. They are `$0`, `$1` and so on, outputs first, as in LLVM."""
    sizes = [*output_sizes, *input_sizes]
    lines = [
        ".version 8.4\n.target sm_90a\n.address_size 64",
        f".visible .entry snippet({', '.join(f'.param .u64 pointer{index}' for index in range(len(sizes)))})",
        f"{{\n.reg .b32 %element, %thread;\n.reg .b64 %address<{len(sizes)}>;",
        "mov.u32 %element, %ctaid.x;\nmov.u32 %thread, %tid.x;",
        f"mad.lo.u32 %element, %element, {THREADS}, %thread;",
    ]
    for index, size in enumerate(sizes):
        lines += [
            f".reg .b{8 * size} %operand{index};",
            f"ld.param.u64 %address{index}, [pointer{index}];",
            f"mad.wide.u32 %address{index}, %element, {size}, %address{index};",
            f"ld.global.b{8 * size} %operand{index}, [%address{index}];",
        ]
    body = re.sub(r"\$(?:(\d+)|\{(\d+)\})", lambda found: f"%operand{found[1] or found[2]}", assembly)
    lines += ["{", body.replace("$$", "$").replace("${:uid}", "0"), "}"]
    lines += [f"st.global.b{8 * size} [%address{index}], %operand{index};" for index, size in enumerate(output_sizes)]
    return "\n".join([*lines, "ret;\n}\n"])


def apply(assembly: str, output_sizes: Sequence[int], inputs: Sequence[Array], count: int) -> list[Array]:
    """Each input has `count` elements, and so has each output, as unsigned integers."""
    kernel = _decode(kernel_around(assembly, output_sizes, [each.itemsize for each in inputs]))
    programs = -(-count // THREADS)
    outputs = [np.zeros(programs * THREADS, UNITS[size]) for size in output_sizes]
    operands = outputs + [np.resize(each, programs * THREADS) for each in inputs]
    regions = [Region((1 + n) * _SPACING, each.view(np.uint8), f"operand {n}") for n, each in enumerate(operands)]
    parameters = np.array([region.address for region in regions], np.uint64).tobytes()
    run(kernel, Launch((programs, 1, 1), (THREADS, 1, 1), parameters), Regions(regions))
    return [output[:count] for output in outputs]
