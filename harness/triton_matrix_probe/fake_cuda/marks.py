"""What the virtual GPU knows about each storage: where it is said to be, and whether its bytes mean anything."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import torch

from triton_matrix_probe.fake_cuda import forks, internals

if TYPE_CHECKING:
    import weakref

    from triton_matrix_probe.fake_cuda.recipes import Snapshot

GPU = torch.device("cuda", 0)
HOST = torch.device("cpu")

storage_of = internals.Plain.untyped_storage


class Mark:
    """Shared by all views of a storage. Its values are in memory, unless it is `unknown` or has a `recipe`."""

    gpu = False
    # Torch's C++ code makes tensors "on the device of this other one", which arrives here as the CPU.
    place_is_inferred = False
    pinned = False
    # Something other than torch, such as a numpy array, may read the memory, so writes to it cannot wait.
    shared = False
    # Sparse, nested or on the meta device.
    unusual = False

    unknown = False
    recipe: Snapshot | None = None
    # A real GPU would hold other values: its random numbers and its rounding differ.
    inexact = False
    # What a truth test of the values would likely give if the kernels were right.
    hint = True
    # If these are the weights of an attention that a GPU would fuse, how often they have been differentiated.
    attention_derivatives: int | None = None
    # The present values, as the recipes that use them hold them.
    lent: weakref.ref[Snapshot] | None = None

    def forget_values(self) -> None:
        self.unknown, self.recipe, self.hint = True, None, True


class _State(threading.local):
    hidden = False  # tensors look like what they are
    last_on_gpu = False  # where the latest operator ran
    stream: Any = None  # the current one, unless that is the default
    checked_pass: int | None = None  # a backward pass, while all its tensors are known to be where they say
    captured: list[Mark] | None = None  # what a CUDA graph being captured writes
    last_captured = ""  # the name of its latest operator


state = _State()


def mark_of(tensor: Any) -> Mark:
    try:
        return storage_of(tensor).virtual_mark  # type: ignore[no-any-return]
    except (AttributeError, RuntimeError):
        return _first_mark(tensor)


def _first_mark(tensor: Any) -> Mark:
    inner = internals.unwrapped(tensor)
    if inner is not None:
        return mark_of(inner)
    mark = Mark()
    if tensor.layout != torch.strided or internals.is_batch_of_gradients(tensor):
        mark.unusual, mark.place_is_inferred, mark.gpu = True, True, state.last_on_gpu
        return vars(tensor).setdefault("virtual_mark", mark)  # type: ignore[no-any-return]
    mark.shared, mark.unusual = True, tensor.is_meta or tensor.is_nested or tensor.is_quantized
    storage_of(tensor).virtual_mark = mark
    return mark


def names_gpu(device: Any) -> bool:
    """Whether a `device` argument means the GPU. Like CUDA, refuses any but the first."""
    if device is None:
        return False
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and device.index:
        raise RuntimeError("CUDA error: invalid device ordinal")
    if device.type == "cuda":
        forks.use()
    return bool(device.type == "cuda")
