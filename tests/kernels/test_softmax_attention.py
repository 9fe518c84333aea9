"""Attention with an online softmax: two chained dots, with reductions between them."""

import math

import torch
import triton
import triton.language as tl
from kernel_suite import cases, checks
from kernel_suite.sequences import load_steps, normal, store_steps, unwritten


@triton.jit(do_not_specialize=["length"])
def softmax_attention(
    q, k, v, o, scale, length, CAUSAL: tl.constexpr,
    KEY: tl.constexpr, VALUE: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    head, first = tl.program_id(0), tl.program_id(1) * QUERIES
    queries = load_steps(q, head, first, length, QUERIES, KEY)
    peak = tl.full((QUERIES,), float("-inf"), tl.float32)
    mass = tl.zeros((QUERIES,), tl.float32)
    total = tl.zeros((QUERIES, VALUE), tl.float32)
    end = length
    if CAUSAL:
        end = tl.minimum(length, first + QUERIES)
    for start in range(0, end, KEYS):
        scores = tl.dot(queries, tl.trans(load_steps(k, head, start, length, KEYS, KEY))) * scale
        times = start + tl.arange(0, KEYS)[None, :]
        visible = times < length
        if CAUSAL:
            visible = visible & (times <= first + tl.arange(0, QUERIES)[:, None])
        scores = tl.where(visible, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        values = load_steps(v, head, start, length, KEYS, VALUE)
        total = tl.dot(weights.to(values.dtype), values, total * fade[:, None])
        mass = mass * fade + tl.sum(weights, 1)
        peak = new_peak
    store_steps(o, head, first, length, total / mass[:, None])


@cases.parametrize("softmax_attention")
def test_softmax_attention(case, generator):
    q, k, v = (normal(generator, case, case.length, size) for size in (case.key_size, case.key_size, case.value_size))
    o, scale, causal = unwritten(v), case.key_size**-0.5, case.mask == "causal"

    softmax_attention[case.heads, triton.cdiv(case.length, case.queries)](
        q.cuda(), k.cuda(), v.cuda(), o, scale, case.length, causal,
        case.key_size, case.value_size, case.queries, case.keys, num_warps=case.warps,
    )  # fmt: skip

    scores = q.double() @ k.double().mT * scale
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -math.inf)
    checks.assert_near("o", o, scores.softmax(-1) @ v.double(), roundings=4)
