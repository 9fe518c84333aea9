"""Stream-K GEMM, compared exactly.

The K loops of the first tiles are laid end to end and cut into equal shares, one for each program, wherever the cuts
fall. The other tiles, a whole number for each program, are not cut. No program waits for another.
"""

import math

import torch
import triton
import triton.language as tl
from kernel_suite import cases, checks
from kernel_suite.gemm import add_products, addresses, launch_options


@triton.jit
def place(tile, n, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    across = tl.cdiv(n, BLOCK_N)
    return tile // across * BLOCK_M + tl.arange(0, BLOCK_M), tile % across * BLOCK_N + tl.arange(0, BLOCK_N)


@triton.jit
def part(parts, share, tile, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    # From one part to the next the share or the tile goes up, so their sum is a slot of its own.
    return addresses(parts, (share + tile) * BLOCK_M + tl.arange(0, BLOCK_M), tl.arange(0, BLOCK_N), BLOCK_N, True)


@triton.jit
def do_job(
    job, a, b, c, parts, m, n, k, a_stride, b_stride, c_stride, shares, cut_tiles, ATOMIC: tl.constexpr,
    A_ROWS: tl.constexpr, B_ROWS: tl.constexpr, C_ROWS: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """The first `shares` jobs are the shares; each later one is a whole tile."""
    steps = tl.cdiv(k, BLOCK_K)
    if job < shares:
        start = job * cut_tiles * steps // shares
        end = (job + 1) * cut_tiles * steps // shares
    else:
        start = (cut_tiles + job - shares) * steps
        end = start + steps
    while start < end:
        tile = start // steps
        first = start - tile * steps
        last = tl.minimum(end - tile * steps, steps)
        rows, columns = place(tile, n, BLOCK_M, BLOCK_N)
        total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        total = add_products(
            total, a, b, rows, columns, first, last, m, n, k, a_stride, b_stride, A_ROWS, B_ROWS, BLOCK_K
        )
        target = addresses(c, rows, columns, c_stride, C_ROWS)
        inside = (rows[:, None] < m) & (columns[None, :] < n)
        if job >= shares:
            tl.store(target, total.to(c.dtype.element_ty), mask=inside)
        elif ATOMIC:
            tl.atomic_add(target, total.to(c.dtype.element_ty), mask=inside, sem="relaxed")
        else:
            tl.store(part(parts, job, tile, BLOCK_M, BLOCK_N), total)
        start += last - first


@triton.jit(do_not_specialize=["shares", "cut_tiles", "jobs"])
def stream_k(
    a, b, c, parts, m, n, k, a_stride, b_stride, c_stride, shares, cut_tiles, jobs,
    ATOMIC: tl.constexpr, PERSISTENT: tl.constexpr, A_ROWS: tl.constexpr, B_ROWS: tl.constexpr, C_ROWS: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    if PERSISTENT:
        job = tl.program_id(0)
        while job < jobs:
            do_job(
                job, a, b, c, parts, m, n, k, a_stride, b_stride, c_stride, shares, cut_tiles,
                ATOMIC, A_ROWS, B_ROWS, C_ROWS, BLOCK_M, BLOCK_N, BLOCK_K,
            )  # fmt: skip
            job += tl.num_programs(0)
    else:
        do_job(
            tl.program_id(0), a, b, c, parts, m, n, k, a_stride, b_stride, c_stride, shares, cut_tiles,
            ATOMIC, A_ROWS, B_ROWS, C_ROWS, BLOCK_M, BLOCK_N, BLOCK_K,
        )  # fmt: skip


@triton.jit(do_not_specialize=["steps", "shares"])
def sum_parts(
    c, parts, m, n, c_stride, steps, shares, C_ROWS: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
):
    tile = tl.program_id(0)
    all_steps = tl.num_programs(0) * steps
    # Step i belongs to share ((i + 1) * shares - 1) // all_steps.
    first = ((tile * steps + 1) * shares - 1) // all_steps
    last = ((tile + 1) * steps * shares - 1) // all_steps
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for share in range(first, last + 1):
        total += tl.load(part(parts, share, tile, BLOCK_M, BLOCK_N))
    rows, columns = place(tile, n, BLOCK_M, BLOCK_N)
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(addresses(c, rows, columns, c_stride, C_ROWS), total.to(c.dtype.element_ty), mask=inside)


def multiply(a, b, c, case):
    (m, n, k), tile = case.shape, case.tile
    tiles, steps = triton.cdiv(m, tile.m) * triton.cdiv(n, tile.n), triton.cdiv(k, tile.k)
    # The last, partial round of tiles and one full round are cut, so that a share is one to two tiles long.
    cut_tiles = min(tiles, tiles % case.programs + case.programs)
    shares = min(case.programs, cut_tiles * steps)
    jobs = shares + tiles - cut_tiles
    atomic, persistent = case.strategy == "atomic", case.launch == "persistent"
    parts = torch.full((shares + cut_tiles, tile.m, tile.n), math.nan, device="cuda")

    options = launch_options(case)
    stream_k[(shares if persistent else jobs,)](
        a, b, c, parts, m, n, k, a.stride(0), b.stride(0), c.stride(0), shares, cut_tiles, jobs,
        atomic, persistent, **options,
    )  # fmt: skip
    if not atomic:
        sum_parts[(cut_tiles,)](c, parts, m, n, c.stride(0), steps, shares, options["C_ROWS"], tile.m, tile.n)


@cases.parametrize("stream_k")
def test_stream_k(case, generator):
    (operands, result), (a_order, b_order, c_order) = case.dtype, case.layout
    # Sums that the result holds exactly are the same in whichever order the atomic adds land.
    rounded_once = case.strategy == "reduction" and result.name == "bf16"
    largest_sum = operands.exact_sum if rounded_once else min(operands.exact_sum, result.exact)
    a, b = checks.exact_factors(generator, case.shape, operands, largest_sum)
    before = torch.full((case.shape.m, case.shape.n), 0.0 if case.strategy == "atomic" else math.nan)
    c = checks.result(before, c_order, result).cuda()

    multiply(checks.operand(a, a_order, operands), checks.operand(b, b_order, operands), c, case)

    checks.assert_equal(c, checks.result(a @ b, c_order, result))
