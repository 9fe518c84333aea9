"""Arithmetic, casts, dots and libdevice, against torch."""

import math

import pytest
import torch
import triton
import triton.language as tl
from launching import assert_same, launch, needs, random
from triton.language.extra import libdevice
from triton.language.extra.cuda.libdevice import tanh as renamed_tanh

from triton_matrix_probe.interpreter import CannotInterpret

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
HALVES = [torch.bfloat16, torch.float16]


@triton.jit
def cast(source, target, N: tl.constexpr, ROUNDING: tl.constexpr = None):
    offsets = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(target + offsets, tl.load(source + offsets).to(target.dtype.element_ty, fp_downcast_rounding=ROUNDING))


def converted(values, dtype, rounding=None):
    result = torch.empty_like(values, dtype=dtype)
    block = math.gcd(len(values), 256)
    launch(cast, len(values) // block, values, result, block, rounding)
    return result


def every_code(dtype):
    bits = torch.finfo(dtype).bits
    return torch.arange(2**bits).to(torch.uint8 if bits == 8 else torch.int16).view(dtype)


def hard_cases(dtype):
    """Each finite value of the type, each tie between two, and the nearest float32 on both sides of those."""
    values = every_code(dtype).double()
    values = values[values.isfinite()].unique()
    exact = torch.cat([values, (values[1:] + values[:-1]) / 2]).float()
    cases = torch.cat([exact, exact.nextafter(torch.tensor(math.inf)), exact.nextafter(torch.tensor(-math.inf))])
    return torch.cat([cases, torch.zeros(-len(cases) % 256)])


@pytest.mark.parametrize("dtype", HALVES + FP8, ids=str)
def test_every_code_widens_exactly(dtype):
    assert_same(converted(every_code(dtype), torch.float32), every_code(dtype).float())


@pytest.mark.parametrize("dtype", HALVES + FP8, ids=str)
def test_narrowing_rounds_to_nearest_even(dtype):
    values = hard_cases(dtype)
    assert torch.equal(converted(values, dtype).view(torch.uint8), values.to(dtype).view(torch.uint8))


@pytest.mark.parametrize("dtype", HALVES + FP8, ids=str)
def test_only_fp8_saturates(dtype):
    top = torch.finfo(dtype).max if dtype in FP8 else math.inf
    result = converted(torch.tensor([3.4e38, -3.4e38, math.inf, math.nan]), dtype)
    assert_same(result.float(), torch.tensor([top, -top, top, math.nan]))


@pytest.mark.parametrize("dtype", [*HALVES, torch.float8_e5m2], ids=str)
def test_rounding_toward_zero(dtype):
    values = hard_cases(dtype)
    sizes = every_code(dtype).float().abs()
    sizes = sizes[sizes.isfinite()].unique()
    expected = sizes[torch.searchsorted(sizes, values.abs(), right=True) - 1].copysign(values)
    assert_same(converted(values, dtype, "rtz").float(), expected)


def test_floats_truncate_and_saturate_to_integers():
    result = converted(torch.tensor([-1.9, 3e9, -math.inf, math.nan]), torch.int32)
    assert result.tolist() == [-1, 2**31 - 1, -(2**31), 0]
    assert converted(torch.tensor([math.nan] * 4), torch.int64).tolist() == [-(2**63)] * 4


@pytest.mark.parametrize("source", [torch.bool, torch.uint8, torch.int8, torch.int64], ids=str)
@pytest.mark.parametrize("target", [torch.bool, torch.int16, torch.bfloat16], ids=str)
def test_integer_casts(source, target):
    values = (torch.arange(-128, 128) * 259).to(source)
    assert_same(converted(values, target), values.to(target))


@triton.jit
def arithmetic(x_pointer, y_pointer, out, N: tl.constexpr):
    offsets = tl.arange(0, N)
    x, y = tl.load(x_pointer + offsets), tl.load(y_pointer + offsets)
    tl.store(out + offsets, x + y)
    tl.store(out + N + offsets, x * y - x)
    tl.store(out + 2 * N + offsets, x / y)
    tl.store(out + 3 * N + offsets, tl.where(x < y, -x, tl.abs(y)))
    tl.store(out + 4 * N + offsets, tl.maximum(x, y))
    tl.store(out + 5 * N + offsets, x + tl.full([N], 0.3, x.dtype))


@pytest.mark.parametrize("dtype", [*HALVES, torch.float32, torch.float64], ids=str)
def test_float_arithmetic_rounds_each_step(dtype):
    x, y = random(2, 256, dtype=dtype)
    x[0] = math.nan
    out = torch.empty(6, 256, dtype=dtype)
    launch(arithmetic, 1, x, y, out, 256)
    constant = torch.tensor(0.3, dtype=dtype)
    assert_same(out, torch.stack([x + y, x * y - x, x / y, torch.where(x < y, -x, y.abs()), x.fmax(y), x + constant]))


@triton.jit
def integers(x_pointer, y_pointer, out, N: tl.constexpr):
    offsets = tl.arange(0, N)
    x, y = tl.load(x_pointer + offsets), tl.load(y_pointer + offsets)
    tl.store(out + offsets, x // y)
    tl.store(out + N + offsets, x % y)
    tl.store(out + 2 * N + offsets, x * y)
    tl.store(out + 3 * N + offsets, x >> (y & 3).to(x.dtype))
    tl.store(out + 4 * N + offsets, tl.maximum(x, y) - (x < y).to(x.dtype))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64], ids=str)
