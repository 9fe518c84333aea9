"""Torch must behave here as it does with a real GPU. Every test passes on the virtual and interpreter tiers."""

import contextlib
import contextvars
import copy
import io
import random
import sys
import threading

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import rnn
from torch.utils.checkpoint import checkpoint

from triton_matrix_probe import attempt

torch.empty(1 << 24, device="cuda").abs().isinf()  # whose shapes torch works out in Python
IMPORTED_DYNAMO = torch.compiler.disable(lambda: "torch._dynamo" in sys.modules)()
GPU = torch.device("cuda:0")

ON_GPU = {
    "factory": lambda: torch.zeros(3, device="cuda"),
    "factory by index": lambda: torch.zeros(3, device=torch.cuda.current_device()),
    "device by index": lambda: torch.ones(3).to(torch.device(0)),
    "large factory": lambda: torch.randn(300, 300, device="cuda"),
    "arange": lambda: torch.arange(3, device="cuda"),
    "randperm": lambda: torch.randperm(3, device="cuda"),
    "generator": lambda: torch.rand(3, device="cuda", generator=torch.Generator("cuda").manual_seed(1)),
    "tensor": lambda: torch.tensor([1, 2], device="cuda"),
    "tensor of tensors": lambda: torch.tensor([torch.ones(()), torch.ones(())], device="cuda"),
    "as_tensor": lambda: torch.as_tensor(numpy.ones(2), device="cuda"),
    "cuda": lambda: torch.ones(3).cuda(),
    "to index": lambda: torch.ones(3).to(0),
    "to tensor": lambda: torch.ones(3).to(torch.ones(1, device="cuda")),
    "type_as": lambda: torch.ones(3).type_as(torch.ones(1, device="cuda")),
    "legacy type": lambda: torch.cuda.FloatTensor([1.0]),
    "type": lambda: torch.ones(3).type(torch.cuda.HalfTensor),
    "like": lambda: torch.empty_like(torch.ones(3), device="cuda"),
    "new_zeros": lambda: torch.ones(3).cuda().new_zeros(2),
    "new_tensor": lambda: torch.ones(3).cuda().new_tensor([1]),
    "new": lambda: torch.ones(3).cuda().new(2, 2),
    "cast": lambda: torch.ones(3).cuda().half().to(torch.int8).to(dtype=torch.float32),
    "already there": lambda: torch.ones(3).cuda().to("cuda", torch.half),
    "view": lambda: torch.ones(3, 2).cuda().T[1:].reshape(-1),
    "with a host scalar": lambda: torch.tensor(2.0) * torch.ones(3).cuda(),
    "host index": lambda: torch.ones(3).cuda()[torch.tensor([0, 1])],
    "made inside torch": lambda: F.one_hot(torch.arange(3).cuda()),
    "made in torch's Python": lambda: F.normalize(torch.ones(3, 2).cuda()),
    "module": lambda: torch.nn.Linear(2, 2).to("cuda").half().weight.data,
    "module by index": lambda: torch.nn.Linear(2, 2).to(0).weight.data,
    "deep copy": lambda: copy.deepcopy(torch.nn.Linear(99, 99).cuda()).weight.data,
    "out": lambda: torch.add(torch.ones(9999).cuda(), 1, out=torch.empty(0, device="cuda")),
    "sparse": lambda: torch.eye(3).cuda().to_sparse().to_dense(),
    "part of a sparse tensor": lambda: torch.eye(3).cuda().to_sparse_csr().crow_indices(),
    "sparse from lists": lambda: torch.sparse_coo_tensor([[0, 1]], [1.0, 2.0], (3,), device="cuda").to_dense(),
    "DLPack": lambda: torch.from_dlpack(torch.ones(3).cuda()),
    "DLPack capsule": lambda: torch.from_dlpack(torch.to_dlpack(torch.ones(3).cuda())),
    "host mask": lambda: torch.ones(3).cuda()[torch.ones(3) > 0],
    "put at host indices": lambda: torch.ones(3).cuda().index_put_((torch.arange(3),), torch.ones(3).cuda()),
    "pinned": lambda: torch.ones(3, pin_memory=True).to("cuda", non_blocking=True),
    "func.grad": lambda: torch.func.grad(lambda x: (x * torch.ones(3, device=x.device)).sum())(torch.ones(3).cuda()),
}


def zeros_after_work_on_the_gpu():
    torch.ones(3).cuda().sum()
    return torch.zeros(3)


ON_HOST = {
    "factory after work on the GPU": zeros_after_work_on_the_gpu,
    "cpu": lambda: torch.ones(3).cuda().cpu(),
    "to": lambda: torch.ones(3).cuda().to("cpu", torch.half),
    "like": lambda: torch.zeros_like(torch.ones(3).cuda(), device="cpu"),
    "new_ones": lambda: torch.ones(3).cuda().new_ones(2, device="cpu"),
    "copied into": lambda: torch.empty(3).copy_(torch.ones(3).cuda()),
    "put at the GPU's indices": lambda: torch.ones(3).index_put_((torch.arange(3).cuda(),), torch.ones(3)),
    "DLPack": lambda: torch.from_dlpack(torch.ones(3).cuda().cpu()),
    "sparse from a list of values": lambda: torch.sparse_coo_tensor(torch.arange(2)[None], [1.0, 2.0]),
    "sparse, as asked": lambda: torch.sparse_coo_tensor([[0, 1]], torch.ones(2).cuda(), device="cpu"),
    "from_numpy": lambda: torch.from_numpy(numpy.ones(2)),
}


