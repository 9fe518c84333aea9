"""Every private name of torch that the virtual GPU relies on."""

from __future__ import annotations

import functools
import importlib
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.utils._device
from torch.utils._python_dispatch import TorchDispatchMode

_C = torch._C
_Key = _C.DispatchKey

# The C class under torch.Tensor. Its methods are never replaced, so they tell the truth.
Plain = _C.TensorBase
Generator = _C.Generator
without_dispatch = _C._DisableTorchDispatch
without_overrides = _C.DisableTorchFunction
modes_below = _C._len_torch_dispatch_stack  # inside a handler, which has taken its own mode off the stack
parse_to = _C._nn._parse_to

_libraries: list[Any] = []  # a registration lasts as long as its library


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True


def dispatch_mode(handler: Callable[..., Any]) -> Any:
    # Set after the class is made, or torch would wrap the handler in dynamo, which takes seconds to import.
    _Mode.__torch_dispatch__ = handler
    return _Mode()


def enter_on_this_thread(mode: Any) -> None:
    _C._push_on_torch_dispatch_stack(mode)
    # CUDA tensors carry this key. It stays excluded, and so idle, until autocast is switched on.
    _C._dispatch_tls_set_dispatch_key_included(_Key.AutocastCUDA, True)


@contextmanager
def reentered(mode: Any) -> Iterator[None]:
    """Inside a handler, hands nested operators to `mode` too."""
    _C._push_on_torch_dispatch_stack(mode)
    try:
        yield
    finally:
        _C._pop_torch_dispatch_stack(None)


def is_operator(func: Any) -> bool:
    return isinstance(func, torch._ops.OpOverload)


def schema(func: Any) -> Any:
    return func._schema


def entry_point(func: Any) -> Callable[..., Any]:
    """The operator without its Python wrapper."""
    return func._op  # type: ignore[no-any-return]


def has_kernel(func: Any, *keys: str) -> bool:
    name = func.name()
    return _C._dispatch_has_kernel(name) and any(_C._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys)


def has_python_kernel(func: Any) -> bool:
    prefix = func.name().replace("::", "/")
    keys = ("CUDA", "CPU", "CompositeExplicitAutograd", "")
    return any(f"{prefix}/{key}" in torch.library._impls for key in keys)


def call_backend(func: Any, key: str, args: Any, kwargs: Any) -> Any:
    return func.redispatch(_C.DispatchKeySet(getattr(_Key, key)), *args, **kwargs)


def decompose(func: Any, args: Any, kwargs: Any) -> Any:
    if not is_operator(func):  # one that takes functions, such as flex_attention
        return func.py_kernels[_Key.CompositeExplicitAutograd](*args, **kwargs)
    return func._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)


def python_meta_kernel(func: Any) -> Callable[..., Any] | None:
    return func.py_kernels.get(_Key.Meta)  # type: ignore[no-any-return]


@functools.cache
def prefer_native_meta_kernels() -> None:
    """Uncovers the C++ shape functions that torch hides behind Python ones.

    They are the code that CUDA operators run to lay out their results, are 50 times as fast, and do not import dynamo.
    """
    registrations = importlib.import_module("torch._meta_registrations")
    covering = registrations._meta_lib_dont_use_me_use_register_meta
    names = sorted(key.split("/")[1] for key in covering._op_impls)
    covering._destroy()
    library = torch.library.Library("aten", "IMPL", "Meta")
    _libraries.append(library)
    for name in names:
        func = _aten(name)
        kernel = python_meta_kernel(func)
        native = has_kernel(func, "Meta", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
        if kernel and not native:
            library.m.impl(name, "Meta", kernel)


def _aten(name: str) -> Any:
    packet, _, overload = name.rpartition("::")[2].partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def replace_autocast_kernels(kernel_for: Callable[[Any], Callable[..., Any]]) -> None:
    library = torch.library.Library("aten", "IMPL", "AutocastCUDA")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is being replaced
        for name in _C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"):
            if name.startswith("aten::"):
                library.impl(_aten(name), kernel_for(_aten(name)))


def without_autocast() -> Any:
    return _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_Key.AutocastCUDA))


def in_backward() -> bool:
    return bool(_C._current_graph_task_id() != -1)


def unwrapped(tensor: Any) -> Any:
    """The tensor inside one of torch.func's wrappers, or None."""
    functorch = _C._functorch
    return functorch.get_unwrapped(tensor) if functorch.is_functorch_wrapped_tensor(tensor) else None


def default_device() -> Any:
    """What `torch.set_default_device` or `with torch.device(...)` chose, or None."""
    modes = reversed(torch.overrides._get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, torch.utils._device.DeviceContext)), None)


def factories() -> list[str]:
    """The names in `torch` that take the default device. Call it before replacing any, since torch remembers them."""
    found = torch.utils._device._device_constructors()
    return sorted(each.__name__ for each in found if each is vars(torch).get(str(each.__name__), False))


def disable_torchscript() -> None:
    torch.jit._state.disable()


def stream_and_event_bases() -> tuple[Any, Any]:
    """The classes from which dynamo insists that a device's streams and events derive."""
    old = sys.modules.get("torch._streambase")
    if old and not issubclass(torch.cuda.Event, torch.Event) and issubclass(torch.cuda.Event, old._EventBase):
        return old._StreamBase, old._EventBase
    return torch.Stream, torch.Event


def start_cuda(raw_stream: Callable[..., int]) -> None:
    """Makes torch.cuda believe that it has met its driver."""
    torch.cuda._initialized = True
    torch.cuda._exchange_device = torch.cuda._maybe_exchange_device = lambda index: 0 if index >= 0 else -1
    torch.cuda._sleep = lambda cycles: None
    _C._cuda_getCurrentRawStream = raw_stream
    _C._cuda_getDevice = lambda: 0
    _C._cuda_getDeviceCount = lambda: 1
    _C._cuda_synchronize = _C._cuda_clearCublasWorkspaces = _C._host_emptyCache = lambda: None


def replace_parse_to(parse: Callable[..., Any]) -> None:
    """`Module.to` asks this function which device its arguments name."""
    _C._nn._parse_to = parse


def new_stream(kind: type, device: Any) -> Any:
    return torch.Stream.__new__(kind, device=device) if issubclass(kind, torch.Stream) else object.__new__(kind)


def keep_plain_attention_enabled() -> None:
    """A suite may allow only one of CUDA's fused attention kernels, which would leave the CPU with none."""
    _C._set_sdp_use_math = lambda enabled: None
