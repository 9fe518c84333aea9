"""The DPLR delta rule, a chunk of steps at a time, forward and backward.

Within a chunk that starts from state S, let G be the running sum of g, and fold the decay into the inputs:

    Q = q exp(G)      A = a exp(G - g)      K = k exp(-G)      B = b exp(-G)

With lower() keeping the diagonal and strict() dropping it, the rows u[t] = a[t]' S[t-1] solve a triangular system:

    U = inverse(I - strict(A B')) (A S + strict(A K') V)
    O = Q S + lower(Q B') U + lower(Q K') V
    next S = exp(G[last]) (S + B' U + K' V)

Sums are in fp32, and operands of tl.dot in the inputs' dtype. No kernel reads what it writes, so the autotuner may
repeat it.
"""

import torch
import triton
import triton.language as tl

from kernel_suite.sequences import load_steps, store_steps, unwritten


def with_enough_warps(configs, arguments, CHUNK, **others):
    """A warp for every 16 steps. With fewer, a GPU without tensor cores needs minutes and gigabytes to compile."""
    return [config for config in configs if config.num_warps * 16 >= CHUNK]


def autotuned(function):
    configs = [triton.Config({}, num_warps=warps, num_stages=1) for warps in (2, 4, 8, 16)]
    kernel = triton.jit(function, do_not_specialize=["length"])
    pruning = {"early_config_prune": with_enough_warps}
    return triton.autotune(configs, key=["CHUNK", "KEY", "VALUE"], prune_configs_by=pruning)(kernel)


@triton.jit
def lower(scores, DIAGONAL: tl.constexpr):
    steps = tl.arange(0, scores.shape[0])
    return tl.where(steps[:, None] + DIAGONAL > steps[None, :], scores, 0.0)


@triton.jit
def state_at(states, index, KEY: tl.constexpr, VALUE: tl.constexpr):
    return states + (index * KEY + tl.arange(0, KEY)[:, None]) * VALUE + tl.arange(0, VALUE)[None, :]


@autotuned
def dplr_prepare(
    q, k, a, b, g, fq, fk, fa, fb, decays, qk, qb, ak, inverses, length,
    CHUNK: tl.constexpr, KEY: tl.constexpr, VALUE: tl.constexpr,
):  # fmt: skip
    """All of one chunk that does not depend on the state. The prefix f marks an input with decay folded in."""
    head, start = tl.program_id(0), tl.program_id(1) * CHUNK
    gate = load_steps(g, head, start, length, CHUNK, KEY).to(tl.float32)
    running = tl.cumsum(gate, 0)
    chunk = head * tl.num_programs(1) + tl.program_id(1)
    tl.store(decays + chunk * KEY + tl.arange(0, KEY), tl.exp(tl.sum(gate, 0)))

    Q = (load_steps(q, head, start, length, CHUNK, KEY) * tl.exp(running)).to(q.dtype.element_ty)
    A = (load_steps(a, head, start, length, CHUNK, KEY) * tl.exp(running - gate)).to(Q.dtype)
    K = (load_steps(k, head, start, length, CHUNK, KEY) * tl.exp(-running)).to(Q.dtype)
    B = (load_steps(b, head, start, length, CHUNK, KEY) * tl.exp(-running)).to(Q.dtype)
    store_steps(fq, head, start, length, Q)
    store_steps(fa, head, start, length, A)
    store_steps(fk, head, start, length, K)
    store_steps(fb, head, start, length, B)
    store_steps(qk, head, start, length, lower(tl.dot(Q, tl.trans(K)), 1))
    store_steps(qb, head, start, length, lower(tl.dot(Q, tl.trans(B)), 1))
    store_steps(ak, head, start, length, lower(tl.dot(A, tl.trans(K)), 0))

    # Forward substitution: row t of the inverse gains the earlier rows, weighted by row t of A B'.
    ab = lower(tl.dot(A, tl.trans(B)), 0)
    steps = tl.arange(0, CHUNK)
    inverse = (steps[:, None] == steps[None, :]).to(tl.float32)
    for t in range(1, CHUNK):
        weights = tl.sum(tl.where(steps[:, None] == t, ab, 0.0), 0)
        inverse += tl.where(steps[:, None] == t, tl.sum(weights[:, None] * inverse, 0)[None, :], 0.0)
    store_steps(inverses, head, start, length, inverse)


