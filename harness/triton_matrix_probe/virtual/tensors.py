"""Makes CPU tensors say that they are on the GPU, and move to and from it."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe.virtual import guesses, internals, reading, recipes, shapes, unknown
from triton_matrix_probe.virtual.internals import Plain
from triton_matrix_probe.virtual.marks import GPU, HOST, Mark, mark_of, names_gpu, state, storage_of
from triton_matrix_probe.virtual.operators import tensors_in

# Storages whose address the host took, so that a kernel may write to them without being given them.
addressed: weakref.WeakSet[Mark] = weakref.WeakSet()

_real_address = torch.UntypedStorage.data_ptr
_plain_device = Plain.device.__get__


def _says_gpu(tensor: Any) -> bool:
    return mark_of(tensor).gpu and not state.hidden


def _put(tensor: Any, gpu: bool) -> Any:
    mark = mark_of(tensor)
    mark.gpu, mark.place_is_inferred, mark.shared = gpu, False, False
    state.last_on_gpu = gpu
    return tensor


def _moved(tensor: Any, gpu: bool, dtype: Any = None, copy: bool = False, memory_format: Any = None) -> Any:
    was_on_gpu = mark_of(tensor).gpu
    moves = gpu != was_on_gpu and not state.hidden
    result = Plain.to(
        tensor, HOST, dtype or tensor.dtype, False, copy or moves, memory_format=memory_format or torch.preserve_format
    )
    if moves:
        _put(result, gpu)
        if result.grad_fn:
            result.grad_fn.register_hook(
                lambda grads, _: tuple(each if each is None else _moved(each, was_on_gpu) for each in grads)
            )
    return result


def _to(self: Any, *args: Any, copy: bool = False, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and isinstance(args[0], torch.dtype):
        return Plain.to(self, args[0], copy=copy)
    if len(args) > 2 and isinstance(args[-1], bool) and isinstance(args[-2], bool):
        args, copy = args[:-1], args[-1]
    device, dtype, _, memory_format = _parse_to(*args, **kwargs)
    if device is not None and device.type not in ("cpu", "cuda"):
        return Plain.to(self, *args, copy=copy, **kwargs)
    if device is None and self.is_meta:
        return Plain.to(self, *args, copy=copy, **kwargs)
    return _moved(self, mark_of(self).gpu if device is None else names_gpu(device), dtype, copy, memory_format)


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Any, Any, bool, Any]:
    if "other" in kwargs:
        args = (kwargs.pop("other"), *args)
    if args and type(args[0]) is int:
        args = (torch.device("cuda", args[0]), *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs["device"] = torch.device("cuda", kwargs["device"])
    device, dtype, non_blocking, memory_format = internals.parse_to(*args, **kwargs)
    return args[0].device if args and isinstance(args[0], Plain) else device, dtype, non_blocking, memory_format


def _cuda(self: Any, device: Any = None, non_blocking: bool = False, memory_format: Any = None) -> Any:
    return _moved(self, names_gpu(GPU if device is None else device), memory_format=memory_format)


def _cpu(self: Any, memory_format: Any = None) -> Any:
    return _moved(self, False, memory_format=memory_format)


def _type(self: Any, dtype: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    if dtype is None:
        name = Plain.type(self)
        return name.replace("torch.", "torch.cuda.") if _says_gpu(self) else name
    if isinstance(dtype, torch.dtype):
        return Plain.to(self, dtype)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    return _moved(self, ".cuda." in name, getattr(torch, name.rpartition(".")[2]).dtype)


def _pin_memory(self: Any, device: Any = None) -> Any:
    if _says_gpu(self):
        raise RuntimeError(f"cannot pin '{self.type()}' only dense CPU tensors can be pinned")
    pinned = self if mark_of(self).pinned else self.clone()
    mark_of(pinned).pinned = True
    return pinned


def _data_ptr(self: Any) -> int:
    address: int = Plain.data_ptr(self)
    caller = sys._getframe(1).f_globals.get("__name__", "triton.")  # Triton's argument binder has no module
    if guesses.executes or caller.startswith(("triton.", "triton_matrix_probe.")) or not _says_gpu(self):
        return address
    addressed.add(mark_of(self))
    storage = storage_of(self)
    return address and address - _real_address(storage) + _storage_address(storage)


def _storage_address(self: Any) -> int:
    """CUDA aligns to 512 bytes and the CPU to 64. Nothing reads through an address here, so it can be scaled."""
    scaled = getattr(self, "virtual_mark", Mark).gpu and not (guesses.executes or state.hidden)
    return int(_real_address(self) * (8 if scaled else 1))


def _clone_storage(self: Any) -> Any:
    """What `copy.deepcopy` does to a tensor's memory. The copy is worth what the original is."""
    mark = getattr(self, "virtual_mark", Mark())
    with internals.without_dispatch():
        if mark.unknown or mark.recipe:
            clone = shapes.untouched_storage(self.nbytes())
        else:
            clone = torch.UntypedStorage(self.nbytes(), device=self.device).copy_(self)
    clone.virtual_mark = Mark()
    vars(clone.virtual_mark).update(vars(mark), lent=None, shared=False)
    return clone


