import contextlib
import functools

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

SIZE = 128


@triton.jit
def double(source, target, SIZE: tl.constexpr):
    at = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    tl.store(target + at, 2 * tl.load(source + at))


def doubled(source, programs=1):
    target = torch.zeros_like(source)
    double[(programs,)](source, target, SIZE)
    return target


@pytest.fixture
def numbers():
    return torch.arange(SIZE, dtype=torch.int32, device="cuda")


def test_right(numbers):
    assert torch.equal(doubled(numbers), 2 * numbers)


def test_wrong_in_the_source(numbers):
    assert torch.equal(doubled(numbers), 3 * numbers)


def test_past_the_end(numbers):
    doubled(numbers, programs=2)


@triton.jit
def quotients(target, first):
    at = tl.arange(0, 512)
    tl.store(target + at, (first + at) // 8)


def test_miscompiled():
    shifted()  # which differs too, through no fault of Triton's
    target = torch.zeros(512, dtype=torch.int32, device="cuda")
    quotients[(1,)](target, -256)
    assert torch.equal(target.cpu(), torch.arange(-256, 256).div(8, rounding_mode="trunc").int())


@triton.jit
def from_offset(source, target, offset):
    at = tl.arange(0, 512)
    tl.store(target + at, tl.load(source + tl.multiple_of(offset + at, 4)))


def test_false_hint():
    source, target = torch.randn(2, 1024, device="cuda")
    from_offset[(1,)](source, target, 3)
    assert torch.equal(target[:512], source[3:515])


@triton.jit
def add_up(values):
    at = tl.arange(0, 128)
    tl.store(values + at, tl.cumsum(tl.load(values + at) * 0.1, 0))


def test_needs_the_last_bit(kernel=add_up):
    values = torch.randn(128, generator=torch.Generator().manual_seed(0)).cuda()
    expected = (values * 0.1).double().cumsum(0).float()
    kernel[(1,)](values)
    assert torch.equal(values, expected)


@triton.jit
def multiply_add(a, b, c):
    at = tl.arange(0, 128)
    tl.store(c + at, tl.load(a + at) * tl.load(b + at) + tl.load(c + at))


@pytest.mark.parametrize("cancels", [False, True])
def test_forbids_fusing(cancels):
    a, b = torch.randn(2, 128, generator=torch.Generator().manual_seed(0)).cuda()
    c = -(a * b) if cancels else torch.ones_like(a)
    expected = a * b + c
    multiply_add[(1,)](a, b, c)
    assert torch.equal(c, expected)


@triton.jit
def pass_on(values, SIZE: tl.constexpr):
    at = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    tl.store(values + at + SIZE, tl.load(values + at))


def shifted(programs=400):
    """Each program overwrites what the next one reads."""
    values = torch.arange((programs + 1) * SIZE, dtype=torch.int32, device="cuda")
    pass_on[(programs,)](values, SIZE)
    return values[SIZE:]


def test_needs_an_order_of_programs():
    values = shifted()
    assert torch.equal(values.cpu(), torch.arange(len(values)).int())


@triton.jit
def product(a, b, c):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))


def multiply(a, b):
    c = torch.zeros(64, 64, device="cuda")
    product[(1,)](a, b, c)
    return c


def test_exact_product():
    a, b = torch.randint(-3, 4, (2, 64, 64), device="cuda").half()
    assert torch.equal(multiply(a, b), a.float() @ b.float())


def test_too_tight_for_tf32():
    a, b = torch.randn(2, 64, 64, device="cuda")
    torch.testing.assert_close(multiply(a, b), a @ b, rtol=1e-4, atol=1e-4)


@triton.jit
def products_and_sum(a, b, c, steps, SUM_LEFT: tl.constexpr):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    products, total = tl.zeros((64, 64), tl.float32), 0.0
    for step in range(steps):
        left, right = tl.load(a + step * 4096 + at), tl.load(b + step * 4096 + at)
        total += tl.sum((left if SUM_LEFT else right).to(tl.float32))
        products += tl.dot(left, right)
    tl.store(c + at, products + total)


@pytest.mark.parametrize("summed", ["left", "right"])
def test_load_that_gets_too_few_buffers(summed):
    a, b = torch.randint(-3, 4, (2, 3, 64, 64), device="cuda").half()
    c = torch.zeros(64, 64, device="cuda")
    products_and_sum[(1,)](a, b, c, 3, summed == "left", num_stages=2)
    assert torch.equal(c, (a.float() @ b.float()).sum(0) + (a if summed == "left" else b).float().sum())


@triton.jit
def with_assembly(values, ASSEMBLY: tl.constexpr):
    at = tl.arange(0, 128)
    tl.store(values + at, tl.inline_asm_elementwise(ASSEMBLY, "=r,r", [tl.load(values + at)], tl.int32, False, 1))


