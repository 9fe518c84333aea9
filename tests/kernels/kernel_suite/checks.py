"""Inputs and comparisons. Inputs and references are made on the CPU, so that they owe nothing to the GPU under test."""

import math

import torch

# Elements after each row, and rows after the last. A multiple of 16, so that aligned sizes give aligned strides.
MARGIN = 16
UNTOUCHED = -77


def torch_dtype(dtype):
    return getattr(torch, dtype.torch)


def integers(generator, largest, *shape):
    return torch.randint(-largest, largest + 1, shape, generator=generator).double()


def exact_factors(generator, shape, dtype, largest_sum):
    """Whole-numbered A and B for which no partial sum of A @ B, in any order, exceeds `largest_sum`.

    A is as large as that allows, so that arithmetic in too narrow a type (tf32 for fp32) shows.
    """
    largest_b = max(1, min(dtype.exact, math.isqrt(math.isqrt(largest_sum // shape.k))))
    largest_a = max(1, min(dtype.exact, largest_sum // (shape.k * largest_b)))
    a, b = integers(generator, largest_a, shape.m, shape.k), integers(generator, largest_b, shape.k, shape.n)
    # A zero would hide a lost term, which matters most where there is only one.
    a, b = a.masked_fill(a == 0, 1), b.masked_fill(b == 0, -1)
    if shape.k > largest_sum:
        diagonals = torch.arange(shape.m)[:, None] + torch.arange(shape.k)
        a *= diagonals % math.ceil(shape.k / largest_sum) == 0
    return a, b


def stored(matrix, order, dtype, margin):
    """The matrix in row ("r") or column ("c") order, with `margin` in the memory beside it."""
    rows = matrix if order == "r" else matrix.T
    return torch.nn.functional.pad(rows.contiguous(), (0, MARGIN, 0, MARGIN), value=margin).to(torch_dtype(dtype))


def operand(matrix, order, dtype):
    """An operand on the GPU. Reading past its edge spoils the result."""
    poison = math.nan if torch_dtype(dtype).is_floating_point else dtype.exact
    return stored(matrix, order, dtype, poison).cuda()


def result(matrix, order, dtype):
    """A result on the CPU. Its margin is compared too, so a write past the edge shows."""
    return stored(matrix, order, dtype, UNTOUCHED)


def assert_equal(got, want, explain=None):
    torch.testing.assert_close(got.cpu(), want, rtol=0, atol=0, msg=explain)


def assert_near(name, got, want, roundings):
    """For results that pass through exp: allow so many roundings, in the dtype of `got`, of the largest value."""
    tolerance = roundings * torch.finfo(got.dtype).eps / 2 * want.abs().max().item()
    torch.testing.assert_close(got.cpu().double(), want, rtol=0, atol=tolerance, msg=lambda text: f"{name}: {text}")
