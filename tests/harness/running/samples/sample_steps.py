"""On Triton 3.1 and an H100: tests whose verdict a careless sample would change."""

import pytest
import torch
import triton
import triton.language as tl
from little_kernels import chained_dots, double, increment, ones, products
from triton import Config

SIZES = {}

tuned = triton.autotune([Config({"N": n}, num_warps=warps) for n in (32, 64) for warps in (1, 2, 4)], key=[])(increment)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("size", [64, 128])
def test_fills_a_table(size, dtype):
    SIZES[size, dtype] = size
    tuned[(1,)](ones(size, dtype=dtype), ones(size, dtype=dtype))


def test_needs_every_case_before_it():
    double[(1,)](ones(64), ones(64), 64 if len(SIZES) == 4 else 2048)


@triton.jit
def picky(x, A: tl.constexpr, B: tl.constexpr):
    tl.static_assert(A < B)


def test_only_a_config_outside_the_sample_fits():
    """The sample is the first and the last."""
    triton.autotune([Config({"A": a, "B": b}) for b in (0, 1) for a in (0, 1)], key=[])(picky)[(1,)](ones(1))


@triton.heuristics({"num_stages": lambda given: 1 if given["A"] < given["B"] else 12})
@triton.jit
def greedy(a, out, n, A: tl.constexpr, B: tl.constexpr):
    products(a, a, out, n)


def launch_greedy():
    """Only the back end can tell that the first config and the last take too much shared memory."""
    configs = [Config({"A": a, "B": b}) for b in (0, 1) for a in (0, 1)]
    triton.autotune(configs, key=[])(greedy)[(1,)](ones(16, 8192, dtype=torch.float16), ones(64, 64), 16)


@pytest.fixture
def launched():
    launch_greedy()


def test_only_a_config_outside_the_sample_loads_in_a_fixture(launched):
    pass


def test_only_a_config_outside_the_sample_loads():
    launch_greedy()


def test_counts_the_configs():
    tried = set()
    configs = [Config({"N": n}, num_warps=warps) for n in (32, 64) for warps in (1, 2)]
    for number, config in enumerate(configs):
        config.pre_hook = lambda _, number=number: tried.add(number)
    triton.autotune(configs, key=[])(increment)[(1,)](ones(64), ones(64))
    assert len(tried) == 4


def test_aborts_with_many_warps():
    configs = [Config({}, num_warps=warps, num_stages=stages) for warps in (4, 8) for stages in (1, 2)]
    triton.autotune(configs, key=[])(chained_dots)[(1,)](ones(3, 64, 64, dtype=torch.float16), ones(64, 64))