def test_race(numbers):
    exchange = """{ .reg .b32 a; shl.b32 a, $1, 2; add.u32 a, a, 1024;
        st.shared.b32 [a], $1; xor.b32 a, a, 128; ld.shared.b32 $0, [a]; .shared .b8 room[512]; }"""
    with_assembly[(1,)](numbers, exchange)


def test_skips_after_a_race(numbers):
    try:
        test_race(numbers)
    except Exception:
        pytest.skip("the kernel does not run here")


@pytest.mark.parametrize("factor", [1, 2])
def test_warps_disagree(numbers, factor):
    with_assembly[(1,)](numbers, "{ .shared .b32 word; st.shared.b32 [word], $1; mov.b32 $0, $1; }")
    assert torch.equal(numbers.cpu(), factor * torch.arange(SIZE).int())


def test_instruction_that_is_lacking_though_the_suite_carries_on(numbers):
    with contextlib.suppress(Exception):
        with_assembly[(1,)](numbers, "prmt.b32.f4e $0, $1, $1, 1;")


@triton.jit
def busy(flag, rounds):
    for _ in range(rounds):  # without which a fast machine gets through the whole grid in time
        tl.atomic_add(flag, 1)


def test_too_large(numbers):
    busy[(2**30,)](numbers, 100)


@triton.autotune([triton.Config({"STEP": 1}), triton.Config({"STEP": 2})], key=[])
@triton.jit
def count_up(target, STEP: tl.constexpr):
    tl.store(target + tl.arange(0, 128), STEP * tl.arange(0, 128))


def test_second_config_is_wrong(numbers):
    target = torch.zeros_like(numbers)
    count_up[(1,)](target)
    assert torch.equal(target, numbers)


tuned_add_up = triton.autotune([triton.Config({}, num_warps=2), triton.Config({}, num_warps=4)], key=[])(add_up)


def test_each_config_needs_the_last_bit():
    test_needs_the_last_bit(tuned_add_up)


@triton.autotune([triton.Config({}, num_warps=1), triton.Config({}, num_warps=2)], key=[])
@triton.jit
def tuned_flag(flag):
    tl.store(flag, 1)


def test_benchmark_reaches_a_registered_operator(numbers):
    filled, library = [], torch.library.Library("aten", "IMPL")
    library.impl("fill_.Scalar", lambda tensor, value: filled.append(value) or tensor, "CUDA")
    try:
        tuned_flag[(1,)](numbers)
    finally:
        library._destroy()
    assert filled


@triton.jit
def through_descriptor_and_table(descriptor, table):
    target = tl.load(table).to(tl.pointer_type(tl.float32))
    tl.store(target + tl.arange(0, 8)[:, None] * 32 + tl.arange(0, 32)[None, :], descriptor.load([4, 0]))


def test_descriptor_of_the_host_and_a_table_of_pointers():
    from triton.tools.tensor_descriptor import TensorDescriptor

    source, target = torch.randn(10, 32, device="cuda"), torch.ones(8, 32, device="cuda")
    table = torch.tensor([target.data_ptr()], device="cuda")
    through_descriptor_and_table[(1,)](TensorDescriptor.from_tensor(source, [8, 32]), table)
    assert torch.equal(target[:6], source[4:]) and not target[6:].any()


@triton.jit
def copy_by(source, distance):
    tl.store(source + distance + tl.arange(0, 128), tl.load(source + tl.arange(0, 128)))


def test_distance_to_another_tensor(numbers):
    target = torch.zeros_like(numbers)
    copy_by[(1,)](numbers, (target.data_ptr() - numbers.data_ptr()) // 4)
    assert torch.equal(target, numbers)


@triton.jit
def long_product(a, b, c):
    rows, columns = (tl.program_id(0) * 64 + tl.arange(0, 64))[:, None], tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, 512, 64):
        right = tl.load(b + (k + tl.arange(0, 64))[:, None] * 64 + columns)
        total = tl.dot(tl.load(a + rows * 512 + k + columns), right, total)
    tl.store(c + rows * 64 + columns, total.to(tl.float16))


@pytest.mark.parametrize("check", ["allclose", "difference", "numpy", "then_wrong"])
def test_matches_torch_on_a_gpu(check):
    """The tolerance is that of Triton's tutorial, and is less than one step of the larger results."""
    a, b = torch.randn(2048, 512, device="cuda").half(), torch.randn(512, 64, device="cuda").half()
    c = a.new_empty(2048, 64)
    long_product[(32,)](a, b, c)
    if check == "difference":
        assert (c.float() - (a @ b).float()).abs().max() < 1e-2
    assert torch.allclose(c, a @ b, atol=1e-2, rtol=0)
    if check == "numpy":
        triton.testing.assert_close(c, a @ b, atol=1e-2, rtol=0)
    if check == "then_wrong":
        assert torch.allclose(c, 1.01 * (a @ b), atol=1e-2, rtol=0)