@pytest.mark.parametrize("make", ON_GPU.values(), ids=ON_GPU)
@pytest.mark.parametrize("context", [contextlib.nullcontext(), torch.device("cpu")], ids=["", "default device"])
def test_on_the_gpu(make, context):
    with context:
        x = make()
    assert (type(x), x.device, x.is_cuda, x.is_cpu, x.get_device()) == (torch.Tensor, GPU, True, False, 0)


@pytest.mark.parametrize("make", ON_HOST.values(), ids=ON_HOST)
def test_on_the_host(make):
    x = make()
    assert (x.device, x.is_cuda, x.is_cpu, x.get_device()) == (torch.device("cpu"), False, True, -1)


def test_dynamo_is_not_imported_unasked():
    assert not IMPORTED_DYNAMO


def test_subclass():
    class Tagged(torch.Tensor):
        pass

    x = torch.ones(3).as_subclass(Tagged).cuda().to("cuda", torch.half) * 2
    assert (type(x), x.device, x.type()) == (Tagged, GPU, "torch.cuda.HalfTensor")
    leaf = torch.ones(3, device="cuda", requires_grad=True)
    alias, listed = Tagged(leaf), Tagged([1, 2])
    alias.sum().backward()
    assert (type(alias), alias.device, alias.data_ptr(), leaf.grad.device) == (Tagged, GPU, leaf.data_ptr(), GPU)
    assert (type(listed), listed.is_cuda, listed.tolist()) == (Tagged, False, [1, 2])


def test_storage_is_where_its_tensor_is():
    assert [torch.ones(3, device=each).untyped_storage().device.type for each in ("cuda", "cpu")] == ["cuda", "cpu"]


def test_addresses_are_aligned_as_by_cuda():
    tensors = [torch.ones(n, device="cuda") for n in range(2, 20)]
    assert {(x.data_ptr() % 16, x[1:].data_ptr() - x.untyped_storage().data_ptr()) for x in tensors} == {(0, 4)}


def test_legacy_types_tell_the_device():
    kinds = (torch.FloatTensor, torch.cuda.FloatTensor, torch.cuda.HalfTensor)
    assert [isinstance(torch.ones(3, device="cuda"), each) for each in kinds] == [False, True, False]
    assert [isinstance(torch.ones(3), each) for each in kinds] == [True, False, False]


def test_dlpack_shares_memory():
    x = torch.arange(2_000_000, device="cuda")
    part = torch.from_dlpack(torch.to_dlpack(x[3::2]))
    x += 10
    assert (part[:2].tolist(), part.data_ptr()) == ([13, 15], x[3:].data_ptr())


def test_sparse_tensor_is_with_its_values_unless_there_is_a_default_device():
    parts = torch.arange(2, device="cuda")[None], torch.ones(2).cuda()
    assert torch.sparse_coo_tensor(*parts).device == GPU
    with torch.device("cpu"):
        assert not torch.sparse_coo_tensor(*parts).is_cuda


def test_sparse_tensor_leaves_its_parts_where_they_were():
    values = torch.ones(2)
    sparse = torch.sparse_coo_tensor([[0, 1]], values, device="cuda", requires_grad=True)
    assert (sparse._values().is_cuda, sparse.is_leaf, values.is_cuda) == (True, True, False)


@pytest.mark.parametrize("n", [4, 400])
def test_lengths_of_sequences_stay_on_the_host(n):
    x, lengths = torch.randn(n, 3, 8, device="cuda", requires_grad=True), torch.tensor([2, n, 3])
    packed = rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
    padded, unpacked = rnn.pad_packed_sequence(packed)
    assert [each.is_cuda for each in (packed.data, packed.batch_sizes, padded, unpacked)] == [True, False, True, False]
    assert unpacked.tolist() == [2, n, 3]
    F.ctc_loss(padded.log_softmax(2), torch.ones(3, 1).long().cuda(), unpacked, torch.ones(3).long()).backward()
    assert x.grad.is_cuda
    with pytest.raises(RuntimeError, match="1D CPU int64"):
        rnn.pack_padded_sequence(x, lengths.cuda(), enforce_sorted=False)


NORMALISATIONS = {
    "layer": lambda x, weight: torch.native_layer_norm(x, x.shape[1:], weight, None, 1e-5),
    "batch": lambda x, weight: torch.native_batch_norm(x, weight, None, None, None, True, 0.1, 1e-5),
}


