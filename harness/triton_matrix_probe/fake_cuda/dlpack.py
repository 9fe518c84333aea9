"""A tensor that leaves through DLPack and comes back is a view of the one that left, and so shares its mark."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import internals, shapes
from triton_matrix_probe.fake_cuda.internals import Plain
from triton_matrix_probe.fake_cuda.marks import mark_of, storage_of
from triton_matrix_probe.unknowns import guesses

# By the address of the tensor's first element: its storage. A capsule keeps that alive.
_exported: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _exporting(export: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(export)
    def function(data: Any, **options: Any) -> Any:
        if isinstance(data, Plain) and not mark_of(data).unusual:
            if not data.numel():
                if data.is_cuda:
                    guesses.note_refusal("it sends an empty tensor through DLPack, which loses a virtual GPU's device")
            elif options.get("dl_device") in (None, data.__dlpack_device__()):
                data, options = data.clone() if options.get("copy") else data, {}
                _exported[torch.Tensor.data_ptr(data)] = storage_of(data)  # a subclass may have its own
            elif data.is_cuda and options.get("copy") is not False:
                data, options = data.cpu(), {**options, "copy": None}
        return export(data, **options)

    return function


def _importing(take: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(take)
    def function(capsule: Any) -> Any:
        tensor = take(capsule)
        address = tensor.data_ptr()
        storage = _exported.get(address)
        if storage is None:
            return tensor
        with internals.without_dispatch():
            start = shapes.view_of(storage, tensor.dtype, 0, (1,), (1,)).data_ptr()
            offset = (address - start) // tensor.element_size()
            return shapes.view_of(storage, tensor.dtype, offset, tensor.shape, tensor.stride())

    return function


def _torch_is_asking() -> bool:
    return bool(guesses.asker().frames[0].f_globals.get("__name__", "").startswith("torch."))


def _doubting_other_libraries(offer: Callable[..., Any]) -> Callable[..., Any]:
    """They get the CPU's memory, and so accept what they might refuse on a GPU, as NumPy does."""

    @functools.wraps(offer)
    def method(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if tensor.is_cuda and not _torch_is_asking():
            guesses.note_unproven("it hands a GPU's tensor to another library, which sees one on the CPU")
        return offer(tensor, *args, **kwargs)

    return method


def install() -> None:
    torch.Tensor.__dlpack__ = _doubting_other_libraries(torch.Tensor.__dlpack__)
    internals.replace_dlpack(_exporting, _importing)
