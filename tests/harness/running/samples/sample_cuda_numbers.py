"""Where torch's CUDA kernels differ from its CPU kernels. All of it holds on an NVIDIA GPU too."""

import math
import os

import pytest
import torch

HALVES = [torch.float16, torch.bfloat16]
EDGES = [math.inf, -math.inf, math.nan, 1e30, -1e30, 300.5, -2.5]


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("scalar", [0.1, torch.tensor(0.1)])
def test_a_scalar_of_the_host_stays_in_float32(dtype, scalar):
    x = torch.randn(64, 64, device="cuda").to(dtype).t()
    for operate in (torch.add, torch.sub, torch.rsub, torch.mul):
        expected = operate(x.float(), scalar).to(dtype)
        assert torch.equal(operate(x, scalar), expected) and operate(x, scalar).stride() == x.stride()
    assert torch.equal(scalar * x, (x.float() * scalar).to(dtype))
    assert torch.equal(x.clone().add_(scalar), (x.float() + scalar).to(dtype))
    assert torch.equal(torch.sub(x, scalar, out=x.new_empty(0)), (x.float() - scalar).to(dtype))
    assert torch.equal(x.add(x.t(), alpha=0.1), x.float().add(x.t().float(), alpha=0.1).to(dtype))


@pytest.mark.parametrize("dtype", HALVES)
def test_a_scalar_on_the_gpu_is_rounded_first(dtype):
    x, scalar = torch.randn(4096, device="cuda").to(dtype), torch.tensor(0.1, device="cuda")
    assert torch.equal(x * scalar, (x.float() * scalar.to(dtype).float()).to(dtype))


def test_division_by_a_scalar_multiplies():
    if os.environ.get("TRITON_MATRIX_EVIDENCE") == "interpreted":  # where kernels divide exactly
        assert (torch.tensor([169.0], device="cuda") / 13).item() == 13
        return
    x = torch.tensor([169.0], device="cuda")
    for quotient in (x / 13, x.int() / 13, x / torch.tensor(13.0), x.clone().div_(13.0)):
        assert quotient.item() == 13.000000953674316
    assert (x / torch.tensor(13.0, device="cuda")).item() == (x.cpu() / 13).item() == (x // 13).item() == 13
    assert torch.tensor([41.0], device="cuda").div(41, rounding_mode="trunc").item() == 0
    assert (x / 0).item() == math.inf and (x / -0.0).item() == -math.inf


def test_gradients_and_errors_are_as_ever():
    x = torch.ones(4, device="cuda", dtype=torch.half, requires_grad=True)
    ((x + 0.1) / 4).sum().backward()
    assert x.grad.tolist() == [0.25] * 4
    with pytest.raises(RuntimeError, match="can't be cast"):
        x.int().div_(2)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (torch.int64, [2**63 - 1, -(2**63), -(2**63), 2**63 - 1, -(2**63), 300, -2]),
        (torch.int32, [2**31 - 1, -(2**31), 0, 2**31 - 1, -(2**31), 300, -2]),
        (torch.int16, [-1, 0, 0, -1, 0, 300, -2]),
        (torch.int8, [-1, 0, 0, -1, 0, 44, -2]),
        (torch.uint8, [255, 0, 0, 255, 0, 44, 254]),
    ],
)
def test_casts_saturate(dtype, expected):
    x = torch.tensor(EDGES, device="cuda")
    assert x.to(dtype).tolist() == x.half().to("cuda", dtype).tolist() == expected
    assert x.new_zeros(2, len(EDGES), dtype=dtype).copy_(x).tolist() == [expected] * 2


def test_the_host_casts_what_crosses_over():
    x = torch.tensor(EDGES)
    assert x.to("cuda", torch.int32).tolist() == x.cuda().to("cpu", torch.int32).tolist() == x.int().tolist()


@pytest.mark.parametrize("descending", [False, True])
def test_sort_is_stable(descending):
    x = torch.randint(0, 8, (4, 256), device="cuda").float()
    expected = x.sort(stable=True, dim=1, descending=descending).indices
    assert torch.equal(x.argsort(descending=descending), expected)
    assert torch.equal(x.sort(stable=False, descending=descending).indices, expected)
    assert torch.equal(torch.sort(x, 1, descending, out=(x.new_empty(0), expected.new_empty(0)))[1], expected)
