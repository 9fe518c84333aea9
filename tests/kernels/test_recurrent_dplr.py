"""The DPLR delta rule one step at a time: reductions and broadcasts in a loop, with no tl.dot."""

import triton
import triton.language as tl
from kernel_suite import cases, checks
from kernel_suite.sequences import dplr_inputs, dplr_recurrence, load_steps, store_steps, unwritten


@triton.jit(do_not_specialize=["length"])
def recurrent_dplr(q, k, v, a, b, g, first_state, o, last_state, length, KEY: tl.constexpr, VALUE: tl.constexpr):
    head = tl.program_id(0)
    state = load_steps(first_state, head, 0, KEY, KEY, VALUE).to(tl.float32)
    for t in range(length):
        keys = (head * length + t) * KEY + tl.arange(0, KEY)
        values = (head * length + t) * VALUE + tl.arange(0, VALUE)
        recalled = tl.sum(tl.load(a + keys).to(tl.float32)[:, None] * state, 0)
        state *= tl.exp(tl.load(g + keys).to(tl.float32))[:, None]
        state += tl.load(b + keys).to(tl.float32)[:, None] * recalled[None, :]
        state += tl.load(k + keys).to(tl.float32)[:, None] * tl.load(v + values).to(tl.float32)[None, :]
        tl.store(o + values, tl.sum(tl.load(q + keys).to(tl.float32)[:, None] * state, 0).to(o.dtype.element_ty))
    store_steps(last_state, head, 0, KEY, state)


@cases.parametrize("recurrent_dplr")
def test_recurrent_dplr(case, generator):
    inputs = dplr_inputs(generator, case)
    got = unwritten(inputs.v), unwritten(inputs.state)

    recurrent_dplr[(case.heads,)](
        *(tensor.cuda() for tensor in inputs), *got, case.length, case.key_size, case.value_size, num_warps=case.warps
    )

    want = dplr_recurrence(*(tensor.double() for tensor in inputs))
    for name, *pair in zip(("o", "last state"), got, want):
        checks.assert_near(name, *pair, roundings=2)
