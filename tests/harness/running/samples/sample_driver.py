"""What libraries do with Triton's launcher and driver. Each test passes wherever it does not skip."""

import contextlib
import functools
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
import triton.testing
from little_kernels import double, increment, ones, products
from triton.compiler import CompiledKernel
from triton.runtime.errors import OutOfResources

RELEASE = tuple(map(int, triton.__version__.split(".")[:2]))
AMD = bool(torch.version.hip)
TOO_DEEP = 4 if AMD else 10  # Triton 3.9 takes minutes over a deep pipeline for AMD
HOOKS = triton.knobs.runtime if RELEASE >= (3, 4) else CompiledKernel
needs_tma = pytest.mark.skipif(AMD or RELEASE < (3, 4), reason="no TMA descriptors")


def launcher_arguments(*tensors, constexpr=64):
    return (*tensors, constexpr) if RELEASE >= (3, 3) else tensors


def multiply(kernel=products, **options):
    factors = ones(4, 64, 128, dtype=torch.float16)
    return kernel[(1,)](factors, factors, ones(64, 64), 4, **options)


@contextlib.contextmanager
def refused(words):
    """Some HIP launchers go on after an error, and Python then wraps it in another."""
    with pytest.raises((RuntimeError, SystemError)) as caught:
        yield
    assert words in f"{caught.value} {caught.value.__cause__}"


@triton.jit
def count(out, n: tl.int32):
    tl.store(out, n)


@triton.jit
def copy_box(source, out):
    tl.store(out + tl.arange(0, 32)[None, :], source.load([0, 0]))


@triton.jit
def copy_through_descriptor(x, out):
    copy_box(tl.make_tensor_descriptor(x, shape=[1, 32], strides=[32, 1], block_shape=[1, 32]), out)


def test_a_launch_returns_tritons_own_kernel():
    kernel = increment[(1,)](ones(64), ones(64), 64)
    assert kernel.function and kernel.n_regs > 0 and kernel.packed_metadata[0] == 4
    assert type(kernel) is CompiledKernel
    assert type(kernel.run) is triton.runtime.driver.active.launcher_cls
    assert "ttgir" in kernel.asm and "other" not in kernel.asm
    assert "tt.store" in pickle.loads(pickle.dumps(kernel.asm))["ttir"]


def test_the_launcher_checks_each_argument():
    with pytest.raises(TypeError, match="integer"):
        count[(1,)](ones(1), 0.5)
    with pytest.raises(ValueError, match="cpu tensor"):
        increment[(1,)](ones(64), torch.ones(64), 64)
    increment[(1,)](ones(64), torch.ones(64).pin_memory(), 64)


@pytest.mark.skipif(RELEASE >= (3, 7), reason="the launcher does not count its arguments")
def test_a_cached_kernel_takes_the_arguments_of_its_release():
    kernel = increment[(1,)](ones(64), ones(64), 64)
    with pytest.raises(TypeError, match="takes exactly"):
        kernel[(1, 1, 1)](ones(64), ones(64), *([] if RELEASE >= (3, 3) else [64]))


class Strided:
    def __init__(self, tensor):
        self._tensor, self.dtype = tensor, tensor.dtype

    def data_ptr(self):
        return self._tensor.data_ptr()


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, lambda tensor: tensor.data_ptr(), Strided])
def test_what_a_cached_kernel_writes_is_not_left_as_it_was(wrap):
    kernel = increment[(1,)](ones(64), ones(64), 64)
    x, out = ones(64, dtype=torch.float32), ones(64)
    kernel[(1, 1, 1)](*launcher_arguments(x, wrap(out)))
    assert out.int().tolist() == [2] * 64


def test_a_fast_path_calls_the_function_in_c():
    kernel = double[(1,)](ones(64), ones(64), 64)
    launcher, calls = kernel.run, []
    in_c, launcher.launch = launcher.launch, lambda *args: calls.append(args)
    out = ones(64)
    try:
        kernel[(1, 1, 1)](*launcher_arguments(ones(64), out))
    finally:
        launcher.launch = in_c
    out.fill_(1)
    in_c(*calls[0])
    assert out.int().tolist() == [2] * 64


def test_a_hook_sees_each_launch_of_the_real_kernel(monkeypatch):
    seen = []
    monkeypatch.setattr(HOOKS, "launch_enter_hook", lambda metadata: seen.append(metadata.get()["name"]))
    increment[(1,)](ones(16), ones(16), 16)
    double[(1,)](ones(16), ones(16), 16)
    assert seen == ["increment", "double"]


def test_a_benchmark_is_tritons_own_and_brief():
    calls = []
    times = triton.testing.do_bench(lambda: calls.append(increment[(1,)](ones(64), ones(64), 64)), quantiles=[0.5, 0.9])
    assert len(times) == 2 and 1 < len(calls) < 10
    assert repr(times[0]) == "<unknown>"
    with pytest.raises(TypeError):
        triton.testing.do_bench(lambda: None, no_such_option=True)


def test_a_time_is_less_than_that_of_a_config_that_does_not_fit():
    def time(stages):
        with contextlib.suppress(OutOfResources):
            return triton.testing.do_bench(lambda: multiply(num_stages=stages))
        return math.inf

    multiply(num_stages=min((TOO_DEEP, 2, TOO_DEEP + 1), key=time))


class Remembering(triton.runtime.Autotuner):
    best = None

    def run(self, *args, **kwargs):
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        if self.best is None:
            configs = self.prune_configs(kwargs)
            self.best = min(configs, key=lambda config: self._bench(*args, config=config, **kwargs))
        return self.fn.run(*args, **kwargs, **self.best.all_kwargs())


