"""One small kernel for each known compile-time failure. A docstring gives the message, and where it is seen.

Each is a correct kernel that passes elsewhere. No hardware rule keeps one from the compiler: failing is its job.
"""

import pytest
import torch
import triton
import triton.language as tl
from kernel_suite import checks, gpu

pytestmark = [pytest.mark.canaries, pytest.mark.small]


@triton.jit
def block(tensor, index, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tensor + (index * ROWS + tl.arange(0, ROWS)[:, None]) * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@pytest.fixture
def matrices(generator):
    """Stacks of matrices of -1, 0 and 1, whose products every type here holds exactly."""
    return lambda *shape: checks.integers(generator, 1, *shape)


def check(kernel, inputs, want, *arguments, dtype=torch.float16, result=torch.float32, **options):
    got = torch.full(want.shape, checks.UNTOUCHED, dtype=result, device="cuda")
    kernel[(1,)](*(tensor.to(dtype).cuda() for tensor in inputs), got, *arguments, **options)
    checks.assert_equal(got, want.to(result))


@triton.jit
def product(a, b, c, SIZE: tl.constexpr, PRECISION: tl.constexpr):
    left, right = tl.load(block(a, 0, SIZE, SIZE)), tl.load(block(b, 0, SIZE, SIZE))
    tl.store(block(c, 0, SIZE, SIZE), tl.dot(left, right, input_precision=PRECISION))


def check_product(matrices, size, precision=None, **options):
    a, b = matrices(2, size, size)
    check(product, (a, b), a @ b, size, precision, **options)


def test_dot_on_a_new_architecture(matrices):
    """`computeCapability not supported`: Triton 3.3.0 on sm_120."""
    check_product(matrices, 64)


def test_fp16_dot(matrices):
    """`Unsupported conversion from f16 to f16`: Triton 3.3 below sm_80."""
    check_product(matrices, 32)


def test_fp32_dot(matrices):
    """`IndexError: map::at`: up to Triton 3.2 on Turing."""
    check_product(matrices, 16, dtype=torch.float32)


def test_int8_dot(matrices):
    """`'arith.extf' op operand #0 must be floating-point-like`: from Triton 3.3 on Turing."""
    check_product(matrices, 32, dtype=torch.int8, result=torch.int32)


def test_explicit_tf32(matrices):
    """`input_precision must be one of`: AMD, but for gfx942 from Triton 3.3."""
    check_product(matrices, 16, "tf32", dtype=torch.float32)


@triton.jit
def product_of_three(a, b, c, d, SIZE: tl.constexpr):
    left, middle = tl.load(block(a, 0, SIZE, SIZE)), tl.load(block(b, 0, SIZE, SIZE))
    right = tl.load(block(c, 0, SIZE, SIZE))
    first = tl.dot(left, middle).to(tl.float16)
    tl.store(block(d, 0, SIZE, SIZE), tl.dot(left, right) + tl.dot(first, right))


def test_chained_dot_added_to_another(matrices):
    """`mma -> mma layout conversion is only supported on Ampere`: up to Triton 3.1 on Hopper, with 8 warps."""
    a, b, c = matrices(3, 64, 64)
    check(product_of_three, (a, b, c), a @ c + a @ b @ c, 64, num_warps=8)


@triton.jit
def product_from_the_right(a, b, c, d, SIZE: tl.constexpr):
    right = tl.dot(tl.load(block(b, 0, SIZE, SIZE)), tl.load(block(c, 0, SIZE, SIZE))).to(tl.float16)
    tl.store(block(d, 0, SIZE, SIZE), tl.dot(tl.load(block(a, 0, SIZE, SIZE)), right))


def test_dot_as_a_right_operand(matrices):
    """`Each chunk is filled in with a single warp`: Triton 3.3 on Hopper, with 8 warps."""
    a, b, c = matrices(3, 64, 64)
    check(product_from_the_right, (a, b, c), a @ b @ c, 64, num_warps=8)


@triton.jit
def feed_back(reads, writes, last, steps, SIZE: tl.constexpr):
    state = tl.zeros((SIZE, SIZE), tl.float32)
    for step in range(steps):
        read = tl.dot(tl.load(block(reads, step, SIZE, SIZE)), state.to(tl.float16)) + 1
        state += tl.dot(tl.load(block(writes, step, SIZE, SIZE)), read.to(tl.float16))
    tl.store(block(last, 0, SIZE, SIZE), state)


def test_state_through_two_dots(matrices):
    """`getTotalOutDimSize() == std::accumulate(`: Triton 3.2 on Hopper, with 8 warps."""
    reads, writes = matrices(2, 2, 64, 64)
    state = torch.zeros(64, 64, dtype=torch.float64)
    for read, write in zip(reads, writes):
        state += write @ (read @ state + 1)
    check(feed_back, (reads, writes), state, 2, 64, num_warps=8)


@triton.jit
def chained_in_a_loop(q, k, v, bias, scale, o, steps, SIZE: tl.constexpr):
    queries = tl.load(block(q, 0, SIZE, SIZE))
    total = tl.zeros((SIZE, SIZE), tl.float32)
    for step in range(steps):
        scores = tl.dot(queries, tl.load(block(k, step, SIZE, SIZE))) + tl.load(block(bias, step, SIZE, SIZE))
        weights = scores * tl.load(block(scale, step, SIZE, SIZE))
        total = tl.dot(weights.to(tl.float16), tl.load(block(v, step, SIZE, SIZE)), total)
    tl.store(block(o, 0, SIZE, SIZE), total)


def test_four_loads_in_four_stages(matrices):
    """`operation destroyed but still has uses`: Triton 3.5 and 3.6 on AMD."""
    q, (k, v, bias, scale) = matrices(32, 32), matrices(4, 5, 32, 32)
    check(chained_in_a_loop, (q, k, v, bias, scale), ((q @ k + bias) * scale @ v).sum(0), 5, 32, num_stages=4)


@triton.jit
def dot_onto_its_operand(a, b, c, SIZE: tl.constexpr):
    right = tl.load(block(b, 0, SIZE, SIZE))
    for step in range(2):
        left = tl.load(block(a, step, SIZE, SIZE))
        tl.store(block(c, step, SIZE, SIZE), tl.dot(left, right, left.to(tl.float32)))


def test_dot_onto_its_operand(matrices):
    """`operand #2 does not dominate this use`: Triton 3.5 on Blackwell."""
    a, b = matrices(2, 64, 64), matrices(64, 64)
    check(dot_onto_its_operand, (a, b), a @ b + a, 64)


@triton.jit
def sum_of_products(a, b, c, steps, SIZE: tl.constexpr, DEPTH: tl.constexpr):
    total = tl.zeros((SIZE, SIZE), tl.float32)
    for step in range(steps):
        total = tl.dot(tl.load(block(a, step, SIZE, DEPTH)), tl.load(block(b, step, DEPTH, SIZE)), total)
    tl.store(block(c, 0, SIZE, SIZE), total)


def test_deep_pipeline(matrices):
    """`out of resource: shared memory`: GPUs with under 112 KB, where Triton buffers the stages."""
    a, b = matrices(9, 64, 64), matrices(9, 64, 64)
    check(sum_of_products, (a, b), (a @ b).sum(0), 9, 64, 64, num_stages=8)


@triton.jit
def gather_columns(table, picks, found):
    indices = tl.load(block(picks, 0, 2, 256))
    tl.store(block(found, 0, 2, 256), tl.gather(tl.load(block(table, 0, 2, 4)), indices, 1))


def test_gather_from_a_small_table(generator):
    """`GatherLoweringHelper(op).isWarpLocal()`: Triton 3.3 to 3.8, with several warps."""
    if not hasattr(tl, "gather"):
        gpu.unsupported("this Triton has no tl.gather")
    table, picks = torch.arange(8).view(2, 4), torch.randint(4, (2, 256), generator=generator)
    check(gather_columns, (table, picks), table.gather(1, picks), dtype=torch.int32, result=torch.int32)


@triton.jit
def interleave(even, odd, both, SIZE: tl.constexpr):
    rows = tl.arange(0, SIZE)
    starts = tl.where(rows % 2 == 0, even + rows * 0, odd)
    tl.store(block(both, 0, SIZE, SIZE), tl.load(starts[:, None] + (rows[:, None] * SIZE + rows[None, :])))


def test_choice_between_pointers(matrices):
    """`cast<Ty>() argument of incompatible type!`: Triton 3.7 on AMD. In 3.6 the same pass fails another assertion."""
    even, odd = matrices(2, 16, 16)
    check(interleave, (even, odd), torch.where(torch.arange(16)[:, None] % 2 == 0, even, odd), 16)


@triton.jit
def convert(x, y, THROUGH: tl.constexpr):
    tl.store(block(y, 0, 16, 16), tl.load(block(x, 0, 16, 16)).to(THROUGH).to(tl.float32))


def check_conversion(matrices, through, **options):
    x = matrices(16, 16)
    check(convert, (x,), x, through, dtype=torch.float32, **options)


def test_cast_to_e4m3(matrices):
    """`fp8e4nv data type is not supported`, or `type fp8e4nv not supported`: below sm_89, and on AMD to Triton 3.2."""
    check_conversion(matrices, tl.float8e4nv)


def test_cast_to_bf16(matrices):
    """`Feature '.bf16' requires .target sm_80 or higher`: up to Triton 3.2 below sm_80."""
    check_conversion(matrices, tl.bfloat16)


def test_any_kernel_assembles(matrices):
    """`Value 'sm_121a' is not defined for option 'gpu-name'`: Triton 3.5 on sm_121."""
    check_conversion(matrices, tl.float32)


def test_32_warps(matrices):
    """`invalid argument`, or `out of resource: threads`: GPUs whose warps have 64 threads."""
    check_conversion(matrices, tl.float32, num_warps=32)


def check_syntax(kernel, matrices, *arguments):
    if gpu.interpreted():
        gpu.unsupported("this asks only what the compiler accepts, which the compiled tier answers")
    x = matrices(16)
    check(kernel, (x,), x, *arguments, dtype=torch.float32)


@triton.jit
def copy_by_block_pointers(x, y):
    source = tl.make_block_ptr(x, shape=(16,), strides=(1,), offsets=(0,), block_shape=(16,), order=(0,))
    target = tl.make_block_ptr(y, shape=(16,), strides=(1,), offsets=(0,), block_shape=(16,), order=(0,))
    tl.store(target, tl.load(source))


def test_block_pointers(matrices):
    """`Block pointers have been removed`: from Triton 3.9."""
    check_syntax(copy_by_block_pointers, matrices)


ANNOTATED_SIZE: tl.constexpr = 16


@triton.jit
def copy_annotated_size(x, y):
    tl.store(y + tl.arange(0, ANNOTATED_SIZE), tl.load(x + tl.arange(0, ANNOTATED_SIZE)))


def test_annotated_global(matrices):
    """`Cannot access global variable`: from Triton 3.3."""
    check_syntax(copy_annotated_size, matrices)


def twice(size):
    return size * 2


@triton.jit
def copy_with_a_dead_branch(x, y, DOUBLED: tl.constexpr):
    offsets = tl.arange(0, 16)
    if DOUBLED:
        offsets = tl.arange(0, twice(16))
    tl.store(y + offsets, tl.load(x + offsets))


def test_python_function_in_a_dead_branch(matrices):
    """`Unsupported function referenced`: from Triton 3.5. Up to 3.1 it is refused in other words."""
    check_syntax(copy_with_a_dead_branch, matrices, False)
