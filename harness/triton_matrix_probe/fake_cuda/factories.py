"""The ways of making a tensor that choose its device without passing the dispatcher."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.fake_cuda import internals, reading, streams
from triton_matrix_probe.fake_cuda.internals import Plain
from triton_matrix_probe.fake_cuda.marks import GPU, HOST, mark_of, names_gpu
from triton_matrix_probe.fake_cuda.operators import tensors_in
from triton_matrix_probe.fake_cuda.tensors import hidden, moved, parse_type, put, to, with_named_device
from triton_matrix_probe.unknowns import guesses, scalars


def _holds_unknown(data: Any) -> bool:
    if isinstance(data, (list, tuple)):
        return any(map(_holds_unknown, data))
    if isinstance(data, Plain):
        return not reading.available([data], sizes=True)
    return isinstance(data, scalars.Uncomputed)


def _from_data(make: Callable[..., Any], copies: bool) -> Callable[..., Any]:
    """`torch.tensor` and its like."""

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
            result = to(
                data.detach() if copies else data, device=device, dtype=dtype, copy=copies or bool(kwargs.get("copy"))
            )
        else:
            result = _built(make, data, args, kwargs)
            result = _placed(result, names_gpu(device)) if copies else moved(result, names_gpu(device))
            streams.wait_for(result)
        mark_of(result).pinned |= pinned
        return result.requires_grad_() if requires_grad else result

    return function


def _taking_capsules(asarray: Callable[..., Any]) -> Callable[..., Any]:
    """Torch would open a DLPack capsule unseen."""

    @functools.wraps(asarray)
    def function(obj: Any, **options: Any) -> Any:
        data = torch.from_dlpack(obj) if type(obj).__name__ == "PyCapsule" else obj
        result = asarray(data, **options)
        if options.get("copy") is False and isinstance(data, Plain):
            if result.device != data.device:
                raise ValueError(f"can't alias tensor from device '{data.device}' to '{result.device}'.")
            if result.dtype != data.dtype:
                raise ValueError(f"can't alias tensor with dtype '{data.dtype}' into dtype '{result.dtype}'.")
        return result

    return function


def _placed(new: Any, gpu: bool) -> Any:
    """A real tensor need not be copied."""
    return moved(new, gpu) if internals.is_tracing() else put(new, gpu)


def _built(make: Callable[..., Any], data: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    first = data
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    # Looking through a long list of plain numbers would take longer than making the tensor.
    plain = type(first) in (int, float) and not attempt.current().guess_log.guesses
    uncomputed = not plain and _holds_unknown(data)
    with hidden():
        result = make(data, *args, device=HOST, **kwargs)
    if uncomputed:
        mark_of(result).forget_values()
    return result


def _new_tensor(self: Any, data: Any, *, dtype: Any = None, device: Any = None, **kwargs: Any) -> Any:
    kwargs.pop("layout", None)
    return torch.tensor(data, dtype=dtype or self.dtype, device=self.device if device is None else device, **kwargs)


def _new(self: Any, *args: Any, device: Any = None) -> Any:
    result = Plain.new(self, *args)
    shares = args and isinstance(args[0], (Plain, torch.UntypedStorage, torch.TypedStorage))
    return result if shares else _placed(result, self.is_cuda if device is None else names_gpu(device))


def _from_numpy(make: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make)
    def function(array: Any) -> Any:
        result = make(array)
        if isinstance(array, scalars.Uncomputed):
            mark_of(result).forget_values()
        return result

    return function


def _sparse(make: Callable[..., Any], position_of_values: int) -> Callable[..., Any]:
    """Torch would make or move its parts without passing the dispatcher."""

    @functools.wraps(make)
    def function(*args: Any, device: Any = None, requires_grad: bool = False, **kwargs: Any) -> Any:
        parts = tensors_in([*args, *kwargs.values()])
        values = args[position_of_values] if len(args) > position_of_values else kwargs.get("values")
        device = internals.default_device() if device is None else device
        if device is None:  # then torch moves no tensor
            device = values.device if isinstance(values, Plain) else None
            if any(each.is_cuda != names_gpu(device) and not mark_of(each).place_is_inferred for each in parts):
                guesses.note_unproven("it makes a sparse tensor of parts that are on different devices")
        gpu = names_gpu(device)
        if internals.is_tracing() or not (gpu or any(each.is_cuda for each in parts)):
            return make(*args, device=device, requires_grad=requires_grad, **kwargs)
        result = make(*args, device=HOST, **kwargs)
        are_there = bool(parts) and all(each.is_cuda == gpu for each in parts)
        result = put(result if are_there else result.clone(), gpu)
        return result.requires_grad_() if requires_grad else result

    return function


def _accept_device_numbers(factories: list[str]) -> None:
    """`device=0` names the machine's accelerator, and some builds of torch look for one before they accept it."""
    with contextlib.suppress(RuntimeError):
        if torch.device(0) == GPU:
            return

    def accepting(make: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(make)(lambda *args, **kwargs: make(*args, **with_named_device(kwargs)))

    for name in [*factories, *(name for name in dir(torch) if name.endswith("_like"))]:
        setattr(torch, name, accepting(getattr(torch, name)))
    for name in ("new_empty", "new_empty_strided", "new_full", "new_ones", "new_zeros"):
        setattr(torch.Tensor, name, accepting(getattr(Plain, name)))


def _legacy_type(on_host: Any) -> type:
    """`torch.cuda.FloatTensor` and its like."""

    class Legacy(type):
        def __call__(cls, *args: Any, device: Any = None) -> Any:
            return moved(on_host(*args), True)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, Plain) and value.type() == f"torch.cuda.{cls.__name__}"

    return Legacy(on_host.__name__, (), {"__module__": "torch.cuda", "dtype": on_host.dtype, "is_cuda": True})


def _set_default_tensor_type(kind: Any) -> None:
    gpu, dtype = parse_type(kind)
    torch.set_default_dtype(dtype)
    torch.set_default_device(GPU if gpu else None)


def install() -> None:
    _accept_device_numbers(internals.factories())
    torch.tensor = _from_data(torch.tensor, copies=True)
    torch.as_tensor = _from_data(torch.as_tensor, copies=False)
    torch.asarray = _taking_capsules(_from_data(torch.asarray, copies=False))
    torch.set_default_tensor_type = _set_default_tensor_type
    torch.from_numpy = _from_numpy(torch.from_numpy)
    for kind in ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"):
        setattr(torch.cuda, f"{kind}Tensor", _legacy_type(getattr(torch, f"{kind}Tensor")))
    internals.narrow_legacy_types(is_excluded=lambda tensor: tensor.is_cuda)
    for layout in ("coo", "csr", "csc", "bsr", "bsc", "compressed"):
        name = f"sparse_{layout}_tensor"
        setattr(torch, name, _sparse(getattr(torch, name), position_of_values=1 if layout == "coo" else 2))
    torch.Tensor.new, torch.Tensor.new_tensor = _new, _new_tensor
