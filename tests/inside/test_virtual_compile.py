"""`torch.compile` must work here as it does with a real GPU, on the virtual and interpreter tiers.

Each test is in the class that names its verdict on a virtual GPU. Values are compared only where kernels are executed.
"""

import importlib
import os
from importlib.util import find_spec

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

needs_flex = pytest.mark.skipif(torch.__version__ < "2.5", reason="this torch is too old for flex_attention")
needs_setuptools = pytest.mark.skipif(not find_spec("setuptools"), reason="this torch is too old to bring setuptools")
needs_own_launcher = pytest.mark.skipif(
    torch.__version__ < "2.9" or bool(torch.version.hip), reason="this torch is too old to launch kernels itself here"
)


@triton.jit
def successor(value):
    return value + 1


@triton.jit
def add_one(source, target, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, successor(tl.load(source + at, at < n)), at < n)


# No GPU has room for 64 warps. Before 3.4 Triton loads such a kernel, so no tuner drops it, and its launch fails.
TOO_MANY = 64 if torch.__version__ >= "2.8" else 4
CONFIGS = [triton.Config({"BLOCK": block}, num_warps=warps) for block, warps in [(16, TOO_MANY), (32, 1)]]
tuned_add_one = triton.autotune(CONFIGS, key=["n"])(add_one)


def incremented(x, warps=4):
    result = torch.empty_like(x)
    add_one[(triton.cdiv(x.numel(), 64),)](x, result, x.numel(), 64, num_warps=warps)
    return result


def random(*size, **options):
    return torch.randn(*size, device="cuda", **options)


def attend(x, **options):
    return F.scaled_dot_product_attention(x, x, x, **options)


def agrees(function, *inputs, **options):
    got, want = torch.compile(function, fullgraph=True, **options)(*inputs), function(*inputs)
    assert (got.device, got.dtype, got.shape) == (want.device, want.dtype, want.shape)
    assert_close(got, want, atol=2e-2, rtol=2e-2)
    if want.requires_grad:
        gradients = [torch.autograd.grad(each.sum(), inputs[0])[0] for each in (got, want)]
        assert gradients[0].device == inputs[0].device
        assert_close(*gradients, atol=2e-2, rtol=2e-2)


class TestFails:
    def test_kernel_too_large(self):
        torch.compile(lambda x: incremented(x, warps=64), fullgraph=True)(random(100))

    def test_graph_break_in_a_full_graph(self):
        torch.compile(lambda x: x if x.sum() > 0 else -x, fullgraph=True)(random(4))

    def test_wrong_shapes(self):
        torch.compile(lambda x: x + x[:2])(random(3))


