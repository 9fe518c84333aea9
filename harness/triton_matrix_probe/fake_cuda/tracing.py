"""Lets torch's tracers, on which `torch.compile` and `torch.export` rest, work without a CUDA driver.

They trace with tensors that have a device and no memory. Python is told that those are on `cuda:0`. Torch's C++ code
would call the driver for such a tensor, so it is told `TRACED_GPU`, and whatever it puts there is put on the GPU.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch._subclasses import fake_tensor, functional_tensor
from torch.utils import _python_dispatch

from triton_matrix_probe.fake_cuda import dispatch, imports, internals
from triton_matrix_probe.fake_cuda.internals import TRACED_GPU
from triton_matrix_probe.fake_cuda.marks import GPU

# What `torch.Tensor` was given that a traced tensor needs too. The rest is about values and memory.
_ABOUT_DEVICES = {"device", "is_cuda", "is_cpu", "get_device"} | {
    "to",
    "cuda",
    "cpu",
    "type",
    "type_as",
    "new",
    "new_tensor",
}

_torchs_own_members = {**vars(internals.Plain), **vars(torch.Tensor)}


def install() -> None:
    """After all else that changes `torch.Tensor`."""
    _adapt_members()
    for kind in (fake_tensor.FakeTensorMode, functional_tensor.FunctionalTensorMode):
        _translate_devices(kind)
    fake_tensor.FakeTensor.__torch_dispatch__ = classmethod(
        _translating(fake_tensor.FakeTensor.__torch_dispatch__.__func__)
    )
    imports.after_import({"torch.fx.experimental.proxy_tensor": _adapt_proxies})
    _place_functional_tensors()
    _keep_off_the_driver()
    _keep_the_gpu_among_modes()
    internals.hand_over_higher_order_operators()


def _adapt_members() -> None:
    for name, torchs in _torchs_own_members.items():
        ours = vars(torch.Tensor).get(name, torchs)
        if ours is torchs:
            continue
        if inspect.isfunction(ours):
            ours.__name__ = name  # by which Dynamo knows a tensor's method
        for kind in (fake_tensor.FakeTensor, functional_tensor.FunctionalTensor):
            if name not in _ABOUT_DEVICES and name not in vars(kind):
                setattr(kind, name, torchs)


def _translate_devices(mode: Any) -> None:
    mode.__torch_dispatch__ = _translating(mode.__torch_dispatch__)


def _translating(handler: Callable[..., Any]) -> Callable[..., Any]:
    asks_device = torch.ops.prim.device.default

    @functools.wraps(handler)
    def handle(self: Any, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None) -> Any:
        internals.prefer_python_meta_kernels()
        if kwargs and kwargs.get("device") == TRACED_GPU:
            kwargs = {**kwargs, "device": GPU}
        result = handler(self, func, types, args, kwargs)
        return TRACED_GPU if func is asks_device and result == GPU else result

    return handle


def _place_functional_tensors() -> None:
    """These are not asked for their device, but are made with it."""
    make = torch.Tensor._make_wrapper_subclass

    def translated(value: Any) -> Any:
        return TRACED_GPU if isinstance(value, torch.device) and value.type == GPU.type else value

    def make_wrapper(kind: type, *args: Any, **kwargs: Any) -> Any:
        if kind is functional_tensor.FunctionalTensor or internals.is_tracing():
            args, kwargs = tuple(map(translated, args)), {name: translated(each) for name, each in kwargs.items()}
        return make(kind, *args, **kwargs)

    torch.Tensor._make_wrapper_subclass = staticmethod(make_wrapper)


def _keep_off_the_driver() -> None:
    fake_tensor.FakeTensorMode.avoid_device_init = True
    for name in {"init_cuda_context", "init_gpu_context"} & vars(fake_tensor).keys():
        setattr(fake_tensor, name, lambda *_: None)
    # Before it makes even a traced tensor on a device, torch switches to that device. The CPU's switch does nothing.
    library = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libc10.so"))
    switches = (ctypes.c_void_p * 2).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    cpu, cuda = 0, 1
    switches[cuda] = switches[cpu]


def _keep_the_gpu_among_modes() -> None:
    """A tracer switches dispatch modes off to compute with real tensors, and those need ours."""
    _rebind(_python_dispatch, "_disable_current_modes")
    _rebind(fake_tensor, "unset_fake_temporarily")


def _adapt_proxies(proxy_tensor: Any) -> None:
    _translate_devices(proxy_tensor.ProxyTorchDispatchMode)
    _rebind(proxy_tensor, "maybe_disable_fake_tensor_mode")


def _rebind(owner: Any, name: str) -> None:
    switch_off = getattr(owner, name, None)
    if switch_off is None:
        return

    @contextmanager
    def switch_off_others() -> Iterator[Any]:
        with switch_off() as modes, internals.reentered_if_absent(dispatch.MODE):
            yield modes

    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("torch.") and vars(module).get(name) is switch_off:
            vars(module)[name] = switch_off_others