@triton.jit
def bucket(values, buckets):
    at = tl.arange(0, 1024)
    tl.store(buckets + at, (tl.load(values + at) / 41.0).to(tl.int32))


@pytest.mark.parametrize("width", [41.0, 42.0])
def test_truncates_a_quotient(width):
    """`ptxas` multiplies by the reciprocal of a constant, as torch does. So 41 / 41 is below 1 for both."""
    values, buckets = torch.arange(1024.0, device="cuda"), torch.zeros(1024, device="cuda", dtype=torch.int32)
    bucket[(1,)](values, buckets)
    assert torch.equal(buckets, (values / width).int())


def test_count_is_off_by_one():
    ones, counts = torch.ones(SIZE, device="cuda"), torch.full((SIZE,), 126.0, device="cuda")
    multiply_add[(1,)](ones, ones, counts)
    assert torch.equal(counts, 128 * ones)


@triton.jit
def fill_through(table):
    tl.store(tl.load(table).to(tl.pointer_type(tl.int32)) + tl.arange(0, 128), 1)


def test_address_of_a_storage_with_no_tensor():
    storage = torch.zeros(SIZE, device="cuda").untyped_storage()
    fill_through[(1,)](torch.tensor([storage.data_ptr()], device="cuda"))


def test_past_the_end_through_a_table(numbers):
    fill_through[(1,)](torch.tensor([numbers[1:].data_ptr()], device="cuda"))


def test_falls_back_after_a_fault(numbers):
    with contextlib.suppress(Exception):
        doubled(numbers, programs=2)


@triton.jit(debug=True)
def check_first(values):
    tl.device_assert(tl.load(values) > 0, "it must be positive")


def test_expects_an_assertion(numbers):
    with pytest.raises(RuntimeError, match="device-side assert"):
        check_first[(1,)](numbers)
        torch.cuda.synchronize()


@triton.jit
def count_in_bins(values, scale, lowest, counts):
    tl.atomic_add(counts + tl.floor(tl.load(values + tl.arange(0, 128)) * scale - lowest).to(tl.int32), 1)


def test_address_depends_on_rounding(numbers):
    """Only the product of a fused multiply-add is below 7."""
    count_in_bins[(1,)](torch.full((SIZE,), 0.7, device="cuda"), 10.0, 7.0, numbers)


@triton.jit
def add_to(source, target):
    at = tl.arange(0, 128)
    tl.store(target + at, tl.load(target + at) + tl.load(source + at))


@pytest.mark.parametrize("dtype", ["int32", "bfloat16"])
def test_accumulates_into_empty(numbers, dtype):
    source = numbers.to(getattr(torch, dtype))
    target = torch.empty_like(source)
    add_to[(1,)](source, target)
    assert torch.equal(target, source)


@pytest.mark.parametrize("factor", [2, 3])
def test_compares_padding(numbers, factor):
    target, expected = numbers.new_empty(2 * SIZE), numbers.new_empty(2 * SIZE)
    double[(1,)](numbers, target, SIZE)
    expected[:SIZE] = factor * numbers
    assert torch.equal(target, expected)


def test_writes_only_half(numbers):
    target = numbers.new_empty(2 * SIZE)
    double[(1,)](numbers.abs() + 1, target, SIZE)
    assert (target > 0).all()


@functools.cache
def workspace():
    return torch.empty(SIZE, dtype=torch.int32, device="cuda")


def test_keeps_its_garbage(numbers):
    target = workspace().clone()
    add_to[(1,)](numbers, target)
    assert torch.equal(target, numbers)


kept = {}


def test_keeps_a_comparison():
    ones, sums = torch.ones(SIZE, device="cuda"), torch.full((SIZE,), 0.1, device="cuda")
    multiply_add[(1,)](ones, ones, sums)
    assert torch.equal(sums, sums.nextafter(ones))
    kept["equal"] = np.array_equal  # as does a module that is first imported here


def test_uses_the_kept_comparison():
    values = np.full(4, 0.1, np.float32)
    assert kept.get("equal", np.array_equal)(values, np.nextafter(values, np.float32(1)))


@triton.jit
def eighths(target, first):
    at = tl.arange(0, 512)
    tl.store(target + at, (first + at) // 8)


@functools.cache
def cached_quotients(first):
    target = torch.zeros(512, dtype=torch.int32, device="cuda")
    eighths[(1,)](target, first)
    return target.cpu()


@pytest.mark.parametrize("firsts", [(-256, -128), (-128,)], ids=["both", "second"])
def test_caches_a_miscompiled_result(firsts):
    for first in firsts:
        assert torch.equal(cached_quotients(first), (first + torch.arange(512)).div(8, rounding_mode="trunc").int())
