"""The tile loop that the matmul and Stream-K kernels share."""

import triton
import triton.language as tl


@triton.jit
def addresses(base, rows, columns, stride, ROW_MAJOR: tl.constexpr):
    if ROW_MAJOR:
        rows *= stride
    else:
        columns *= stride
    return base + (rows[:, None] + columns[None, :])


@triton.jit
def add_products(
    total, a, b, rows, columns, first, last, m, n, k, a_stride, b_stride,
    A_ROWS: tl.constexpr, B_ROWS: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Add steps `first` to `last` (exclusive) of the K loop to one tile's `total`."""
    for step in range(first, last):
        inner = step * BLOCK_K + tl.arange(0, BLOCK_K)
        in_a = (rows[:, None] < m) & (inner[None, :] < k)
        in_b = (inner[:, None] < k) & (columns[None, :] < n)
        left = tl.load(addresses(a, rows, inner, a_stride, A_ROWS), mask=in_a, other=0.0)
        right = tl.load(addresses(b, inner, columns, b_stride, B_ROWS), mask=in_b, other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=total.dtype)
    return total


def launch_options(case):
    """The constexprs and options that a case's layout, tile, warps and stages stand for."""
    options = {f"{matrix}_ROWS": order == "r" for matrix, order in zip("ABC", case.layout)}
    options.update(BLOCK_M=case.tile.m, BLOCK_N=case.tile.n, BLOCK_K=case.tile.k, num_warps=case.warps)
    if case.stages is not None:
        options["num_stages"] = case.stages
    return options