@autotuned
def dplr_forward(
    fq, fk, fa, fb, decays, qk, qb, ak, inverses, v, first_state, o, u, states, length,
    CHUNK: tl.constexpr, KEY: tl.constexpr, VALUE: tl.constexpr,
):  # fmt: skip
    """Carries one head's state through its chunks, and keeps it at each border."""
    head, chunks = tl.program_id(0), tl.cdiv(length, CHUNK)
    state = tl.load(state_at(first_state, head, KEY, VALUE)).to(tl.float32)
    for chunk in range(chunks):
        start = chunk * CHUNK
        V = load_steps(v, head, start, length, CHUNK, VALUE)
        S = state.to(V.dtype)
        tl.store(state_at(states, head * (chunks + 1) + chunk, KEY, VALUE), S)

        known = tl.dot(load_steps(fa, head, start, length, CHUNK, KEY), S)
        known += tl.dot(load_steps(ak, head, start, length, CHUNK, CHUNK), V)
        U = tl.dot(load_steps(inverses, head, start, length, CHUNK, CHUNK), known.to(V.dtype)).to(V.dtype)
        store_steps(u, head, start, length, U)

        output = tl.dot(load_steps(fq, head, start, length, CHUNK, KEY), S)
        output += tl.dot(load_steps(qb, head, start, length, CHUNK, CHUNK), U)
        output += tl.dot(load_steps(qk, head, start, length, CHUNK, CHUNK), V)
        store_steps(o, head, start, length, output)

        state += tl.dot(tl.trans(load_steps(fb, head, start, length, CHUNK, KEY)), U)
        state += tl.dot(tl.trans(load_steps(fk, head, start, length, CHUNK, KEY)), V)
        state *= tl.load(decays + (head * chunks + chunk) * KEY + tl.arange(0, KEY))[:, None]
    tl.store(state_at(states, head * (chunks + 1) + chunks, KEY, VALUE), state.to(states.dtype.element_ty))


@autotuned
def dplr_backward_state(
    fq, fk, fa, fb, decays, qk, qb, ak, inverses, do, d_last_state, dv, d_known, d_undecayed, d_first_state, length,
    CHUNK: tl.constexpr, KEY: tl.constexpr, VALUE: tl.constexpr,
):  # fmt: skip
    """Carries the state's gradient back through one head's chunks. "Undecayed" is S + B' U + K' V."""
    head, chunks = tl.program_id(0), tl.cdiv(length, CHUNK)
    d_state = tl.load(state_at(d_last_state, head, KEY, VALUE)).to(tl.float32)
    for done in range(chunks):
        chunk = chunks - 1 - done
        start = chunk * CHUNK
        dO = load_steps(do, head, start, length, CHUNK, VALUE)
        d_state *= tl.load(decays + (head * chunks + chunk) * KEY + tl.arange(0, KEY))[:, None]
        dZ = d_state.to(dO.dtype)
        tl.store(state_at(d_undecayed, head * chunks + chunk, KEY, VALUE), dZ)

        dU = tl.dot(load_steps(fb, head, start, length, CHUNK, KEY), dZ)
        dU += tl.dot(tl.trans(load_steps(qb, head, start, length, CHUNK, CHUNK)), dO)
        dR = tl.dot(tl.trans(load_steps(inverses, head, start, length, CHUNK, CHUNK)), dU.to(dO.dtype)).to(dO.dtype)
        store_steps(d_known, head, start, length, dR)

        dV = tl.dot(load_steps(fk, head, start, length, CHUNK, KEY), dZ)
        dV += tl.dot(tl.trans(load_steps(qk, head, start, length, CHUNK, CHUNK)), dO)
        dV += tl.dot(tl.trans(load_steps(ak, head, start, length, CHUNK, CHUNK)), dR)
        store_steps(dv, head, start, length, dV)

        d_state += tl.dot(tl.trans(load_steps(fq, head, start, length, CHUNK, KEY)), dO)
        d_state += tl.dot(tl.trans(load_steps(fa, head, start, length, CHUNK, KEY)), dR)
    tl.store(state_at(d_first_state, head, KEY, VALUE), d_state.to(d_first_state.dtype.element_ty))