def test_integer_arithmetic_is_that_of_c(dtype):
    x, y = (random(2, 256) * 1e6).long().to(dtype)
    y |= 2
    out = torch.empty(5, 256, dtype=dtype)
    launch(integers, 1, x, y, out, 256)
    expected = [x.div(y, rounding_mode="trunc"), x.fmod(y), x * y, x >> (y & 3), x.maximum(y) - (x < y).to(dtype)]
    assert_same(out, torch.stack(expected))


def test_random_numbers_are_philox():
    @triton.jit
    def kernel(out):
        tl.store(out, tl.randint(0, tl.program_id(0)).to(tl.uint32))

    out = torch.zeros(1, dtype=torch.int64)
    launch(kernel, 1, out)
    assert out.item() == 0x6627E8D5  # Random123's known answer for a key and a counter of zero.


@triton.jit
def dot(a, b, c, N: tl.constexpr):
    square = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    left, right = tl.load(a + square, square < N * N - N, 0.0), tl.trans(tl.load(b + square))
    tl.store(c + square, tl.dot(left, right, tl.load(c + square), out_dtype=c.dtype.element_ty))


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        *((dtype, torch.float32) for dtype in [*HALVES, *FP8, torch.float32]),
        (torch.half,) * 2,
        (torch.int8, torch.int32),
    ],
    ids=str,
)
def test_dot(dtype, result):
    a, b, c = (random(3, 32, 32) * 3).round()
    out = c.to(result, copy=True)
    launch(dot, 1, a.to(dtype), b.to(dtype), out, 32)
    a[-1] = 0
    assert_same(out, (a.to(dtype).float() @ b.to(dtype).float().T + c).to(result))


@needs("make_tensor_descriptor")
def test_scaled_dot():
    @triton.jit
    def kernel(a, a_scale, b, b_scale, c):
        rows, ks = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
        scales = rows * 2 + tl.arange(0, 2)[None, :]
        left, right = tl.load(a + rows * 32 + ks), tl.load(b + tl.arange(0, 64)[:, None] * 32 + ks)
        product = tl.dot_scaled(left, tl.load(a_scale + scales), "e2m1", right, tl.load(b_scale + scales), "e4m3")
        tl.store(c + rows * 32 + ks, product)

    a, b = (random(32, 32) * 999).long().byte(), random(64, 32, dtype=torch.float8_e4m3fn)
    scales = (random(2, 32, 2) + 127).byte()
    c = torch.empty(32, 32)
    launch(kernel, 1, a, scales[0], b, scales[1], c)
    codes = torch.stack([a & 15, a >> 4], -1).reshape(32, 64).long()
    left = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * (1 - 2 * (codes >> 3))
    factors = (2.0 ** (scales.float() - 127)).repeat_interleave(32, -1)
    torch.testing.assert_close(c, (left * factors[0]) @ (b.float() * factors[1].T))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_libdevice_by_any_name(dtype):
    @triton.jit
    def kernel(x_pointer, out):
        row = out + tl.arange(0, 64)
        x = tl.load(x_pointer + tl.arange(0, 64))
        tl.store(row, renamed_tanh(x))
        tl.store(row + 64, libdevice.pow(tl.abs(x), x))
        tl.store(row + 128, tl.extra.cuda.libdevice.erf(x) + tl.math.erf(x))
        tl.store(row + 192, libdevice.log1p(libdevice.exp(x)))
        tl.store(row + 256, libdevice.llrint(x * 4) + libdevice.isnan(libdevice.rsqrt(x)))
        tl.store(row + 320, libdevice.atan2(x, x * x))
        tl.store(row + 384, libdevice.div_rn(x, x + 9) + libdevice.popc(tl.arange(0, 64)))

    x, out = random(64, dtype=dtype), torch.empty(7, 64, dtype=dtype)
    launch(kernel, 1, x, out)
    ones = torch.tensor([bin(number).count("1") for number in range(64)])
    expected = [x.tanh(), x.abs() ** x, 2 * x.erf(), x.exp().log1p(), (x * 4).round() + (x < 0), x.atan2(x * x)]
    torch.testing.assert_close(out, torch.stack([*expected, x / (x + 9) + ones]))


def test_directed_rounding_is_not_guessed():
    @triton.jit
    def kernel(x):
        tl.store(x, tl.extra.cuda.libdevice.add_ru(tl.load(x), 1e-30))

    with pytest.raises(CannotInterpret, match="__nv_fadd_ru"):
        launch(kernel, 1, torch.ones(1))
