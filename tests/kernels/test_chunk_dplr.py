"""The chunked DPLR delta rule against the plain recurrence, and its gradients against autograd's."""

import torch
from kernel_suite import cases, checks
from kernel_suite.chunk_dplr import ChunkDplr
from kernel_suite.sequences import dplr_inputs, dplr_recurrence, normal

ROUNDINGS = 8


@cases.parametrize("chunk_dplr")
def test_chunk_dplr_forward(case, generator):
    inputs = dplr_inputs(generator, case)

    got = ChunkDplr.apply(*(tensor.cuda() for tensor in inputs), case.chunk)

    want = dplr_recurrence(*(tensor.double() for tensor in inputs))
    for name, *pair in zip(("o", "last state"), got, want):
        checks.assert_near(name, *pair, ROUNDINGS)


@cases.parametrize("chunk_dplr")
def test_chunk_dplr_backward(case, generator):
    inputs = dplr_inputs(generator, case)
    upstream = [normal(generator, case, rows, case.value_size) for rows in (case.length, case.key_size)]

    leaves = [tensor.cuda().detach().requires_grad_() for tensor in inputs]
    got = torch.autograd.grad(ChunkDplr.apply(*leaves, case.chunk), leaves, [tensor.cuda() for tensor in upstream])

    leaves = [tensor.double().requires_grad_() for tensor in inputs]
    want = torch.autograd.grad(dplr_recurrence(*leaves), leaves, [tensor.double() for tensor in upstream])
    for name, *pair in zip(inputs._fields, got, want):
        checks.assert_near(f"gradient of {name}", *pair, ROUNDINGS)
