"""Kernels for the sample suites, which the tests copy into a project and run."""

import torch
import triton
import triton.language as tl

STEP = tl.constexpr(1)


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device="cuda")


@triton.jit
def stepped(x):
    return x + STEP


@triton.jit
def increment(x, out, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, stepped(tl.load(x + i)))


@triton.jit
def double(x, out, N: tl.constexpr):
    tl.static_assert(N <= 1024)
    i = tl.arange(0, N)
    tl.store(out + i, tl.load(x + i) * 2)


@triton.jit
def products(a, b, out, n):
    """Each stage of its pipeline takes 32 KiB of shared memory."""
    short, long = tl.arange(0, 64), tl.arange(0, 128)
    wide, tall = short[:, None] * 128 + long[None, :], long[:, None] * 64 + short[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for step in range(n):
        total += tl.dot(tl.load(a + step * 8192 + wide), tl.load(b + step * 8192 + tall))
    tl.store(out + short[:, None] * 64 + short[None, :], total)


@triton.jit
def chained_dots(a, out):
    """With 8 warps, this aborts Triton 3.1 on Hopper."""
    square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    x, y, z = tl.load(a + square), tl.load(a + 4096 + square), tl.load(a + 8192 + square)
    first = tl.dot(x, y).to(tl.float16)
    tl.store(out + square, tl.dot(z, y) + tl.dot(first, z))
