"""C = A @ B and C += A @ B, compared exactly."""

import triton
import triton.language as tl
from kernel_suite import cases, checks
from kernel_suite.gemm import add_products, addresses, launch_options


def matmul(
    a, b, c, m, n, k, a_stride, b_stride, c_stride, SUM_TYPE: tl.constexpr, ACCUMULATE: tl.constexpr,
    A_ROWS: tl.constexpr, B_ROWS: tl.constexpr, C_ROWS: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    tile = addresses(c, rows, columns, c_stride, C_ROWS)
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    total = tl.zeros((BLOCK_M, BLOCK_N), SUM_TYPE)
    if ACCUMULATE:
        total = tl.load(tile, mask=inside, other=0.0).to(SUM_TYPE)
    steps = (k + BLOCK_K - 1) // BLOCK_K
    total = add_products(total, a, b, rows, columns, 0, steps, m, n, k, a_stride, b_stride, A_ROWS, B_ROWS, BLOCK_K)
    tl.store(tile, total.to(c.dtype.element_ty), mask=inside)


matmul_of_hinted_sizes = triton.jit(matmul)
matmul_of_runtime_sizes = triton.jit(matmul, do_not_specialize=["m", "n", "k", "a_stride", "b_stride", "c_stride"])


@triton.jit
def matmul_of_constant_sizes(
    a, b, c, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
    A_STRIDE: tl.constexpr, B_STRIDE: tl.constexpr, C_STRIDE: tl.constexpr,
    SUM_TYPE: tl.constexpr, ACCUMULATE: tl.constexpr, A_ROWS: tl.constexpr, B_ROWS: tl.constexpr, C_ROWS: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    matmul_of_hinted_sizes(
        a, b, c, M, N, K, A_STRIDE, B_STRIDE, C_STRIDE, SUM_TYPE, ACCUMULATE,
        A_ROWS, B_ROWS, C_ROWS, BLOCK_M, BLOCK_N, BLOCK_K,
    )  # fmt: skip


KERNELS = {"constant": matmul_of_constant_sizes, "hinted": matmul_of_hinted_sizes, "runtime": matmul_of_runtime_sizes}
SUM_TYPES = {"int8_int32": tl.int32, "fp16_fp16": tl.float16}  # all others add in fp32


@cases.parametrize("matmul")
def test_matmul(case, generator):
    (operands, result), (m, n, k), (a_order, b_order, c_order) = case.dtype, case.shape, case.layout
    sum_type = SUM_TYPES.get(str(case.dtype), tl.float32)
    # fp16 overflows soon after it stops being exact. A bf16 result is an exact sum, rounded once.
    largest_sum = min(operands.exact_sum, result.exact) if result.name == "fp16" else operands.exact_sum
    largest_c = 100
    a, b = checks.exact_factors(generator, case.shape, operands, largest_sum - largest_c)
    c = checks.integers(generator, largest_c, m, n)

    matrices = (
        checks.operand(a, a_order, operands),
        checks.operand(b, b_order, operands),
        checks.result(c, c_order, result).cuda(),
    )
    strides = [matrix.stride(0) for matrix in matrices]
    grid = triton.cdiv(m, case.tile.m), triton.cdiv(n, case.tile.n)
    accumulate = case.c == "accumulate"
    KERNELS[case.sizes][grid](*matrices, m, n, k, *strides, sum_type, accumulate, **launch_options(case))

    checks.assert_equal(matrices[2], checks.result(a @ b + c if accumulate else a @ b, c_order, result))