@pytest.mark.parametrize("n", [4, 400])
@pytest.mark.parametrize("normalise", NORMALISATIONS.values(), ids=NORMALISATIONS)
def test_statistics_of_half_precision_are_float32(normalise, n):
    x, weight = (torch.full(size, 3, device="cuda").half().requires_grad_() for size in [(n, n), (n,)])
    y, mean, deviation = normalise(x, weight)
    assert (y.dtype, mean.dtype, deviation.dtype) == (torch.half, torch.float32, torch.float32)
    y.sum().backward()
    assert (mean.round().long().unique().tolist(), weight.grad.long().unique().tolist()) == ([3], [0])


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("n", [4, 1024])
def test_half_precision_norm_of_an_input_that_needs_no_gradient(device, n):
    norm = torch.nn.BatchNorm1d(8).to(device, torch.bfloat16)
    norm(torch.randn(n, 8).to(device, torch.bfloat16)).sum().backward()
    assert norm.bias.grad.long().tolist() == [n] * 8


def test_running_statistics_in_half_precision():
    norm = torch.nn.BatchNorm1d(2, momentum=1.0).cuda().half()
    x = torch.tensor([[2, 6], [4, 8]], device="cuda").half()
    norm(x)
    assert norm.running_mean.long().tolist() == [3, 7]
    assert norm.eval()(x * 3).round().long().tolist() == [[2, 8], [6, 12]]


def test_default_device():
    with torch.device("cuda"):
        assert torch.sparse_coo_tensor([[0]], [1.0]).is_cuda
        assert torch.ones(1).is_cuda and torch.tensor([1]).is_cuda and torch.nn.Linear(1, 1).weight.is_cuda
        assert not torch.ones(1, device="cpu").is_cuda
    assert not torch.ones(1).is_cuda


def test_default_tensor_type():
    torch.set_default_tensor_type(torch.cuda.HalfTensor)
    try:
        assert torch.tensor([1.0]).type() == "torch.cuda.HalfTensor"
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert torch.ones(1).type() == "torch.FloatTensor"


@pytest.mark.parametrize("n", [3, 100])
def test_layers(n):
    x = torch.randn(n, 4, 64, device="cuda", requires_grad=True)
    norm = torch.nn.BatchNorm1d(4)
    layers = [torch.nn.Conv1d(4, 4, 3, padding=1, groups=4), norm, torch.nn.LayerNorm(64), torch.nn.Dropout()]
    layers += [torch.nn.TransformerEncoderLayer(64, 2, 16), torch.nn.LSTM(64, 8)]
    y, _ = torch.nn.Sequential(*layers).cuda()(x)
    F.cross_entropy(y.flatten(0, 1), torch.zeros(n * 4, dtype=torch.long, device="cuda")).backward()
    assert (x.grad.device, x.grad.shape) == (GPU, x.shape)
    assert norm.running_mean.any()


def test_meta_tensors_stay_meta():
    with torch.device("meta"):
        module = torch.nn.Linear(99, 99)
        assert module(torch.ones(99, 99)).half().is_meta
    assert module.to_empty(device="cuda").weight.is_cuda


MIXTURES = {
    "add": torch.add,
    "mm": torch.mm,
    "cat": lambda gpu, host: torch.cat([gpu, host]),
    "equal": torch.equal,
    "allclose": torch.allclose,
    "weight": lambda gpu, host: F.layer_norm(gpu, [3], host[0]),
    "target": lambda gpu, host: F.cross_entropy(gpu, host[0].long()),
    "index": lambda gpu, host: host[gpu[0].long()],
    "mask": lambda gpu, host: gpu.masked_select(host > 0),
    "values to put": lambda gpu, host: gpu.index_put_((gpu[0].long(),), host),
    "running total": lambda gpu, host: host.sum().add_(gpu.sum()),
    "out": lambda gpu, host: torch.sum(gpu, 0, out=host[0]),
}


@pytest.mark.parametrize("mix", MIXTURES.values(), ids=MIXTURES)
def test_devices_that_do_not_mix(mix):
    with pytest.raises(RuntimeError, match="same device"):
        mix(torch.ones(3, 3, device="cuda"), torch.ones(3, 3))


def test_what_cuda_refuses():
    x = torch.ones(3, 3, device="cuda")
    with pytest.raises(RuntimeError, match="invalid device ordinal"), torch.cuda.device(1):
        pass
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        x.to("cuda:1")


@pytest.mark.parametrize("n", [4, 400])
def test_shape_and_dtype_errors(n):
    x = torch.ones(n, n, device="cuda")
    with pytest.raises(RuntimeError, match="must match the size"):
        x + x[:, :3]
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        x @ x[:3]
    with pytest.raises(RuntimeError, match="dtype"):
        x @ x.half()


def test_gradients_return_to_the_device_they_came_from():
    host, gpu = torch.ones(3, requires_grad=True), torch.ones(3, device="cuda", requires_grad=True)
    ((host * host).cuda()[1:].half().sum() + gpu.cpu().sum().cuda()).backward()
    assert (host.grad.is_cuda, gpu.grad.is_cuda) == (False, True)
    assert host.grad.tolist() == [0, 2, 2]


class Custom(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gradient_of, x):
        ctx.gradient_of = gradient_of
        return x.cuda() * 2

    @staticmethod
    def backward(ctx, gradient):
        return None, ctx.gradient_of(gradient)


