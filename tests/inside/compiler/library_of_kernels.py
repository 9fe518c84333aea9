"""Stands for a library under test. Its names clash with those of the module that calls it."""

import torch
import triton
import triton.language as lang
from triton.language.extra import libdevice

WIDTH = lang.constexpr(16)
FLOOR = lang.constexpr(float("-inf"))
squash = libdevice.tanh


@triton.jit
def helper(x):
    return squash(x) + WIDTH  # Größe: the comment stays, and its bytes shift no edit.


@triton.jit(noinline=True)
def store_first(pointer: torch.Tensor, value=FLOOR):
    lang.store(pointer, value)


@triton.jit
def activate(x):
    return lang.maximum(helper(x), FLOOR)
