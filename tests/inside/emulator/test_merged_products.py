"""Neighbouring `mma` give the same whether they are merged or not, however they share and reuse registers."""

import random

import numpy as np
import pytest
from emulating import launch

from triton_matrix_probe.emulator import products

MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
REGISTERS = 48  # Operands come from the first half, and sums from the second.


def vector(first, count):
    return "{" + ", ".join(f"%r{first + index}" for index in range(count)) + "}"


def random_body(draw):
    lines, sums = [], range(24, 48, 4)
    for _ in range(6):
        lefts, rights = draw.sample(range(0, 12, 4), draw.randint(1, 2)), draw.sample(range(12, 24, 2), 3)
        results = draw.choice([sums, draw.choices(sums, k=6), range(26, 44, 3)])
        addends = draw.choice([results, results, draw.choices(sums, k=6)])
        pairs = [(left, right) for left in lefts for right in rights]
        for (a, b), d, c in zip(pairs, results, addends, strict=False):
            lines.append(f"{MMA} {vector(d, 4)}, {vector(a, 4)}, {vector(b, 2)}, {vector(c, 4)};")
        one, other = draw.sample(range(24, 48), 2)
        lines.append(draw.choice(["", "", f"mov.b32 %r{one}, %r{other};", f"@%odd neg.f32 %r{one}, %r{one};"]))
    return lines


def run(lines, values):
    each = range(REGISTERS)
    ptx = f""".entry sample(.param .u64 values) {{
        .reg .b32 %thread, %r<{REGISTERS}>; .reg .b64 %own; .reg .pred %odd;
        mov.u32 %thread, %tid.x; ld.param.u64 %own, [values]; mad.wide.u32 %own, %thread, {4 * REGISTERS}, %own;
        and.b32 %r0, %thread, 1; setp.eq.u32 %odd, %r0, 1;
        {" ".join(f"ld.global.b32 %r{index}, [%own+{4 * index}];" for index in each)}
        {" ".join(lines)}
        {" ".join(f"st.global.b32 [%own+{4 * index}], %r{index};" for index in each)}
    }}"""
    launch(ptx, [values.reshape(-1)])
    return values


@pytest.mark.parametrize("seed", range(25))
def test_merging_changes_nothing(seed, monkeypatch):
    lines, numbers = random_body(random.Random(seed)), np.random.default_rng(seed).integers(-3, 4, (64, 72))
    values = np.hstack([numbers[:, :48].astype(np.float16).view(np.float32), numbers[:, 48:].astype(np.float32)])
    merged = run(lines, values.copy())
    monkeypatch.setattr(products, "merged", iter)
    read_every_sum = " ".join(f"mov.b32 %r{index}, %r{index};" for index in range(24, 48))
    apart = run([line + read_every_sum for line in lines], values.copy())
    assert (merged[:, 24:] == apart[:, 24:]).all() and (merged[:, 24:] != values[:, 24:]).any()