def test_custom_backward_keeps_to_its_inputs_device():
    host, gpu = torch.ones(3, requires_grad=True), torch.ones(3, device="cuda", requires_grad=True)
    with pytest.raises(RuntimeError, match="CustomBackward returned an invalid gradient at index 0"):
        Custom.apply(lambda gradient: torch.ones(3), gpu).sum().backward()
    with pytest.raises(RuntimeError, match="same device"):
        Custom.apply(lambda gradient: gradient * torch.ones(3), gpu).sum().backward()
    with pytest.raises(RuntimeError, match="expected device cuda:0 but got cpu"):
        Custom.apply(torch.Tensor.cpu, gpu + 1).sum().backward()
    with pytest.raises(RuntimeError, match="expected device cpu but got cuda:0"):
        Custom.apply(torch.Tensor.clone, host).sum().backward()
    Custom.apply(torch.Tensor.cpu, host).sum().backward()
    # Torch moves a gradient without dimensions to where it is needed.
    Custom.apply(lambda gradient: gradient * gpu, gpu).sum().backward(torch.tensor(1.0))
    Custom.apply(lambda gradient: torch.tensor(1.0), gpu.sum()).backward()


class Subclass(torch.Tensor):
    pass


class Split(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gradient_of, x):
        ctx.gradient_of = gradient_of
        return x * 2, x.cpu()

    @staticmethod
    def backward(ctx, *gradients):
        assert [each.is_cuda for each in gradients] == [True, False]
        return None, ctx.gradient_of(*gradients)


@pytest.mark.parametrize("kind", [torch.Tensor, Subclass])
@pytest.mark.parametrize("used", [0, 1])
def test_custom_backward_is_checked_whatever_its_tensors(kind, used):
    x = torch.ones(3, device="cuda", requires_grad=True).as_subclass(kind)
    Split.apply(lambda gpu, host: gpu + host.cuda(), x)[used].sum().backward()
    with pytest.raises(RuntimeError, match="expected device cuda:0 but got cpu"):
        Split.apply(lambda gpu, host: host.as_subclass(kind), x)[used].sum().backward()


def test_gradient_from_a_number_on_the_host_arrives_expanded_on_the_gpu():
    seen = []
    x = torch.ones(3, device="cuda", requires_grad=True)
    Custom.apply(lambda gradient: seen.append((gradient.device, gradient.stride())), x).sum().backward(
        torch.tensor(1.0)
    )
    assert seen == [(GPU, (0,))]


@pytest.mark.parametrize("n", [4, 1024])
def test_statistics_on_the_host_keep_their_dtype(n):
    x = torch.ones(n, 64, dtype=torch.bfloat16, requires_grad=True)
    out, mean, _ = torch.native_layer_norm(x, [64], None, None, 1e-5)
    out.sum().backward()
    assert (mean.dtype, mean.tolist(), x.grad.isfinite().all().item()) == (x.dtype, [[1]] * n, True)


def test_forward_differentiation():
    x = torch.ones(4, device="cuda")
    assert torch.func.jvp(lambda y: y * y, (x,), (x,))[1].long().tolist() == [2] * 4
    assert torch.func.hessian(lambda y: F.layer_norm(y, [4]).softmax(0)[0])(x).device == GPU


def test_array_from_a_capsule():
    x = torch.ones(3, device="cuda")
    assert torch.asarray(torch.to_dlpack(x), dtype=torch.half).device == GPU
    assert torch.asarray(torch.to_dlpack(x), copy=False).data_ptr() == x.data_ptr()
    for change in ({"device": "cpu"}, {"dtype": torch.half}):
        with pytest.raises(ValueError, match="can't alias"):
            torch.asarray(x, copy=False, **change)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient * ctx.saved_tensors[0]


def test_custom_function_of_batched_or_sparse_gradients():
    x = torch.ones(3, device="cuda", requires_grad=True)
    assert torch.autograd.functional.jacobian(Square.apply, x, vectorize=True).device == GPU
    torch.sparse.sum(Square.apply(x.to_sparse())).backward()


def test_custom_function_on_the_host_feeds_the_gpu():
    host, gpu = torch.ones(3, requires_grad=True), torch.zeros(2, 3, device="cuda")
    (gpu.sum() + Square.apply(host).sum()).backward()
    gpu[0] = Square.apply(host)
    (gpu * 2).sum().backward()
    assert host.grad.long().tolist() == [6] * 3


def test_backward_and_threads_see_the_gpu():
    seen = []

    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2, x * 3

        @staticmethod
        def backward(ctx, used, unused):
            seen.extend([used.device, unused.device, torch.empty(1, device=used.device).device])
            return used + unused

    x = torch.ones(3, device="cuda", requires_grad=True)
    checkpoint(lambda x: Pair.apply(x)[0][1:].sum(), x, use_reentrant=False).backward()
    thread = threading.Thread(target=lambda: seen.append((x + torch.ones(3, device="cuda")).device))
    thread.start()
    thread.join()
    assert seen == [GPU] * 4


class Spy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, look):
        ctx.look = look
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        ctx.look()
        return gradient, None


def seen_in_backward(look, device="cuda"):
    seen = []
    Spy.apply(torch.ones(3, device=device, requires_grad=True), lambda: seen.append(look())).sum().backward()
    return seen[0]


