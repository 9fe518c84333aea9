"""Habits of kernel libraries and their suites. Every test must pass on a virtual GPU."""

import contextlib
import random
import shutil
from pathlib import Path

import numpy
import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from triton_matrix_probe import attempt
from triton_matrix_probe.fake_cuda import device

torch.manual_seed(10086)
DRAWN_AT_IMPORT = torch.randint(1 << 40, (3,), device="cuda")


@contextlib.contextmanager
def replaced(name, kernel):
    library = torch.library.Library("aten", "IMPL")
    library.impl(name, kernel, "CUDA")
    try:
        yield
    finally:
        library._destroy()


@triton.jit
def fill(target, BLOCK: tl.constexpr):
    tl.store(target + tl.arange(0, BLOCK), 1)


def autotuned_fill(**options):
    configs = [triton.Config({"BLOCK": block}) for block in (16, 32)]
    tuner, target = triton.autotune(configs, key=[], **options)(fill), torch.ones(32, device="cuda")
    return lambda: tuner[(1,)](target)


def refuse(*arguments):
    raise NotImplementedError("no zeros here")


def test_seed_that_was_set_at_import():
    assert torch.cuda.initial_seed() == 10086
    assert torch.randint(1 << 40, (3,), device="cuda").tolist() != DRAWN_AT_IMPORT.tolist()


def draw():
    return random.random(), numpy.random.rand(), torch.rand(()).item()


@pytest.fixture(scope="module")
def draws_after_a_seed():
    def seed():
        for generator in (random.seed, numpy.random.seed, torch.manual_seed):
            generator(7)

    seed()
    expected = [draw() for _ in range(3)]
    seed()
    return expected


@pytest.mark.parametrize("turn", range(3))
def test_seed_that_an_earlier_test_set(draws_after_a_seed, turn):
    assert torch.initial_seed() == torch.cuda.initial_seed() == 7
    assert draw() == draws_after_a_seed[turn]


@pytest.mark.parametrize("name", ["add", "add_", "mul", "sub_", "div"])
def test_registered_kernel_is_given_a_number_for_a_tensor(name):
    x, given = torch.ones(3, device="cuda"), []
    with replaced(f"{name}.Tensor", lambda tensor, other, **_: given.append(other) or tensor):
        getattr(x, name)(0.5)
    assert given == [0.5] and type(given[0]) is float


BUILT_FROM = {
    "clone": ("copy_", lambda x: x.clone()),
    "contiguous": ("copy_", lambda x: x.T.contiguous()),
    "cast": ("copy_", lambda x: x.half()),
    "padding": ("fill_.Scalar", lambda x: torch.nn.functional.pad(x, (1, 1), value=2)),
    "ones": ("fill_.Scalar", lambda x: torch.ones(3, device="cuda")),
    "new zeros": ("fill_.Scalar", lambda x: x.new_zeros(3)),
}


@pytest.mark.parametrize(("part", "whole"), BUILT_FROM.values(), ids=BUILT_FROM)
def test_registered_kernel_inside_an_operator_of_torchs(part, whole):
    x, devices = torch.rand(2, 3, device="cuda"), []
    expected = whole(x)
    with replaced(part, lambda target, *_: devices.append(target.device.type) or target):
        result = whole(x)
        torch.ones(3).clone()
    assert devices == ["cuda"]
    assert (result.device, result.shape, result.dtype) == (expected.device, expected.shape, expected.dtype)


@pytest.mark.parametrize("name", ["zero_", "fill_.Scalar"])
def test_autotuner_clears_the_cache_with_a_registered_kernel(name):
    launch = autotuned_fill()
    with replaced(name, refuse), pytest.raises(NotImplementedError, match="no zeros"):
        launch()


def test_autotuner_calls_its_own_benchmark():
    asked = []

    def benchmark(launch, quantiles):
        asked.append(quantiles)
        return triton.testing.do_bench(launch, quantiles=quantiles)

    launch = autotuned_fill(do_bench=benchmark)
    launch()
    launch()
    assert asked == [(0.5, 0.2, 0.8)] * 2


def test_autotuner_tunes_a_repeated_launch_once():
    pruned = []
    launch = autotuned_fill(prune_configs_by={"early_config_prune": lambda each, *_, **__: pruned.append(1) or each})
    launch()
    launch()
    assert pruned == [1]


def test_autotuner_raises_what_its_own_benchmark_does():
    with pytest.raises(TypeError, match="quantiles"):
        autotuned_fill(do_bench=lambda launch: 1.0)()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_autotuner_captures_its_launches_in_a_graph():
    autotuned_fill(use_cuda_graph=True)()
    with pytest.raises(RuntimeError, match="capturing"):
        autotuned_fill(use_cuda_graph=True, pre_hook=lambda *_, **__: torch.cuda.synchronize())()


def test_autotuner_that_has_chosen_clears_nothing():
    launch = autotuned_fill()
    launch()
    with replaced("zero_", refuse):
        launch()