class TestPasses:
    def test_forward_and_backward(self):
        agrees(lambda x: (x.sin()[1:] * x[0]).softmax(-1).cumsum(0), random(8, 40, requires_grad=True))

    def test_devices_in_traced_code(self):
        def function(x):
            y = x.to("cuda") + x.new_ones(4).cuda() + torch.tensor([1.0, 2, 3, 4], device=x.device)
            assert y.is_cuda and not y.is_cpu and y.device.type == "cuda" and torch.cuda.is_available()
            y = y.type_as(x.half()).to(x) + F.one_hot(torch.arange(4, device="cuda"), 4) + x.new_tensor([2.0])
            return y * torch.cuda.get_device_capability(0)[0]

        agrees(function, random(4))

    def test_layers_under_autocast(self):
        layers = [torch.nn.Conv1d(4, 4, 1), torch.nn.BatchNorm1d(4), torch.nn.Linear(16, 16)]
        module = torch.nn.Sequential(*layers).cuda()

        def function(x):
            with torch.autocast("cuda", torch.float16):
                y = module(x)[None]
                return F.scaled_dot_product_attention(y, y, y)

        agrees(function, random(2, 4, 16, requires_grad=True))

    def test_convolution_with_channels_last(self):
        x = random(2, 4, 8, 8, dtype=torch.half).to(memory_format=torch.channels_last)
        agrees(F.conv2d, x, random(4, 4, 3, 3, dtype=torch.half))

    def test_the_suite_turns_on_the_cache_of_graphs(self):
        with torch._inductor.config.patch(fx_graph_cache=True):
            for _ in range(2):
                torch.compiler.reset()
                agrees(torch.tanh, random(3))

    def test_dynamic_shapes_and_random_numbers(self):
        compiled = torch.compile(lambda x: F.dropout(x, 0.5) + torch.rand_like(x), dynamic=True)
        assert [compiled(random(n, 3)).shape[0] for n in (5, 9)] == [5, 9]

    def test_own_kernel(self):
        agrees(lambda x: incremented(x.cos()) * 2, random(100))

    def test_own_autotuned_kernel(self):
        def function(x):
            result = torch.empty_like(x)
            tuned_add_one[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](x, result, 100)
            return result

        x = random(100)
        assert_close(torch.compile(function, fullgraph=True)(x), x + 1)

    def test_operators_that_take_functions(self):
        def function(x):
            y = checkpoint(lambda x: F.dropout(x.sin()), x, use_reentrant=False)
            return y.sum(), torch.cond(x.detach().sum() > 0, lambda x: x + 1, lambda x: x - 1, (x.detach(),))

        x = random(4, requires_grad=True)
        total, chosen = torch.compile(function, fullgraph=True, backend="aot_eager")(x)
        total.backward()
        assert x.grad.is_cuda and chosen.is_cuda

    def test_graph_breaks(self):
        @torch.compile
        def function(x):
            y = torch.compiler.disable(incremented)(x * 2)
            return y[: len(y.tolist()) // 2] + x.sum().item()

        assert function(random(6)).shape == (3,)

    def test_code_for_one_device_is_not_used_for_the_other(self):
        compiled = torch.compile(lambda x: x + 1 if x.is_cuda else x - 1, backend="aot_eager")
        ones = torch.ones(1, dtype=torch.int32)
        assert [compiled(x).item() for x in (ones.cuda(), ones, ones.cuda())] == [2, 0, 2]

    @needs_setuptools
    def test_cpu_code_gets_deferred_values(self):
        assert torch.compile(lambda x: x * 2)(torch.arange(2_000_000))[-1].item() == 3_999_998

    def test_custom_operator(self):
        @torch.library.custom_op("virtual_tests::incremented", mutates_args=(), device_types="cuda")
        def operator(x: torch.Tensor) -> torch.Tensor:
            return incremented(x)

        operator.register_fake(torch.empty_like)
        agrees(lambda x: operator(x * 2) * 2, random(100))

    def test_product_that_inductor_may_pad(self):
        agrees(lambda x: x @ x, torch.ones(1001, 1001, device="cuda", dtype=torch.half))

    def test_max_autotune(self):
        agrees(lambda x: (x @ x).relu(), random(16, 16, dtype=torch.half), mode="max-autotune-no-cudagraphs")

    @needs_flex
    def test_flex_attention(self):
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        q = random(1, 1, 128, 16, dtype=torch.half, requires_grad=True)
        mask = create_block_mask(lambda b, h, row, column: row >= column, 1, 1, 128, 128, device="cuda")
        got = torch.compile(flex_attention)(q, q, q, block_mask=mask)
        want = F.scaled_dot_product_attention(q, q, q, is_causal=True)
        assert_close(got, want, atol=2e-2, rtol=2e-2)
        assert_close(*(torch.autograd.grad(each.sum(), q) for each in (got, want)), atol=5e-2, rtol=5e-2)

    def test_the_suites_cache_is_left_alone(self, tmp_path, monkeypatch):
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
        agrees(lambda x: x.tan(), torch.zeros(3, device="cuda"))
        assert os.listdir(tmp_path) == []

    def test_custom_function_in_a_full_graph(self):
        class Doubling(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x * 2

            @staticmethod
            def backward(ctx, gradient):
                return gradient * 2

        x = random(3).requires_grad_()
        torch.compile(lambda y: Doubling.apply(y) + 1, backend="aot_eager", fullgraph=True)(x).sum().backward()
        assert x.grad.is_cuda


def attend_by_flash(x):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)


class TestInconclusive:
    def test_unknown_number_as_an_argument(self):
        x = incremented(random(3))
        torch.compile(lambda x, scale: x * scale, fullgraph=True, backend="eager")(x, x.sum().item())

    @needs_own_launcher
    def test_parameter_that_inductor_does_not_know(self, monkeypatch):
        from torch._inductor.runtime.triton_heuristics import StaticTritonCompileResult as Result

        make_launcher = Result.make_launcher

        def as_an_older_torch(result):
            result.kernel.has_profile_scratch = False
            return make_launcher(result)

        monkeypatch.setattr(Result, "make_launcher", as_an_older_torch)
        torch.compile(lambda x: x.erf())(random(3))

    def test_strides_of_torchs_own_operator(self, monkeypatch):
        from torch._inductor.select_algorithm import extern_kernels

        importlib.import_module("torch._inductor.lowering")
        convolve = extern_kernels.convolution
        monkeypatch.setattr(extern_kernels, "convolution", lambda *args, **options: convolve(*args, **options).mT)
        torch.compile(lambda *operands: F.conv2d(*operands))(random(2, 4, 8, 8), random(4, 4, 3, 3))

    @pytest.mark.parametrize("case", ["dropout", "the same graph again", "mask"])
    def test_attention_that_each_device_does_its_own_way(self, case):
        options = {"attn_mask": random(4, 4)} if case == "mask" else {"dropout_p": 0.5}
        assert torch.compile(attend)(random(1, 1, 4, 8), **options).is_cuda

    @pytest.mark.skipif(torch.__version__ < "2.10", reason="this torch is too old to drop the launch")
    def test_kernel_that_inductor_drops(self):
        def function(x):
            result = torch.empty_like(x)
            add_one[(1,)](x, result, 3, 24)  # which is no power of 2
            return result

        torch.compile(function, fullgraph=True)(random(3))

    def test_attention_with_kernels_forbidden(self):
        attend = torch.compile(lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x), backend="aot_eager")
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            attend(torch.ones(1, 2, 8, 16, device="cuda"))

    @pytest.mark.skipif(torch.__version__ < "2.6", reason="this torch is too old to compile sdpa_kernel")
    @pytest.mark.parametrize("turn", ["compiles it", "reuses it"])
    def test_attention_that_forbids_kernels_itself(self, turn):
        torch.compile(attend_by_flash, backend="aot_eager")(torch.ones(1, 2, 8, 16, device="cuda").half())

    def test_backend_that_reaches_for_the_driver(self):
        torch.compile(lambda x: x.log(), backend=lambda *_: torch._C._cuda_init())(random(3))

    def test_cuda_graphs(self):
        torch.compile(lambda x: x.exp(), mode="reduce-overhead")(random(3))

    @needs_setuptools
    def test_without_a_compiler_for_the_cpu(self):
        with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
            torch.compile(lambda x: x.exp2())(torch.ones(3))