def test_backward_has_one_thread_of_its_own():
    here = threading.get_ident()
    assert seen_in_backward(threading.get_ident) == seen_in_backward(threading.get_ident) != here
    assert seen_in_backward(threading.get_ident, "cpu") == here
    with torch.autograd.set_multithreading_enabled(False):
        assert seen_in_backward(threading.get_ident) == here
    nested = seen_in_backward(torch.enable_grad()(lambda: seen_in_backward(threading.get_ident)))
    assert nested == seen_in_backward(threading.get_ident)


def test_backward_gets_only_the_state_that_torch_hands_on():
    local, variable = threading.local(), contextvars.ContextVar("variable", default="unset")
    local.value = "set"
    variable.set("set")
    assert seen_in_backward(lambda: getattr(local, "value", "unset")) == "unset"
    assert seen_in_backward(variable.get) == "unset"
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        assert seen_in_backward(lambda: (x @ x).dtype) == torch.bfloat16
    assert seen_in_backward(lambda: (x @ x).dtype) == torch.float32
    with pytest.raises(ZeroDivisionError):
        seen_in_backward(lambda: 1 / 0)


@contextlib.contextmanager
def replaced(name, key, kernel):
    calls = []
    library = torch.library.Library("aten", "IMPL")
    library.impl(name, lambda *args, **kwargs: calls.append(kwargs) or kernel(*args, **kwargs), key)
    try:
        yield calls
    finally:
        library._destroy()


@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("name", ["neg", "square"], ids=["native", "composite"])
def test_kernel_registered_for_cuda(name, context):
    function, x = getattr(torch, name), torch.tensor([3], device="cuda")
    with context(), replaced(name, "CUDA", lambda x: x + torch.ones(1, dtype=x.dtype, device=x.device)):
        assert (function(x).tolist(), function(x).device) == ([4], GPU)
        assert function(x.cpu()).tolist() in ([-3], [9])
    assert function(x).tolist() in ([-3], [9])


@pytest.mark.skipif(not hasattr(torch.library, "get_kernel"), reason="this torch is too old for get_kernel")
def test_registered_kernel_falls_back_on_torchs():
    original, keys = torch.library.get_kernel("aten::neg", "CUDA"), torch.DispatchKeySet(torch.DispatchKey.CUDA)
    with replaced("neg", "CUDA", lambda x: original.call_boxed(keys, x) * 2):
        assert (-torch.tensor([3], device="cuda")).tolist() == [-6]


def test_kernel_registered_for_a_comparison():
    x = torch.ones(3, device="cuda")
    with replaced("equal", "CUDA", lambda a, b: False):
        assert [torch.equal(x, x), x.equal(x), x.cpu().equal(x.cpu())] == [False, False, True]


def test_kernel_registered_for_backward():
    x = torch.ones(3, device="cuda", requires_grad=True)
    with replaced("tanh_backward", "CUDA", lambda gradient, _: gradient * 7):
        x.tanh().sum().backward()
    assert x.grad.long().tolist() == [7, 7, 7]


def test_kernel_registered_for_autograd():
    x, on_host = torch.zeros(1, device="cuda", requires_grad=True), torch.zeros(1, requires_grad=True)
    with replaced("sin", "AutogradCUDA", lambda x: x * 7):
        x.sin().backward()
        on_host.sin().backward()
    assert (x.grad.long().item(), on_host.grad.item()) == (7, 1)


def test_kernels_registered_for_factories_and_copies():
    with replaced("ones", "CUDA", lambda size, device, **_: torch.full(size, 2, device=device)):
        assert (torch.ones(1, device="cuda").item(), torch.ones(1).item()) == (2, 1)
    with replaced("_to_copy", "CUDA", lambda x, dtype, **_: torch.zeros_like(x, dtype=dtype)):
        x = torch.tensor([5]).cuda()
        assert (x.int().item(), x.cpu().item()) == (0, 5)


def test_generator_is_a_seed_and_an_offset():
    def draw():
        return torch.randint(1 << 40, (3,), device="cuda", generator=generator).tolist()

    generator = torch.Generator("cuda").manual_seed(-2)
    assert generator.get_state().view(torch.int64).tolist() == [-2, 0]
    first, offset, state, twin = draw(), generator.get_offset(), generator.get_state(), copy.deepcopy(generator)
    second = draw()
    assert offset > 0 and offset % 4 == 0 and twin.get_offset() == offset
    assert (generator.set_offset(0) and draw(), generator.set_state(state) and draw()) == (first, second)
    with pytest.raises(RuntimeError, match="multiple of 4"):
        generator.set_offset(3)
    with pytest.raises(RuntimeError, match="device type for generator"):
        torch.rand(1, device="cuda", generator=torch.Generator())
    with pytest.raises(RuntimeError, match="device type for generator"):
        torch.rand(1, generator=generator)
    torch.manual_seed(5)
    assert torch.cuda.get_rng_state().view(torch.int64).tolist() == [5, 0]


def test_only_what_this_build_has():
    def public(value):
        return {name for name in dir(value) if not name.startswith("_")}

    assert public(torch.cuda.get_device_properties(0)) <= public(torch._C._CudaDeviceProperties)
    assert hasattr(torch.cuda.CUDAGraph, "instantiate") == hasattr(torch._C._CUDAGraph, "instantiate")
    with pytest.raises(TypeError):
        torch.cuda.synchronize(0, "and more")