class hidden:
    """While it lasts, tensors look like the CPU tensors that they are."""

    def __enter__(self) -> None:
        self._before, state.hidden = state.hidden, True

    def __exit__(self, *_: object) -> None:
        state.hidden = self._before


def _holds_unknown(data: Any) -> bool:
    if isinstance(data, (list, tuple)):
        return any(map(_holds_unknown, data))
    if isinstance(data, Plain):
        return bool(mark_of(data).unknown or mark_of(data).recipe)
    return isinstance(data, unknown.Uncomputed)


def _from_data(make: Callable[..., Any], copies: bool) -> Callable[..., Any]:
    """`torch.tensor` and its like, which go to the device without passing the dispatcher."""

    @functools.wraps(make)
    def function(data: Any, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        if len(args) > 1:
            args, device = args[:1], args[1]
        device = internals.default_device() if device is None else device
        if device is not None and not names_gpu(device) and torch.device(device).type != "cpu":
            return make(data, *args, device=device, **kwargs)
        pinned, requires_grad = kwargs.pop("pin_memory", False), kwargs.pop("requires_grad", False)
        if isinstance(data, Plain):
            dtype = args[0] if args else kwargs.get("dtype")
            result = _to(
                data.detach() if copies else data, device=device, dtype=dtype, copy=copies or bool(kwargs.get("copy"))
            )
        else:
            result = _built(make, data, args, kwargs)
            result = _put(result, names_gpu(device)) if copies else _moved(result, names_gpu(device))
        mark_of(result).pinned |= pinned
        return result.requires_grad_() if requires_grad else result

    return function


def _built(make: Callable[..., Any], data: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    first = data
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    # Looking through a long list of plain numbers would take longer than making the tensor.
    doubtful = (
        guesses.attempt.guesses or not isinstance(first, (int, float)) or isinstance(first, unknown.Unknown)
    ) and _holds_unknown(data)
    if doubtful:
        data = _readable(data)
    with hidden():
        result = make(data, *args, device=HOST, **kwargs)
    if doubtful and _holds_unknown(data):
        mark_of(result).forget_values()
    return result


def _readable(data: Any) -> Any:
    for each in tensors_in([data]):
        recipes.materialise(each, reading.STEERING_BUDGET)
    return data


def _new_tensor(self: Any, data: Any, *, dtype: Any = None, device: Any = None, **kwargs: Any) -> Any:
    kwargs.pop("layout", None)
    return torch.tensor(data, dtype=dtype or self.dtype, device=self.device if device is None else device, **kwargs)


def _new(self: Any, *args: Any, device: Any = None) -> Any:
    result = Plain.new(self, *args)
    shares = args and isinstance(args[0], (Plain, torch.UntypedStorage, torch.TypedStorage))
    return result if shares else _put(result, mark_of(self).gpu if device is None else names_gpu(device))


def _from_numpy(make: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make)
    def function(array: Any) -> Any:
        result = make(array)
        if isinstance(array, unknown.Uncomputed):
            mark_of(result).forget_values()
        return result

    return function


def _legacy_type(on_host: Any) -> type:
    """`torch.cuda.FloatTensor` and its like."""

    class Legacy(type):
        def __call__(cls, *args: Any, device: Any = None) -> Any:
            return _cuda(on_host(*args))

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, on_host) and value.is_cuda

    return Legacy(on_host.__name__, (), {"__module__": "torch.cuda", "dtype": on_host.dtype, "is_cuda": True})


def _saved_location(storage: Any) -> str | None:
    return str(GPU) if getattr(storage, "virtual_mark", Mark).gpu else None


def _restored(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    storage.virtual_mark = Mark()
    storage.virtual_mark.gpu = names_gpu(location)
    return storage


def install() -> None:
    torch.serialization.register_package(1, _saved_location, _restored)
    internals.remember_factories()
    members = {
        "device": property(lambda self: GPU if _says_gpu(self) else _plain_device(self)),
        "is_cuda": property(_says_gpu),
        "is_cpu": property(lambda self: self.device.type == "cpu"),
        "get_device": lambda self: 0 if _says_gpu(self) else -1,
        "to": _to,
        "cuda": _cuda,
        "cpu": _cpu,
        "type": _type,
        "type_as": lambda self, other: _to(self, other),
        "new": _new,
        "new_tensor": _new_tensor,
        "pin_memory": _pin_memory,
        "is_pinned": lambda self, device=None: mark_of(self).pinned,
        "record_stream": lambda self, stream: None,
        "data_ptr": _data_ptr,
    }
    for name, member in members.items():
        setattr(torch.Tensor, name, member)
    torch.UntypedStorage.clone, torch.UntypedStorage.data_ptr = _clone_storage, _storage_address
    torch.tensor = _from_data(torch.tensor, copies=True)
    torch.as_tensor = _from_data(torch.as_tensor, copies=False)
    torch.asarray = _from_data(torch.asarray, copies=False)
    torch.from_numpy = _from_numpy(torch.from_numpy)
    internals.replace_parse_to(_parse_to)
    for kind in ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"):
        setattr(torch.cuda, f"{kind}Tensor", _legacy_type(getattr(torch, f"{kind}Tensor")))
