"""What the attention kernels share: access to blocks of a (head, time, size) tensor, and the DPLR rule itself.

The DPLR (diagonal plus low rank) delta rule keeps a state S of key_size x value_size for each head:

    S[t] = diag(exp(g[t])) S[t-1] + b[t] (a[t]' S[t-1]) + k[t] v[t]'        o[t] = q[t]' S[t]
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from kernel_suite import checks


@triton.jit
def load_steps(tensor, head, start, length, STEPS: tl.constexpr, SIZE: tl.constexpr):
    times = start + tl.arange(0, STEPS)[:, None]
    return tl.load(
        tensor + (head * length + times) * SIZE + tl.arange(0, SIZE)[None, :], mask=times < length, other=0.0
    )


@triton.jit
def store_steps(tensor, head, start, length, block):
    times = start + tl.arange(0, block.shape[0])[:, None]
    offsets = (head * length + times) * block.shape[1] + tl.arange(0, block.shape[1])[None, :]
    tl.store(tensor + offsets, block.to(tensor.dtype.element_ty), mask=times < length)


def unwritten(like, *shape, dtype=None):
    """A GPU tensor in which whatever a kernel fails to write stays NaN."""
    return torch.full(shape or like.shape, math.nan, dtype=dtype or like.dtype, device="cuda")


def normal(generator, case, *shape):
    return torch.randn(case.heads, *shape, generator=generator).to(checks.torch_dtype(case.dtype))


class DplrInputs(NamedTuple):
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    a: torch.Tensor
    b: torch.Tensor
    g: torch.Tensor
    state: torch.Tensor


def dplr_inputs(generator, case):
    """Inputs for which the rule is stable and each of its terms matters."""
    q, k, a, noise = (normal(generator, case, case.length, case.key_size) * case.key_size**-0.5 for _ in range(4))
    v, state = (normal(generator, case, rows, case.value_size) for rows in (case.length, case.key_size))
    g = -0.1 * normal(generator, case, case.length, case.key_size).sigmoid()
    return DplrInputs(q, k, v, a, 0.25 * noise - 0.75 * a, g, state)


def dplr_recurrence(q, k, v, a, b, g, state):
    """The outputs and the last state, one step at a time."""
    outputs = []
    for t in range(q.shape[1]):
        recalled = a[:, t, None, :] @ state
        state = g[:, t, :, None].exp() * state + b[:, t, :, None] * recalled + k[:, t, :, None] * v[:, t, None, :]
        outputs.append(q[:, t, None, :] @ state)
    return torch.cat(outputs, dim=1), state