def test_inference_mode():
    with torch.inference_mode():
        x = torch.ones(200, 200, device="cuda").to(torch.half)
        y = F.linear(x, x).T.reshape(-1).contiguous()
        assert (y.device, y.dtype, y.long()[0].item()) == (GPU, torch.half, 200)


def test_autocast_follows_cuda():
    x = torch.ones(4, 4, device="cuda", requires_grad=True)
    with torch.autocast("cuda", torch.bfloat16):
        y = F.linear(x, x)
        dtypes = [each.dtype for each in (y, y.softmax(0), y.sum(), y + y, F.layer_norm(y, [4]), x.cpu() @ x.cpu())]
    assert dtypes == [torch.bfloat16, torch.float32, torch.float32, torch.bfloat16, torch.float32, torch.float32]
    assert (x @ x).dtype == torch.float32
    y.sum().backward()
    assert x.grad.dtype == torch.float32


def test_streams_events_and_properties():
    stream, event = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True)
    with torch.cuda.device(0), torch.cuda.stream(stream):
        assert torch.cuda.current_stream() == stream
        event.record()
    torch.cuda.current_stream().wait_stream(stream)
    torch.cuda.synchronize()
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    properties = torch.cuda.get_device_properties(GPU)
    assert (properties.major, properties.minor) == torch.cuda.get_device_capability()
    assert properties.name == torch.cuda.get_device_name(0)
    assert (torch.version.hip is not None) == properties.gcnArchName.startswith("gfx")


def test_each_thread_has_its_own_current_stream():
    seen = []
    with torch.cuda.stream(stream := torch.cuda.Stream(priority=-1)):
        thread = threading.Thread(target=lambda: seen.append(torch.cuda.current_stream()))
        thread.start()
        thread.join()
        assert seen_in_backward(torch.cuda.current_stream) == stream != torch.cuda.default_stream()
    assert (seen, stream.priority) == ([torch.cuda.current_stream()], -1)


@pytest.mark.parametrize("make", [torch.cuda.Event, torch.Event], ids=["torch.cuda", "torch"])
def test_only_some_events_tell_the_time(make):
    start, end, untimed = make(enable_timing=True), make(enable_timing=True), make()
    start.record()
    untimed.record()
    with pytest.raises((RuntimeError, ValueError), match="enable_timing"):
        start.elapsed_time(untimed)
    end.record()
    end.synchronize()
    assert start.elapsed_time(end) > 0 and isinstance(start, make)


def test_copy_that_does_not_block_is_pinned():
    x = torch.ones(3, device="cuda")
    assert [x.to("cpu", non_blocking=each).is_pinned() for each in (True, False)] == [True, False]


@pytest.mark.skipif(torch.__version__ < "2.6", reason="this torch is too old to name its accelerator")
def test_the_accelerator():
    assert torch.get_device_module() is torch.cuda


@pytest.mark.parametrize("n", [10, 2_000_000])
def test_seeds(n):
    def draw():
        return torch.randint(1 << 40, (n,), device="cuda")[-3:].tolist()

    torch.manual_seed(1)
    first, second, on_host = draw(), draw(), torch.randint(1 << 40, (3,))
    torch.manual_seed(1)
    assert torch.equal(on_host, torch.randint(1 << 40, (3,)))
    with torch.random.fork_rng():
        assert draw() == first
    assert draw() == first != second


def test_what_the_cpu_lacks():
    x = torch.ones(32, 32, device="cuda").to(torch.float8_e4m3fnuz if torch.version.hip else torch.float8_e4m3fn)
    one = torch.ones((), device="cuda")
    product = torch.ops.aten._scaled_mm(x, x.T, scale_a=one, scale_b=one, out_dtype=torch.bfloat16)
    product = product[0] if isinstance(product, tuple) else product
    assert product.dtype == torch.bfloat16 and (product == 32).all()
    q = torch.ones(1, 2, 8, 16, device="cuda", dtype=torch.half)
    if "dtype" in torch.ops.aten.mm.overloads():
        assert torch.mm(q[0, 0], q[0, 0].T, out_dtype=torch.float32).dtype == torch.float32
    assert torch.histc(torch.tensor([0, 2, 2], device="cuda"), 3, 0, 2).tolist() == [1, 0, 2]
    assert torch.fft.rfft(q.float()).shape == (1, 2, 8, 9)


@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.inference_mode])
def test_attention_by_one_kernel(context):
    def attend(dtype, **options):
        with context():
            q = torch.ones(1, 2, 8, 16, device="cuda", dtype=dtype, requires_grad=True)
            return F.scaled_dot_product_attention(q, q, q, **options)

    mask = torch.ones(8, 8, device="cuda") > 0
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            assert attend(torch.float32, attn_mask=mask).device == GPU
        assert attend(torch.half, is_causal=True).requires_grad == (context is contextlib.nullcontext)
        with pytest.warns(UserWarning), pytest.raises(RuntimeError, match="No available kernel"):
            attend(torch.float32)
        with pytest.raises(RuntimeError, match="No available kernel"):
            attend(torch.half, attn_mask=mask)
        with torch.autocast("cuda"):
            assert attend(torch.float32).dtype == torch.half
    assert attend(torch.float64).device == GPU


