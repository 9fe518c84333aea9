import functools

import pytest
import torch
import triton
import triton.language as tl
from little_kernels import chained_dots, double, increment, ones, products
from triton.runtime.errors import OutOfResources

TOO_DEEP = 4 if torch.version.hip else 10


def multiply(kernel=products, **options):
    factors = ones(4, 64, 128, dtype=torch.float16)
    return kernel[(1,)](factors, factors, ones(64, 64), 4, **options)


def chain(kernel=chained_dots, **options):
    kernel[(1,)](ones(3, 64, 64, dtype=torch.float16), ones(64, 64), **options)


def tuned(kernel, *configs):
    return triton.autotune([triton.Config(values, **options) for values, options in configs], key=[])(kernel)


def test_plain():
    x, out = ones(64), ones(64)
    increment[(1,)](x, out, 64)
    assert torch.equal(out, x + 1)


def test_no_launch():
    assert ones(4).sum() == 4


def test_an_argument_that_is_only_read_keeps_its_values():
    x, out = ones(64), ones(64)
    increment[(1,)](x, out, 64)
    increment[(1,)](x, out, int(x.sum()) // 2)


def test_abort():
    chain(num_warps=8)


def test_abort_that_the_suite_tries_to_catch():
    with pytest.raises(BaseException):  # noqa: B017
        chain(num_warps=8)


def test_launch_after_an_abort():
    chain(tuned(chained_dots, ({}, {"num_warps": 4}), ({}, {"num_warps": 8})))
    double[(1,)](ones(64), ones(64), 64)


@pytest.fixture(scope="module")
def aborted():
    chain(num_warps=8)


@pytest.mark.parametrize("user", [1, 2])
def test_abort_in_a_shared_fixture(aborted, user):
    pass


def test_too_deep():
    multiply(num_stages=TOO_DEEP)


@functools.cache
def deepest_that_fits():
    for stages in (TOO_DEEP, 2):
        try:
            multiply(num_stages=stages)
        except OutOfResources:
            continue
        return stages


@pytest.mark.parametrize("user", [1, 2])
def test_fallback_that_is_remembered(user):
    multiply(num_stages=deepest_that_fits())


def test_best_config_is_one_that_fits():
    kernel = tuned(products, ({}, {"num_stages": TOO_DEEP}), ({}, {"num_stages": 2}))
    assert multiply(kernel).metadata.num_stages == kernel.best_config.num_stages == 2
    assert len(kernel.cache) == 1


SIZED = tuned(double, ({"N": 2048}, {}), ({"N": 64}, {}), ({"N": 32}, {}))


@pytest.mark.parametrize("user", [1, 2])
def test_every_config_for_every_test(user):
    SIZED[(1,)](ones(2048), ones(2048))


@triton.jit
def misshapen(out):
    pid = tl.program_id(0)
    tl.store(out + tl.arange(0, 3), pid)


def test_error_in_the_source():
    misshapen[(1,)](ones(4))


@triton.jit
def misspelt(out):
    x = tl.load(out + tl.arange(0, 4))
    x = tl.inline_asm_elementwise("bogus.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)
    tl.store(out + tl.arange(0, 4), x)


def test_error_in_the_back_end():
    misspelt[(1,)](ones(4))


@triton.jit(noinline=True)
def store_one(out):
    tl.store(out, 1.0)


@triton.jit
def calls(out):
    store_one(out)


def test_call_that_is_not_inlined():
    out = ones(1) * 0
    calls[(1,)](out)
    assert out.item() == 1


def test_hook_sees_the_error_of_a_config():
    errors = []
    configs = [triton.Config({}, num_stages=stages) for stages in (TOO_DEEP, 2)]
    multiply(triton.autotune(configs, key=[], post_hook=lambda _, exception: errors.append(exception))(products))
    assert isinstance(errors[0], OutOfResources)


@triton.jit
def products_if(a, b, out, n, ALLOWED: tl.constexpr):
    tl.static_assert(ALLOWED)
    products(a, b, out, n)


def test_one_config_is_ruled_out_and_the_other_too_deep():
    multiply(tuned(products_if, ({"ALLOWED": False}, {}), ({"ALLOWED": True}, {"num_stages": TOO_DEEP})))


def test_a_kernel_of_a_hook_is_no_config():
    configs = [triton.Config({}, num_stages=TOO_DEEP + more, pre_hook=lambda _: test_plain()) for more in (0, 1)]
    multiply(triton.autotune(configs, key=[])(products))


@pytest.fixture
def caught():
    with pytest.raises(OutOfResources):
        multiply(num_stages=TOO_DEEP)


def test_repeating_what_a_fixture_caught(caught):
    multiply(num_stages=TOO_DEEP)


STATE = []


def test_step_one():
    STATE.append(2)


def test_step_two_needs_step_one_and_falls_back():
    try:
        multiply(num_stages=TOO_DEEP)
    except OutOfResources:
        multiply(num_stages=STATE[0])


def test_cpu_tensor():
    increment[(1,)](torch.ones(64), ones(64), 64)


def test_too_many_threads():
    increment[(1,)](ones(64), ones(64), 64, num_warps=64)


def test_tall_grid():
    increment[(1, 1, 65536)](ones(64), ones(64), 64)


def test_reading_the_compiled_kernel():
    kernel = increment.warmup(ones(64), ones(64), 64, grid=(1,))
    kernel._init_handles()
    assert isinstance(kernel, triton.compiler.CompiledKernel)
    assert kernel.n_regs > 0 and "tt.store" in kernel.asm["ttir"]


@pytest.mark.xfail(reason="too deep", strict=True)
def test_xfail_that_fails():
    multiply(num_stages=TOO_DEEP)


@pytest.mark.xfail(strict=True)
def test_xfail_that_may_fail_on_a_gpu():
    increment[(1,)](ones(64), ones(64), 64)


def test_rule():
    pytest.skip("unsupported: no such tile")