WAITS = {
    "int": lambda x: int(x[0]),
    "move to the host": lambda x: x.to("cpu"),
    "move from the host": lambda x: torch.ones(3).cuda(),
    "tensor from a list": lambda x: torch.tensor([1, 2], device="cuda"),
    "copy": lambda x: x.copy_(torch.ones(3, pin_memory=True)),
    "mask": lambda x: x[x > 0],
    "list of indices": lambda x: x[[0, 1]],
    "put at host indices": lambda x: x.index_put_((torch.arange(3),), x.clone()),
    "pinned indices": lambda x: x[torch.arange(2).pin_memory()],
    "put through a mask": lambda x: x.index_put_((x > 0,), x.clone()),
    "put of the GPU's number through a mask": lambda x: x.index_put_((x > 0,), x.sum()),
    "sum through a mask": lambda x: x.index_put_((x > 0,), torch.tensor(1.0), accumulate=True),
    "put through two masks": lambda x: x.repeat(3, 1).index_put_((x > 0, x > 0), torch.tensor(1.0)),
    "unique": torch.unique,
    "comparison": lambda x: torch.equal(x, x),
    "print": print,
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_waiting_while_a_graph_is_captured(wait):
    x = torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        wait(x)


def test_what_may_be_captured():
    x, index, pinned = torch.ones(3, device="cuda"), torch.arange(3, device="cuda"), torch.ones(3, pin_memory=True)
    graph = torch.cuda.CUDAGraph()
    with pytest.raises(RuntimeError, match="non-default stream"):
        graph.capture_begin()
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        graph.replay()
    with torch.cuda.graph(graph):
        x.copy_(pinned, non_blocking=True).copy_(pinned.cuda(non_blocking=True))
        x[x > 0] = 2
        x[index].repeat_interleave(index, output_size=3)
        torch.nn.functional.one_hot(index, 3)
        assert int(pinned.sum()) == len(pinned.nonzero()) == 3
    graph.replay()


@pytest.mark.parametrize("n", [16, 1600])
def test_fp8_is_moved_and_compared(n):
    x = torch.randn(n, n, device="cuda").to(torch.float8_e4m3fn)
    out = torch.zeros_like(x)
    fill[(1,)](out.view(torch.int8), 16)
    assert torch.equal(torch.cat([x, out]).T.contiguous()[:, :n].T, x)
    torch.testing.assert_close(out.float(), x.float())


def test_scaled_product_before_ada(monkeypatch):
    x, one = torch.ones(16, 16, device="cuda").to(torch.float8_e4m3fn), torch.ones((), device="cuda")
    monkeypatch.setitem(device._facts, "arch", "sm_80")
    with pytest.raises(RuntimeError, match="compute capability"):
        torch._scaled_mm(x, x.T, one, one)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    yield tmp_path
    assert not list(tmp_path.glob("*.lock"))


def test_tritons_cache_is_cleared(own_cache):
    shutil.rmtree(own_cache)
    own_cache.mkdir()
    autotuned_fill()()


def bucket(value):
    if value > 4:
        if value > 6:
            return 7 if value > 7 else 6
        return 5 if value > 5 else 4
    if value > 2:
        return 3 if value > 3 else 2
    return 1 if value > 1 else 0


@pytest.mark.parametrize("expected", range(8))
def test_reference_that_branches_on_floats(expected):
    assert bucket(torch.tensor(expected, device="cuda") + 0.5) == expected


MAY_WAIT = {
    "number at indices": lambda x, index: x.__setitem__(index, torch.tensor(2.0)),
    "number in one element": lambda x, index: x[0, 0].copy_(torch.tensor(2.0)),
    "scalar index": lambda x, index: x[index[0]],
    "fill with the GPU's number": lambda x, index: x.masked_fill(x > 0, x[0, 0]),
    "choice of the CPU's number": lambda x, index: torch.where(x > 0, x, torch.tensor(0.0)),
    "memory that is not pinned": lambda x, index: torch.ones(3).cuda(non_blocking=True),
    "check for errors": lambda x, index: torch.linalg.inv(x),
}
NEVER_WAIT = {
    "number in a row": lambda x, index: x.__setitem__(0, 2.0),
    "choice of a number": lambda x, index: torch.where(x > 0, x, 0.0),
    "histogram of a range": lambda x, index: x.histc(4, 0, 1),
}


@pytest.mark.parametrize("name", [*MAY_WAIT, *NEVER_WAIT])
def test_what_may_wait_while_a_graph_is_captured(name):
    x, index = torch.eye(4, device="cuda"), torch.arange(2, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        {**MAY_WAIT, **NEVER_WAIT}[name](x, index)
    log = attempt.current().guess_log
    doubt, log.unproven = log.unproven, None
    assert (doubt is not None) == (name in MAY_WAIT)


def test_files_of_a_kernel():
    kernel = fill[(1,)](torch.zeros(16, device="cuda"), 16)
    if hasattr(kernel, "metadata_group"):
        assert Path(kernel.metadata_group["fill.ptx"]).read_text() == kernel.asm["ptx"]
        assert {"fill.json", "fill.ttir", "fill.cubin"} <= set(kernel.metadata_group)


def test_machine_code_for_another_gpu():
    source = fill[(1,)](torch.zeros(16, device="cuda"), 16).src
    kernel = triton.compile(source, target=GPUTarget("cuda", 80, 32))
    with pytest.raises(RuntimeError, match="no kernel image is available"):
        kernel._init_handles()
