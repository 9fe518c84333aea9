"""The accumulator's change of layout on its way out. Every element has a value of its own, so a stray one shows."""

import math

import torch
import triton
import triton.language as tl
from kernel_suite import cases, checks, dtypes, gpu
from kernel_suite.gemm import addresses


@triton.jit
def shuffle_out(
    a, b, c, row_scales, column_scales, SCALING: tl.constexpr,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, SLICE_M: tl.constexpr, SLICE_N: tl.constexpr,
):  # fmt: skip
    inner = tl.arange(0, K)
    for index in range(M // SLICE_M * (N // SLICE_N)):
        rows = index // (N // SLICE_N) * SLICE_M + tl.arange(0, SLICE_M)
        columns = index % (N // SLICE_N) * SLICE_N + tl.arange(0, SLICE_N)
        total = tl.dot(tl.load(addresses(a, rows, inner, K, True)), tl.load(addresses(b, inner, columns, K, False)))
        if SCALING == "rowcol":
            total *= tl.load(row_scales + rows)[:, None] * tl.load(column_scales + columns)[None, :]
        elif SCALING == "tensor":
            total *= tl.load(row_scales) * tl.load(column_scales)
        tl.store(addresses(c, rows, columns, N, True), total.to(tl.float16))


def distinct_factors(m, n, k):
    """A and B, exact in fp8, whose product holds up to 128x128 different fp16 values, none of them zero.

    Element (i, j) is +-2^e * (1024 + 128 * (i % 8) + j), where the rest of i gives the sign and e.
    """
    i, j = torch.arange(m), torch.arange(n)
    power = (1 - 2 * (i // 64)) * 2.0 ** (i // 8 % 8 - 4)
    a, b = torch.zeros(m, k), torch.zeros(k, n)
    a[:, 0], b[0] = power * (8 + i % 8), 128
    a[:, k // 2], b[k // 2] = power, j // 16 * 16
    a[:, -1], b[-1] = power, j % 16
    return a, b


def scales(scaling, m, n):
    """Powers of two that keep the values exact and distinct, and differ between any two places 2^x apart."""
    if scaling == "rowcol":
        i, j = torch.arange(m), torch.arange(n)
        return 2.0 ** (-2 * (i // 8 % 8) - (i % 8 + i // 64) % 5), 2.0 ** (j % 7 - 3)
    return (torch.tensor([-0.5]), torch.tensor([0.25])) if scaling == "tensor" else (torch.ones(1), torch.ones(1))


def matrix_instruction(case, dtype, arch):
    """The options with which AMD's CDNA GPUs are asked for a warp tile. Other GPUs have none."""
    tile = case.warp_tile
    if not arch.startswith("gfx9") or tile.m != tile.n:
        return {}
    # Before gfx950 one instruction reads 512 bytes of each operand, and a deeper warp tile is two of them.
    doubled = arch != "gfx950" and tile.m * tile.k * dtype.itemsize > 512
    return {"matrix_instr_nonkdim": tile.m, "kpack": 2 if doubled else 1}


def census(got, want):
    found = got[~got.isnan()].float()
    lost = (~torch.isin(want.float(), found)).sum()
    return (
        f"{got.isnan().sum()} NaN, {(got == 0).sum()} zero, {lost} lost, "
        f"{found.numel() - found.unique().numel()} duplicated, {(got != want).sum()} not in their place"
    )


@cases.parametrize("epilogue")
def test_epilogue(case):
    arch, (m, n, k) = gpu.architecture(), case.block
    dtype = checks.torch_dtype(dtypes.native(case.dtype, arch))
    k = max(k, 32 // dtype.itemsize)  # the least that tl.dot takes on every Triton
    slice_m, slice_n = case.warp_layout.m * case.warp_tile.m, case.warp_layout.n * case.warp_tile.n
    if case.shuffle == "whole":
        slice_m, slice_n = m, n
    a, b = distinct_factors(m, n, k)
    row_scales, column_scales = scales(case.scaling, m, n)
    want = (a @ b * row_scales[:, None] * column_scales).half()
    assert want.float().unique().numel() == m * n, "the test's own values are not distinct"

    c = torch.full((m, n), math.nan, dtype=torch.float16, device="cuda")
    shuffle_out[(1,)](
        a.to(dtype).cuda(), b.T.contiguous().to(dtype).cuda(), c, row_scales.cuda(), column_scales.cuda(),
        case.scaling, m, n, k, slice_m, slice_n,
        num_warps=math.prod(case.warp_layout), num_stages=1, **matrix_instruction(case, dtype, arch),
    )  # fmt: skip

    checks.assert_equal(c, want, explain=lambda text: f"{text}\n{census(c.cpu(), want)}")
