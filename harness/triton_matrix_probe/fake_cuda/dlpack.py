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

# By the address of the tensor's first element: its storage. A capsule keeps that alive.
_exported: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _exporting(export: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(export)
    def function(data: Any, **options: Any) -> Any:
        if isinstance(data, Plain) and not mark_of(data).unusual and data.numel():
            if options.get("dl_device") in (None, data.__dlpack_device__()):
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


def install() -> None:
    internals.replace_dlpack(_exporting, _importing)