def test_efficient_attention_keeps_the_heads_of_a_position_together():
    q = torch.ones(1, 2, 8, 16, device="cuda", requires_grad=True)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        F.scaled_dot_product_attention(q, q, q).transpose(1, 2).view(1, 8, 32).sum().backward()


@torch.library.custom_op("virtual_tests::double", mutates_args=(), device_types="cuda")
def double(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    return x + x * torch.ones(1, device=x.device, dtype=x.dtype)


def test_custom_operator_for_cuda_only():
    assert double(torch.arange(3, device="cuda")).tolist() == [0, 2, 4]
    with pytest.raises(NotImplementedError):
        double(torch.arange(3))


@pytest.mark.parametrize(
    "keys", [("CUDA", "CompositeImplicitAutograd"), ("CompositeImplicitAutograd", "CUDA"), ("CUDA", "")]
)
def test_cuda_kernel_beside_a_fallback(keys):
    name = f"first_{keys[0]}_then_{keys[1]}"
    library = torch.library.Library("virtual_tests", "FRAGMENT")
    library.define(f"{name}(Tensor x) -> Tensor")
    for key in keys:
        library.impl(name, (lambda x: x + 1) if key == "CUDA" else (lambda x: x + 2), key)
    operator = getattr(torch.ops.virtual_tests, name)
    assert [operator(torch.arange(1, device=device)).item() for device in ("cuda", "cpu")] == [1, 2]


@pytest.mark.parametrize("size", [8, 64])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_convolution_keeps_the_layout(size, layout):
    x = torch.ones(2, 4, size, size, device="cuda", dtype=torch.half).to(memory_format=layout).requires_grad_()
    y = F.conv2d(x, torch.ones(4, 4, 3, 3, device="cuda", dtype=torch.half))
    (gradient,) = torch.autograd.grad(y, x, torch.ones_like(y))
    assert y.is_contiguous(memory_format=layout) and gradient.is_contiguous(memory_format=layout)


def test_external_stream():
    stream = torch.cuda.Stream()
    assert torch.cuda.ExternalStream(stream.cuda_stream).cuda_stream == stream.cuda_stream


def test_optimizer():
    module = torch.nn.Linear(100, 100).cuda()
    optimizer = torch.optim.AdamW(module.parameters())
    module(torch.ones(2, 100, device="cuda")).sum().backward()
    torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
    optimizer.step()
    assert optimizer.state[module.weight]["exp_avg"].device == GPU


def test_save_and_load():
    file = io.BytesIO()
    torch.save(torch.arange(2_000_000, device="cuda"), file)
    file.seek(0)
    loaded = torch.load(file, weights_only=True)
    assert (loaded.device, loaded[-1].item()) == (GPU, 1_999_999)


def write_through_a_view(a, b):
    a[1::3] += b[:-1:3] + 1
    return a


def overwrite(a, b):
    a[:] = b + 2
    return a


def write_one_element(a, b):
    a[5] = 7
    return a


STEPS = [
    lambda a, b: (a + b) % 1000,
    lambda a, b: a.reshape(-1, 3).T.reshape(-1) + 0,
    lambda a, b: (a > b) * 5 + a,
    lambda a, b: a.cumsum(0) % 1000,
    lambda a, b: a[b % 999],
    write_through_a_view,
    write_one_element,
    overwrite,
]


@pytest.mark.parametrize("seed", range(4))
def test_any_program_gives_numpys_values_whenever_they_are_read(seed):
    chance, n = random.Random(seed), 1_200_000  # long enough to be deferred
    pool = [(numpy.arange(n) % m, torch.arange(n, device="cuda") % m) for m in (7, 11)]
    for _ in range(14):
        step, (a, b) = chance.choice(STEPS), (chance.choice(pool), chance.choice(pool))
        pool.append((step(a[0], b[0]), step(a[1], b[1])))
        if chance.random() < 0.2:
            chance.choice(pool)[1][:1].tolist()
    for want, tensor in pool:
        got = tensor.cpu().numpy()
        assert type(got) is numpy.ndarray and (got == want).all()


def test_split_at_indices_that_were_deferred():
    at = (torch.ones(2, 9000, device="cuda").sum(1) > 0).cumsum(0).cpu()
    assert [len(part) for part in torch.ones(5, device="cuda").tensor_split(at)] == [1, 1, 3]


def is_doubted(work):
    """Whether it would make a test inconclusive. This one still passes."""
    work()
    log = attempt.current().guess_log
    doubt, log.unproven = log.unproven, None
    return doubt is not None


def ones(*size, dtype=torch.float32):
    return torch.ones(size, device="cuda").to(dtype)


def leaf(*size):
    return ones(*size).requires_grad_()


def with_hook(hook):
    x = leaf(3)
    x.register_hook(hook)
    (x * 2).sum().backward()


def twice(function, x):
    (gradient,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
    gradient.sum().backward()


def deterministically(work, **options):
    torch.use_deterministic_algorithms(True, **options)
    try:
        work()
    finally:
        torch.use_deterministic_algorithms(False)


def without_cudnn(work):
    torch.backends.cudnn.enabled = False
    try:
        work()
    finally:
        torch.backends.cudnn.enabled = True


def attend(x):
    return F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)


def recur(x, training=True):
    return torch.nn.GRU(4, 4).cuda().train(training)(x)[0]


DOUBTED = {
    "host scalar as a bound": lambda: ones(3).clamp(min=torch.tensor(0.0)),
    "host scalar as an index": lambda: ones(3).index_select(0, torch.tensor(0)),
    "host scalar in a stack": lambda: torch.stack([ones(), torch.tensor(1.0)]),
    "host storage": lambda: ones(3).set_(torch.ones(3)),
    "host gradient": lambda: setattr(leaf(3), "grad", torch.ones(3)),
    "hook that moves": lambda: with_hook(lambda gradient: gradient.cpu()),
    "sparse with host indices": lambda: torch.sparse_coo_tensor(torch.tensor([[0, 1]]), ones(2), (3,)),
    "deterministic histc": lambda: deterministically(lambda: ones(8).histc()),
    "deterministic weights": lambda: deterministically(lambda: ones(8).long().bincount(ones(8))),
    "deterministic pool": lambda: deterministically(lambda: F.adaptive_avg_pool2d(leaf(1, 5, 5), 2).sum().backward()),
    "product of uint32": lambda: ones(3, dtype=torch.uint32) * ones(3, dtype=torch.uint32),
    "recurrent layer twice": lambda: twice(recur, leaf(3, 2, 4)),
    "recurrent layer not in training": lambda: recur(leaf(3, 2, 4), training=False).sum().backward(),
}
NOT_DOUBTED = {
    "host scalar in arithmetic": lambda: (ones(3) * torch.tensor(2.0)).lerp(ones(3), torch.tensor(0.5)),
    "host scalar to choose": lambda: torch.where(ones(3) > 0, ones(3), torch.tensor(0.0)),
    "host scalar to fill": lambda: ones(3).fill_(torch.tensor(2.0)).masked_fill(ones(3) > 0, torch.tensor(0.0)),
    "host number through a mask": lambda: ones(3).index_put_((ones(3) > 0,), torch.ones(1)),
    "host scalars for each": lambda: torch._foreach_mul_([ones(3)], [torch.tensor(2.0)]),
    "gradient": lambda: setattr(leaf(3), "grad", ones(3)),
    "hook": lambda: with_hook(lambda gradient: gradient * 2),
    "sparse with listed indices": lambda: torch.sparse_coo_tensor([[0, 1]], ones(2), (3,)),
    "deterministic counts": lambda: deterministically(lambda: ones(8).long().bincount().median()),
    "deterministic loss": lambda: deterministically(lambda: F.cross_entropy(leaf(2, 4), ones(2).long()).backward()),
    "only a warning": lambda: deterministically(lambda: ones(8).histc(), warn_only=True),
    "copies of uint32": lambda: torch.cat([ones(3, dtype=torch.uint32)] * 2).long(),
    "resized bytes": lambda: F.interpolate(ones(1, 1, 2, 2).byte(), scale_factor=2),
    "recurrent layer": lambda: recur(leaf(3, 2, 4)).sum().backward(),
    "recurrent layer without cuDNN": lambda: without_cudnn(lambda: twice(recur, leaf(3, 2, 4))),
    "attention": lambda: torch.func.grad(lambda x: attend(x).sum())(ones(1, 1, 8, 16)),
    "attention in float64 twice": lambda: twice(attend, ones(1, 1, 8, 16).double().requires_grad_()),
}


@pytest.mark.parametrize("name", [*DOUBTED, *NOT_DOUBTED])
def test_what_cuda_may_refuse(name):
    assert is_doubted({**DOUBTED, **NOT_DOUBTED}[name]) == (name in DOUBTED)


@pytest.mark.skipif(torch.__version__ < "2.5", reason="this torch is too old to have a softmax for attention")
def test_second_derivative_of_attention():
    assert is_doubted(lambda: twice(attend, leaf(1, 1, 8, 16)))
    with sdpa_kernel(SDPBackend.MATH):
        assert not is_doubted(lambda: twice(attend, leaf(1, 1, 8, 16)))


def test_lists_and_methods_that_keep_to_one_device():
    with pytest.raises(RuntimeError, match="same device"):
        torch._foreach_add_([ones(3)], [torch.ones(3)])
    torch._foreach_add_([ones(3), torch.ones(3)], [ones(3), torch.ones(3)])
    with pytest.raises(TypeError, match="only implemented on CPU"):
        ones(3).apply_(abs)
    if not attempt.current().tier.computes_values:
        with pytest.raises(RuntimeError, match="to be on cpu"):
            ones(3).tensor_split(ones(1).long())


@pytest.mark.skipif(
    not hasattr(torch.cuda, "get_per_process_memory_fraction"), reason="this torch is too old to tell the fraction"
)
def test_fraction_of_the_memory():
    assert torch.cuda.get_per_process_memory_fraction() == 1
    torch.cuda.set_per_process_memory_fraction(0.01)
    try:
        assert torch.cuda.get_per_process_memory_fraction() == 0.01
        if not attempt.current().tier.computes_values:
            with pytest.raises(torch.cuda.OutOfMemoryError):
                torch.empty(4 << 30, dtype=torch.int8, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
