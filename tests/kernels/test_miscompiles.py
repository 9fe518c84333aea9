"""One small, correct kernel for each known kind of wrong code. They show only where the GPU's code is executed."""

import pytest
import torch
import triton
import triton.language as tl
from kernel_suite import checks

pytestmark = [pytest.mark.canaries, pytest.mark.small]


def untouched(*shape, dtype=torch.float32):
    return torch.full(shape, checks.UNTOUCHED, dtype=dtype, device="cuda")


@triton.jit
def tile(tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tensor + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def offsets_of_pages(lengths, offsets, pages):
    rows = tl.arange(0, 8)
    used = tl.zeros((8,), tl.float32)
    for page in range(pages):
        tl.store(offsets + page * 8 + rows, used)
        used += tl.sum(tl.load(tile(lengths + page * 8 * 512, 8, 512)), 1)
    tl.store(offsets + pages * 8 + rows, used)


def test_sum_that_is_read_while_it_grows(generator):
    """A pass keeps each thread's share of the sum apart until the loop ends, though the loop reads the whole."""
    lengths, offsets = checks.integers(generator, 5, 3, 8, 512).float(), untouched(4, 8)
    offsets_of_pages[(1,)](lengths.cuda(), offsets, 3)
    checks.assert_equal(offsets, torch.cat([torch.zeros(1, 8), lengths.sum(2).cumsum(0)]))


@triton.jit
def buckets_of_distances(buckets, nearest):
    at = tl.arange(0, 512)
    tl.store(buckets + at, (nearest + at) // 8)


def test_quotients_of_negative_numbers():
    """Neighbours are taken to share a quotient, which holds only from zero upward."""
    buckets = untouched(512, dtype=torch.int32)
    buckets_of_distances[(1,)](buckets, -256)
    checks.assert_equal(buckets, torch.arange(-256, 256, dtype=torch.int32).div(8, rounding_mode="trunc"))


@triton.jit
def append_to_queues(ends, items, slots):
    queues = tl.arange(0, 2)
    places = tl.atomic_add(ends + queues, 64, sem="relaxed")
    tl.store(slots + places[:, None] + tl.arange(0, 64)[None, :], tl.load(tile(items, 2, 64)))


def test_result_of_a_small_atomic(generator):
    """Only the thread that made the update learns its result, though others hold copies of that element."""
    items, slots = checks.integers(generator, 50, 2, 64).float(), untouched(4, 64)
    append_to_queues[(1,)](torch.tensor([192, 64], dtype=torch.int32).cuda(), items.cuda(), slots)
    gap = torch.full((64,), float(checks.UNTOUCHED))
    checks.assert_equal(slots, torch.stack([gap, items[1], gap, items[0]]))


@triton.jit
def mixtures(weights, values, mixed):
    terms = tl.load(tile(weights, 32, 16))[:, :, None] * tl.load(tile(values, 16, 64))[None, :, :]
    tl.store(tile(mixed, 32, 64), tl.sum(terms, 1))


def test_sum_of_fp32_products(generator):
    """A pass turns it into a dot, which rounds its operands to tf32."""
    weights, values, mixed = (
        checks.integers(generator, 2, 32, 16),
        checks.integers(generator, 9999, 16, 64),
        untouched(32, 64),
    )
    mixtures[(1,)](weights.float().cuda(), values.float().cuda(), mixed)
    checks.assert_equal(mixed, (weights @ values).float())
