"""The kernels of whole_kernels.py. Only record.py compiles them; the tests run the PTX that it stored."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def matmul(c, a, b, n, k):
    rows, columns, depths = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64), tl.arange(0, 32)
    total = tl.zeros((64, 64), c.dtype.element_ty)
    for start in range(0, k, 32):
        at = start + depths
        left = tl.load(a + rows[:, None] * k + at[None, :], mask=at[None, :] < k, other=0.0)
        right = tl.load(b + at[:, None] * n + columns[None, :], mask=at[:, None] < k, other=0.0)
        total += tl.dot(left, right)
    tl.store(c + rows[:, None] * n + columns[None, :], total)


@triton.jit
def matmul_by_tma(c, a, b, m, n, k, SPECIALISED: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [128, 64])
    right = tl.make_tensor_descriptor(b, [n, k], [k, 1], [128, 64])
    result = tl.make_tensor_descriptor(c, [m, n], [n, 1], [128, 128])
    total, row = tl.zeros((128, 128), tl.float32), tl.program_id(0) * 128
    for start in tl.range(0, k, 64, warp_specialize=SPECIALISED):
        total = tl.dot(left.load([row, start]), right.load([0, start]).T, total)
    result.store([row, 0], total.to(tl.float16))


@triton.jit
def padded_add(out, x):
    tile = tl.make_tensor_descriptor(x, [30, 27], [32, 1], [32, 32], padding_option="nan").load([-1, 4])
    tl.store(out + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :], tile)
    tl.make_tensor_descriptor(out + 1024, [20, 24], [32, 1], [32, 32]).atomic_add([2, 8], tile)


@triton.jit
def library(out, x):
    at = tl.arange(0, 32)
    value = tl.load(x + at)
    tl.store(out + at, libdevice.sin(value * 1e7))
    tl.store(out + 32 + at, libdevice.tanh(value))
    tl.store(out + 64 + at, libdevice.pow(tl.abs(value), value / 4))
    tl.store(out + 96 + at, libdevice.erf(value))
    tl.store(out + 128 + at, libdevice.log1p(value))
    tl.store(out + 160 + at, libdevice.fmod(value * 64, value + 3))


@triton.jit
def softmax(out, x, n):
    at = tl.arange(0, 128)
    row = tl.load(x + tl.program_id(0) * n + at, mask=at < n, other=-float("inf"))
    raised = tl.exp(row - tl.max(row, 0))
    tl.store(out + tl.program_id(0) * n + at, raised / tl.sum(raised, 0), mask=at < n)


@triton.jit(noinline=True)
def _factorial(n):
    product = 1
    for factor in range(2, n):
        product *= factor
    return product


@triton.jit
def reorder(out, x):
    program, at = tl.program_id(0), tl.arange(0, 256)
    values = tl.load(x + program * 256 + at)
    tl.store(out + program * 512 + at, tl.cumsum(tl.sort(values), 0) * _factorial(program + 3))
    tl.store(out + program * 512 + 256 + tl.arange(0, 32), tl.histogram(values + 3, 32))


@triton.jit
def locked(total, x, lock):
    at = tl.arange(0, 128)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + at, tl.load(total + at, volatile=True) + tl.load(x + tl.program_id(0) * 128 + at))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)
