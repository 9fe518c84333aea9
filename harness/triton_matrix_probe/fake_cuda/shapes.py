"""The sizes, strides and dtypes of an operator's results, found without computing them."""

from __future__ import annotations

import mmap
from dataclasses import dataclass
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import internals
from triton_matrix_probe.fake_cuda.marks import HOST, storage_of
from triton_matrix_probe.fake_cuda.operators import MATMULS, Operator, tensors_in
from triton_matrix_probe.unknowns.nested import replaced

# Linux refuses one allocation larger than the machine's memory, even if it is never touched, unless told not to count.
_UNRESERVED_BYTES = 1 << 28
_MAP_NORESERVE = 0x4000
_REMEMBERED = 20_000
# Where the input and the weight are among their arguments.
_CONVOLUTIONS = {"convolution": slice(0, 2), "convolution_backward": slice(1, 3)}

_empty_strided = torch.empty_strided
_META = torch.device("meta")


class NoShapeRuleError(Exception):
    """Torch cannot tell this operator's shapes without running it."""


@dataclass(frozen=True)
class Layout:
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: Any
    nbytes: int
    argument: int | None  # the tensor argument that is itself this result

    def allocate(self) -> Any:
        """A tensor whose memory is untouched, and so costs nothing."""
        if self.nbytes < _UNRESERVED_BYTES:
            return _empty_strided(self.size, self.stride, dtype=self.dtype, device=HOST)
        return view_of(untouched_storage(self.nbytes), self.dtype, 0, self.size, self.stride)


@dataclass(frozen=True)
class Prediction:
    results: Any  # what the operator returns, with a Layout for each tensor
    layouts: list[Layout]
    work: int = 0  # roughly, the elements that computing it would touch
    floating: bool = False  # of its results
    integers_only: bool = False  # of its arguments too


_predictions: dict[Any, Prediction] = {}


def untouched_storage(nbytes: int) -> Any:
    if nbytes < _UNRESERVED_BYTES:
        return torch.UntypedStorage(nbytes, device=HOST)
    memory = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    return storage_of(torch.frombuffer(memory, dtype=torch.uint8))


def view_of(storage: Any, dtype: Any, offset: int, size: Any, stride: Any) -> Any:
    return _empty_strided((0,), (1,), dtype=dtype, device=HOST).set_(storage, offset, size, stride)


def predict(op: Operator, args: Any, kwargs: dict[str, Any]) -> Prediction:
    """Raises what the operator would raise about these shapes and dtypes."""
    key = (op, _signature(args), _signature(kwargs.items()) if kwargs else (), torch.get_default_dtype())
    prediction = _predictions.get(key)
    if prediction is None:
        if len(_predictions) > _REMEMBERED:
            _predictions.clear()
        prediction = _predictions[key] = _predict(op, args, kwargs)
    return prediction


def _signature(values: Any) -> tuple[Any, ...]:
    parts: list[Any] = []
    for value in values:
        if isinstance(value, internals.Plain):
            parts.append((value.shape, value.stride(), value.dtype))
        elif isinstance(value, (list, tuple)):
            parts.append(_signature(value))
        else:
            parts.append((type(value), value))
    return tuple(parts)


def _predict(op: Operator, args: Any, kwargs: dict[str, Any]) -> Prediction:
    internals.prefer_native_meta_kernels()
    args, kwargs = replaced((args, kwargs), internals.Plain, on_meta)
    inputs = tensors_in([args, list(kwargs.values())])
    if "device" in kwargs:
        kwargs["device"] = _META
    if op.name in MATMULS and len({each.dtype for each in inputs[-2:]}) > 1 and "out" not in kwargs:
        raise RuntimeError(
            f"expected mat1 and mat2 to have the same dtype, but got: {inputs[-2].dtype} != {inputs[-1].dtype}"
        )
    results = _run_on_meta(op, args, kwargs)
    if op.name in _CONVOLUTIONS and not op.written:
        results = _laid_out_like(args[_CONVOLUTIONS[op.name]], results)
    outputs = tensors_in([results])
    positions = {id(each): at for at, each in enumerate(inputs)} if op.written else {}
    layouts = {
        id(each): Layout(tuple(each.shape), each.stride(), each.dtype, _extent(each), positions.get(id(each)))
        for each in outputs
    }
    touched = inputs + outputs if op.reads_values else outputs
    work = max((each.numel() for each in touched), default=0)
    if op.name in MATMULS:
        right = inputs[-1]
        inner_size = right.shape[-2] if right.dim() > 1 else right.shape[0]
        work = max(work, outputs[0].numel() * inner_size // 16)
    elif "attention" in op.name or "convolution" in op.name:
        work *= 64
    return Prediction(
        results=replaced(results, internals.Plain, lambda each: layouts[id(each)]),
        layouts=[layouts[id(each)] for each in outputs],
        work=work,
        floating=any(map(is_floating, outputs or inputs)),
        integers_only=not any(map(is_floating, inputs + outputs)),
    )


def _laid_out_like(operands: Any, results: Any) -> Any:
    """A convolution puts channels last if its input or weight does. Torch's shape function knows that only of a GPU."""
    rank = operands[0].dim()
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(rank)
    if layout is None or operands[0].dtype == torch.float64:
        return results
    if not any(each.is_contiguous(memory_format=layout) and not each.is_contiguous() for each in operands):
        return results
    return replaced(
        results, internals.Plain, lambda each: each.contiguous(memory_format=layout) if each.dim() == rank else each
    )


def is_floating(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def on_meta(tensor: Any) -> Any:
    return _empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)


def _extent(tensor: Any) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return int((last + 1) * tensor.element_size()) if tensor.numel() else 0


def _run_on_meta(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    for kernel in filter(None, (op.call, internals.python_meta_kernel(op.func))):
        try:
            return kernel(*args, **kwargs)
        except (NotImplementedError, TypeError, AttributeError, AssertionError):
            continue  # a gap in torch's rules, not an objection to the arguments
        except RuntimeError as error:
            if "meta" not in str(error).lower():
                raise
    raise NoShapeRuleError
