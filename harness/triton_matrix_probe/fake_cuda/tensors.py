"""Makes CPU tensors say that they are on the GPU, and move to and from it."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

import triton_matrix_probe
from triton_matrix_probe import attempt
from triton_matrix_probe.fake_cuda import internals, memory, offsets, shapes, streams
from triton_matrix_probe.fake_cuda.internals import TRACED_GPU, Plain
from triton_matrix_probe.fake_cuda.marks import GPU, HOST, Mark, mark_of, names_gpu, state, storage_of
from triton_matrix_probe.unknowns import guesses
from triton_matrix_probe.unknowns.frames import is_the_suites

# Storages whose address the host took, so that a kernel may write to them without being given them.
addressed: weakref.WeakSet[Mark] = weakref.WeakSet()

_WANT_REAL_ADDRESSES = ("triton.", f"{triton_matrix_probe.__name__}.")
_real_address = torch.UntypedStorage.data_ptr
_plain_device = Plain.device.__get__
_plain_storage_device = torch.UntypedStorage.device.__get__


def _says_gpu(tensor: Any) -> bool:
    return mark_of(tensor).gpu and not state.hidden


def _device(tensor: Any) -> Any:
    if _says_gpu(tensor):
        return GPU
    device = _plain_device(tensor)
    return GPU if device == TRACED_GPU else device


def _is_cuda(tensor: Any) -> bool:
    return bool(_device(tensor) == GPU)


def _is_traced(tensor: Any) -> bool:
    return internals.is_tracing() or internals.is_tracers(tensor)


def put(tensor: Any, gpu: bool) -> Any:
    mark = mark_of(tensor)
    mark.gpu, mark.place_is_inferred, mark.shared = gpu, False, False
    state.last_on_gpu = gpu
    return tensor


def moved(
    tensor: Any, gpu: bool, dtype: Any = None, copy: bool = False, memory_format: Any = None, non_blocking: bool = False
) -> Any:
    if _is_traced(tensor):
        device = None if gpu == _is_cuda(tensor) else GPU if gpu else HOST
        return Plain.to(tensor, device=device, dtype=dtype, copy=copy, memory_format=memory_format)
    was_on_gpu = mark_of(tensor).gpu
    moves = gpu != was_on_gpu and not state.hidden
    if tensor.is_meta:
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")
    if moves and not mark_of(tensor).place_is_inferred and tensor.numel():
        if not non_blocking:
            streams.wait()
        elif gpu and state.captured is not None and not mark_of(tensor).pinned:
            guesses.note_unproven("it copies from memory that is not pinned while a graph is captured")
    # A move is a copy within the CPU, which a library's kernel for copies within the GPU must not take for one.
    with hidden() if moves else contextlib.nullcontext():
        result = Plain.to(
            tensor, dtype or tensor.dtype, copy=copy or moves, memory_format=memory_format or torch.preserve_format
        )
    if moves:
        put(result, gpu)
        mark_of(result).pinned = non_blocking and not gpu
        memory.note(mark_of(result), result.numel() * result.element_size())
        if result.grad_fn:
            result.grad_fn.register_hook(
                lambda grads, _: tuple(each if each is None else moved(each, was_on_gpu) for each in grads)
            )
    return result


def to(self: Any, *args: Any, copy: bool = False, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and isinstance(args[0], torch.dtype):
        return Plain.to(self, args[0], copy=copy)
    if len(args) > 2 and isinstance(args[-1], bool) and isinstance(args[-2], bool):  # non_blocking, copy
        args, copy = args[:-1], args[-1]
    device, dtype, non_blocking, memory_format = _parse_to(*args, **kwargs)
    if device is not None and device.type not in ("cpu", "cuda"):
        return Plain.to(self, *args, copy=copy, **kwargs)
    if device is None:
        return Plain.to(self, *args, copy=copy, **kwargs)
    return moved(self, names_gpu(device), dtype, copy, memory_format, non_blocking)


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Any, Any, bool, Any]:
    if "other" in kwargs:
        args = (kwargs.pop("other"), *args)
    if args and type(args[0]) is int:
        args = (torch.device("cuda", args[0]), *args[1:])
    device, dtype, non_blocking, memory_format = internals.parse_to(*args, **with_named_device(kwargs))
    if args and isinstance(args[0], Plain):
        device = args[0].device
    return device, dtype, non_blocking, memory_format


def with_named_device(options: dict[str, Any]) -> dict[str, Any]:
    device = options.get("device")
    return {**options, "device": torch.device("cuda", device)} if type(device) is int else options


def _cuda(self: Any, device: Any = None, non_blocking: bool = False, memory_format: Any = None) -> Any:
    gpu = names_gpu(GPU if device is None else device)
    return moved(self, gpu, memory_format=memory_format, non_blocking=non_blocking)


def _cpu(self: Any, memory_format: Any = None) -> Any:
    return moved(self, False, memory_format=memory_format)


def _type(self: Any, dtype: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    if dtype is None:
        with internals.without_overrides():  # which would come back here
            name = Plain.type(self)
        return name.replace("torch.", "torch.cuda.") if _is_cuda(self) else name
    if isinstance(dtype, torch.dtype):
        return Plain.to(self, dtype)
    return moved(self, *parse_type(dtype))


def parse_type(kind: Any) -> tuple[bool, Any]:
    """Whether one such as `torch.cuda.FloatTensor` is on the GPU, and its dtype."""
    if kind is torch.Tensor:
        return False, torch.get_default_dtype()
    name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    return ".cuda." in name, getattr(torch, name.rpartition(".")[2]).dtype


def _pin_memory(self: Any, device: Any = None) -> Any:
    if _says_gpu(self):
        raise RuntimeError(f"cannot pin '{self.type()}' only dense CPU tensors can be pinned")
    pinned = self if mark_of(self).pinned else self.clone()
    mark_of(pinned).pinned = True
    return pinned


def _only_on_host(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if _says_gpu(self) and not mark_of(self).place_is_inferred:
            raise TypeError(f"{name} is only implemented on CPU tensors")
        return getattr(Plain, name)(self, *args, **kwargs)

    return method


def _as_subclass(self: Any, kind: type) -> Any:
    # Under a dispatch mode, torch 2.4 gives the alias to the wrong class.
    with internals.without_dispatch():
        return Plain.as_subclass(self, kind)


def _construct(*arguments: Any, **kwargs: Any) -> Any:
    """Under a dispatch mode, torch has made the tensor a plain one by the time that it comes to give it a class."""
    kind, *args = arguments  # Dynamo insists on the signature of torch's own
    if kind is torch.Tensor or internals.is_tracing():
        return Plain.__new__(kind, *args, **kwargs)
    is_alias = len(args) == 1 and not kwargs and isinstance(args[0], Plain)
    source = args[0] if is_alias else Plain.__new__(torch.Tensor, *args, **kwargs)
    with internals.without_dispatch():
        return Plain.__new__(kind, source)


def _data_ptr(self: Any) -> int:
    with internals.without_overrides():
        address: int = Plain.data_ptr(self)
    caller = sys._getframe(1).f_globals.get("__name__", "triton.")  # Triton's argument binder has no module
    if attempt.current().tier.computes_values or caller.startswith(_WANT_REAL_ADDRESSES) or not _says_gpu(self):
        return address
    storage = storage_of(self)
    if not address:
        return 0
    return int(address - _real_address(storage) + _storage_address(storage, sys._getframe(1)))


def _storage_address(self: Any, caller: FrameType | None = None) -> int:
    """CUDA aligns to 512 bytes and the CPU to 64. Nothing reads through an address here, so it can be scaled."""
    scaled = getattr(self, "virtual_mark", Mark).gpu and not (attempt.current().tier.computes_values or state.hidden)
    if scaled:
        addressed.add(self.virtual_mark)
        offsets.note_address(self.virtual_mark, caller or sys._getframe(1))
    return address_shown(self) if scaled else int(_real_address(self))


def _storage_device(self: Any) -> Any:
    """Torch's own code goes on to make tensors on it in ways that would need the driver."""
    says_gpu = getattr(self, "virtual_mark", Mark).gpu and is_the_suites(sys._getframe(1))
    return GPU if says_gpu else _plain_storage_device(self)


def address_shown(storage: Any) -> int:
    """What the host is told for a storage on a virtual GPU."""
    return int(_real_address(storage) * 8)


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
    members = {
        "device": property(_device),
        "is_cuda": property(_is_cuda),
        "is_cpu": property(lambda self: self.device.type == "cpu"),
        "get_device": lambda self: 0 if _is_cuda(self) else -1,
        "to": to,
        "cuda": _cuda,
        "cpu": _cpu,
        "type": _type,
        "type_as": lambda self, other: to(self, other),
        "pin_memory": _pin_memory,
        "is_pinned": lambda self, device=None: mark_of(self).pinned,
        "record_stream": lambda self, stream: None,
        "__new__": staticmethod(_construct),
        "as_subclass": _as_subclass,
        "data_ptr": _data_ptr,
        **{name: _only_on_host(name) for name in ("apply_", "map_", "map2_")},
    }
    for name, member in members.items():
        setattr(torch.Tensor, name, member)
    torch.UntypedStorage.clone, torch.UntypedStorage.data_ptr = _clone_storage, _storage_address
    torch.UntypedStorage.device = property(_storage_device)
    internals.replace_parse_to(_parse_to)