@autotuned
def dplr_backward_inputs(
    fq, fk, fa, fb, decays, g, v, u, states, do, d_known, d_undecayed, dq, dk, da, db, dg, length,
    CHUNK: tl.constexpr, KEY: tl.constexpr, VALUE: tl.constexpr,
):  # fmt: skip
    """The gradients of one chunk's q, k, a, b and g."""
    head, start = tl.program_id(0), tl.program_id(1) * CHUNK
    chunk = head * tl.num_programs(1) + tl.program_id(1)
    Q, A = load_steps(fq, head, start, length, CHUNK, KEY), load_steps(fa, head, start, length, CHUNK, KEY)
    K, B = load_steps(fk, head, start, length, CHUNK, KEY), load_steps(fb, head, start, length, CHUNK, KEY)
    V, U = load_steps(v, head, start, length, CHUNK, VALUE), load_steps(u, head, start, length, CHUNK, VALUE)
    dO, dR = load_steps(do, head, start, length, CHUNK, VALUE), load_steps(d_known, head, start, length, CHUNK, VALUE)
    S = tl.load(state_at(states, chunk + head, KEY, VALUE))  # each head has one more state than chunks
    dZ = tl.load(state_at(d_undecayed, chunk, KEY, VALUE))

    d_qk, d_qb = lower(tl.dot(dO, tl.trans(V)), 1).to(Q.dtype), lower(tl.dot(dO, tl.trans(U)), 1).to(Q.dtype)
    d_ak, d_ab = lower(tl.dot(dR, tl.trans(V)), 0).to(Q.dtype), lower(tl.dot(dR, tl.trans(U)), 0).to(Q.dtype)
    dQ = tl.dot(dO, tl.trans(S)) + tl.dot(d_qk, K) + tl.dot(d_qb, B)
    dA = tl.dot(dR, tl.trans(S)) + tl.dot(d_ak, K) + tl.dot(d_ab, B)
    dK = tl.dot(V, tl.trans(dZ)) + tl.dot(tl.trans(d_qk), Q) + tl.dot(tl.trans(d_ak), A)
    dB = tl.dot(U, tl.trans(dZ)) + tl.dot(tl.trans(d_qb), Q) + tl.dot(tl.trans(d_ab), A)

    gate = load_steps(g, head, start, length, CHUNK, KEY).to(tl.float32)
    running = tl.cumsum(gate, 0)
    store_steps(dq, head, start, length, dQ * tl.exp(running))
    store_steps(da, head, start, length, dA * tl.exp(running - gate))
    store_steps(dk, head, start, length, dK * tl.exp(-running))
    store_steps(db, head, start, length, dB * tl.exp(-running))

    # g[t] is in G from t on, in G - g from t + 1 on, and in the decay of the next state.
    next_state = tl.load(state_at(states, chunk + head + 1, KEY, VALUE)).to(tl.float32)
    from_state = tl.sum(dZ * next_state, 1) / tl.load(decays + chunk * KEY + tl.arange(0, KEY))
    inclusive = dQ * Q - dK * K - dB * B
    both = inclusive + dA * A
    store_steps(dg, head, start, length, (from_state + tl.sum(both, 0))[None, :] - tl.cumsum(both, 0) + inclusive)


class ChunkDplr(torch.autograd.Function):
    """apply(q, k, v, a, b, g, state, chunk) gives the outputs and the last state."""

    @staticmethod
    def forward(ctx, q, k, v, a, b, g, state, chunk):
        (heads, length, key), value = q.shape, v.shape[2]
        chunks = triton.cdiv(length, chunk)
        ctx.sizes, ctx.grid = {"length": length, "CHUNK": chunk, "KEY": key, "VALUE": value}, (heads, chunks)
        folded = [*(unwritten(q) for _ in range(4)), unwritten(q, heads, chunks, key, dtype=torch.float32)]
        scores = [unwritten(q, heads, length, chunk) for _ in range(4)]
        o, u, states = unwritten(v), unwritten(v), unwritten(v, heads, chunks + 1, key, value)

        dplr_prepare[ctx.grid](q, k, a, b, g, *folded, *scores, **ctx.sizes)
        dplr_forward[(heads,)](*folded, *scores, v, state, o, u, states, **ctx.sizes)

        ctx.folded, ctx.scores = folded, scores
        ctx.save_for_backward(g, v, u, states)
        return o, states[:, -1].clone()

    @staticmethod
    def backward(ctx, do, d_last_state):
        g, v, u, states = ctx.saved_tensors
        do, d_last_state = do.contiguous(), d_last_state.contiguous()
        dv, d_known, d_state = unwritten(v), unwritten(v), unwritten(d_last_state)
        d_undecayed = unwritten(v, *ctx.grid, *d_state.shape[1:])
        dq, dk, da, db, dg = (unwritten(g) for _ in range(5))

        dplr_backward_state[ctx.grid[:1]](
            *ctx.folded, *ctx.scores, do, d_last_state, dv, d_known, d_undecayed, d_state, **ctx.sizes
        )
        dplr_backward_inputs[ctx.grid](
            *ctx.folded, g, v, u, states, do, d_known, d_undecayed, dq, dk, da, db, dg, **ctx.sizes
        )
        return dq, dk, dv, da, db, dg, d_state, None