def by_depth():
    return [triton.Config({}, num_stages=stages) for stages in (TOO_DEEP, 2)]


def test_a_librarys_own_tuner_remembers_a_config_that_fits():
    tuner = Remembering(products, products.arg_names, by_depth(), [], None, None)
    multiply(tuner)
    assert multiply(tuner).metadata.num_stages == tuner.best.num_stages


def test_only_a_kernel_that_is_tuned_already_can_be_captured():
    tuned, untuned = (triton.autotune(by_depth(), key=[])(products) for _ in range(2))
    multiply(tuned)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        multiply(tuned)
    with refused("capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        multiply(untuned)


@pytest.mark.parametrize(
    "wait",
    [
        torch.Tensor.item,
        torch.Tensor.tolist,
        torch.Tensor.cpu,
        bool,
        lambda _: torch.cuda.current_stream().synchronize(),
    ],
    ids=["item", "tolist", "cpu", "bool", "stream"],
)
def test_the_host_cannot_wait_during_capture(wait):
    on_gpu, on_host = ones(1), torch.ones(1)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        assert on_host.cpu().item() == 1
    with refused("capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        wait(on_gpu)


@pytest.mark.skipif(AMD and RELEASE < (3, 2), reason="only a depth of 0 is pipelined, so every config fits")
def test_one_thread_tunes_while_another_is_tuning():
    first, second = (triton.autotune(by_depth(), key=[])(products) for _ in range(2))
    factors = ones(4, 64, 128, dtype=torch.float16)
    with ThreadPoolExecutor(1) as thread:
        other = functools.cache(lambda: thread.submit(multiply, second).result())
        first[lambda meta: (1,) if other() else (0,)](factors, factors, ones(64, 64), 4)
    assert TOO_DEEP not in (first.best_config.num_stages, second.best_config.num_stages)


@triton.jit
def store_at(addresses):
    tl.store(tl.load(addresses).to(tl.pointer_type(tl.int32)), 1)


def test_a_store_through_the_address_of_a_storage():
    target = torch.zeros(1, dtype=torch.int32, device="cuda")
    store_at[(1,)](torch.tensor([target.untyped_storage().data_ptr()], device="cuda"))
    assert target.item() == 1


def test_the_largest_grid():
    largest, too_large = ((2**24 - 1,), (2**24,)) if AMD else ((1, 65535), (1, 65536))
    increment[largest](ones(64), ones(64), 64)
    with refused("invalid"):
        increment[too_large](ones(64), ones(64), 64)


@pytest.mark.skipif(RELEASE < (3, 3), reason="no cooperative launches")
def test_the_largest_cooperative_grid():
    fit = torch.cuda.get_device_properties(0).multi_processor_count * (8 if AMD else 16)
    increment[(fit,)](ones(64), ones(64), 64, launch_cooperative_grid=True)
    with refused("too many blocks"):
        increment[(fit + 1,)](ones(64), ones(64), 64, launch_cooperative_grid=True)


@pytest.mark.skipif(AMD, reason="no clusters")
def test_the_largest_cluster():
    increment[(1,)](ones(128), ones(128), 128, num_ctas=8)
    with refused("cluster misconfiguration"):
        increment[(1,)](ones(128), ones(128), 128, num_ctas=32)


@needs_tma
def test_the_driver_checks_a_descriptor():
    from triton.tools.tensor_descriptor import TensorDescriptor

    descriptor = TensorDescriptor.from_tensor(ones(4, 32), [1, 32])
    copy_box[(1,)](descriptor, ones(32))
    descriptor.strides = [33, 1]
    with refused("invalid argument"):
        copy_box[(1,)](descriptor, ones(32))


@needs_tma
def test_each_trial_of_an_autotuner_gets_its_scratch_memory():
    tuned = triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2)], key=[])(copy_through_descriptor)
    with refused("no allocator"):
        tuned[(1,)](ones(32), ones(32))
    sizes = []
    triton.set_allocator(lambda size, *_: sizes.append(size) or ones(size, dtype=torch.int8))
    tuned[(3,)](ones(32), ones(32))
    assert set(sizes) == {3 * 128}


@needs_tma
def test_an_executor_can_read_a_launch(monkeypatch):
    from triton.tools.tensor_descriptor import TensorDescriptor

    from triton_matrix_probe.compiler import binaries
    from triton_matrix_probe.fake_cuda import driver, tensor_maps
    from triton_matrix_probe.tiers import launching

    descriptor, out, seen = TensorDescriptor.from_tensor(ones(4, 32), [1, 32]), ones(32), []
    ptx = launching.kernel_behind(copy_box[(1,)](descriptor, out)).assembly()

    def execute(launch):
        seen.extend([launch.grid, launch.block, *launch.parameters(binaries.parameter_sizes(ptx))])
        raise ZeroDivisionError

    own = driver.run_launcher
    monkeypatch.setattr(driver, "run_launcher", lambda make, tensors, _=None: own(make, tensors, execute))
    with pytest.raises(ZeroDivisionError):
        copy_box[(2, 3)](descriptor, out)
    grid, block, packed, rows, columns, *_ = seen
    fields = tensor_maps.from_bytes(packed)
    assert (grid, block, rows, columns) == ((2, 3, 1), (128, 1, 1), b"\x04\0\0\0", b"\x20\0\0\0")
    assert (fields.sizes, fields.strides, fields.box) == ((32, 4), (128,), (32, 1))
