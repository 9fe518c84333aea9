"""Wrong values of each origin. The fake card's ptxas spoils the kernels `spoilt`, `timed` and `fused`."""

import os
import random

import torch
import triton
import triton.language as tl
from little_kernels import double, increment, ones


def test_wrong_in_the_source():
    x, out = ones(64), ones(64)
    increment[(1,)](x, out, 64)
    assert torch.equal(out, x + 2)


@triton.jit
def quotients(target, first):
    at = tl.arange(0, 512)
    tl.store(target + at, (first + at) // 8)


def test_miscompiled():
    target = torch.zeros(512, dtype=torch.int32, device="cuda")
    quotients[(1,)](target, -256)
    assert torch.equal(target.cpu(), torch.arange(-256, 256).div(8, rounding_mode="trunc").int())


@triton.jit
def spoilt(out):
    tl.store(out + tl.arange(0, 64), 2.0)


def test_spoilt():
    with open(os.environ["MARK"] + "-draws", "a") as draws:
        print(random.random(), file=draws)
    out = ones(64)
    spoilt[(1,)](out)
    assert torch.equal(out, ones(64) * 2)


@triton.autotune([triton.Config({"VALUE": value}) for value in (2, 3)], key=[])
@triton.jit
def fill(out, VALUE: tl.constexpr):
    tl.store(out + tl.arange(0, 64), VALUE)


def test_wrong_in_the_config_that_won_once(monkeypatch):
    """Any later run would pick the first config, and pass."""
    if os.environ["TRITON_MATRIX_EVIDENCE"] == "hardware" and not os.path.exists(os.environ["MARK"]):
        os.mkdir(os.environ["MARK"])
        monkeypatch.setattr(fill, "configs", fill.configs[::-1])
    out = ones(64)
    fill[(1,)](out)
    assert torch.equal(out, ones(64) * 2)


@triton.jit
def timed(out):
    tl.store(out + tl.arange(0, 64), 2.0)


def test_with_a_tuner_of_its_own():
    out = ones(64)
    triton.testing.do_bench(lambda: timed[(1,)](out), warmup=0, rep=0)
    assert torch.equal(out, ones(64) * 2)


def test_fails_another_check_on_a_cpu():
    x, out = ones(64), ones(64)
    double[(1,)](x, out, 64)
    assert torch.equal(out, x * (3 if os.environ["TRITON_MATRIX_EVIDENCE"] == "hardware" else 2))
    assert torch.equal(out, x)


@triton.jit
def far_store(out, offset):
    tl.store(out + offset, 1.0)


def test_faults_only_on_the_gpu():
    far_store[(1,)](ones(1), 1 << 40 if os.environ["TRITON_MATRIX_EVIDENCE"] == "hardware" else 0)


@triton.jit
def fused(out):
    tl.store(out + tl.arange(0, 64), 2.0)


def test_too_strict_for_a_fused_product():
    out = ones(64)
    fused[(1,)](out)
    assert torch.equal(out, ones(64) * 2)
