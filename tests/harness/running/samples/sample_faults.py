"""Only for a real GPU."""

import os
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from little_kernels import increment, ones

# The fake GPU of our tests is slow enough as it is, and its autotuner picks the first config.
DELAY = tl.constexpr(1 if "FAKE_GPU" in os.environ else 20000)


def good():
    x, out = ones(64), ones(64)
    increment[(1,)](x, out, 64)
    assert torch.equal(out, x + 1)


@triton.jit
def far_store(out, offset):
    tl.store(out + offset, 1.0)


@triton.jit
def spin(flag):
    while tl.load(flag, volatile=True) > 0:
        pass


@triton.jit
def wrong_in_large_blocks(x, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i) + (2 if BLOCK == 128 else 1))
    if BLOCK == 128:  # and slow, so that the autotuner never picks it
        for _ in range(DELAY):
            tl.atomic_add(out + i, 0.0)


def test_first():
    good()


def test_out_of_bounds():
    far_store[(1,)](ones(1), 1 << 40)


def test_after_the_fault():
    good()


def test_never_ends():
    spin[(1,)](ones(1))


def test_after_the_hang():
    good()


def test_fails_once():
    good()
    mark = Path(os.environ["MARK"])
    if os.environ["TRITON_MATRIX_EVIDENCE"] == "hardware" and not mark.exists():
        mark.touch()
        pytest.fail("by chance")


def test_one_config_is_wrong():
    x, out = ones(256), ones(256)
    right = triton.autotune([triton.Config({"N": 256}, num_warps=warps) for warps in (1, 2, 4)], key=[])(increment)
    wrong = triton.autotune([triton.Config({"BLOCK": n}) for n in (32, 64, 128)], key=[])(wrong_in_large_blocks)
    right[(1,)](x, out)
    wrong[lambda config: (256 // config["BLOCK"],)](out, x)
    assert torch.equal(x, ones(256) + 2)
