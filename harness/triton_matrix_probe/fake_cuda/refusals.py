"""Arguments that torch's CUDA kernels refuse, although the CPU can compute with them.

Releases of torch lift these limits one by one, so most of them prove no failure. They only keep a test from passing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import cuda, determinism, internals, shapes
from triton_matrix_probe.fake_cuda.calls import Call, fills_through_a_mask
from triton_matrix_probe.fake_cuda.operators import MATMULS, tensors_in
from triton_matrix_probe.unknowns import guesses

_TINY_FLOATS = frozenset(
    each
    for each in vars(torch).values()
    if isinstance(each, torch.dtype) and each.is_floating_point and each.itemsize == 1
)
_SCALED_PRODUCTS = ("_scaled_mm", "_scaled_mm_v2")
# Nearly all operators that only move values take them, and few others.
_TAKE_TINY_FLOATS = frozenset(["eq", "ne", "isnan", "where", "_foreach_copy_", *_SCALED_PRODUCTS])
_MOVE_NO_TINY_FLOATS = frozenset(["gather", "flip", "arange", "eye"])
_TAKE_NO_INTEGERS = """_addmm_activation _trilinear convolution avg_pool2d avg_pool3d max_pool2d_with_indices
    max_pool3d_with_indices upsample_bilinear2d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    native_dropout_backward"""
_WIDE_UNSIGNED = frozenset([torch.uint16, torch.uint32, torch.uint64])
# Beside those that only move values.
_KNOWN_FOR_WIDE_UNSIGNED = """eq ne isnan sum cumsum prod cumprod random randint randint_like scatter fill _foreach_copy
    unfold_copy split_with_sizes_copy slice_scatter select_scatter"""
_TAKE_WIDE_UNSIGNED = frozenset(_KNOWN_FOR_WIDE_UNSIGNED.split())
_MOVE_NO_WIDE_UNSIGNED = frozenset(["index", "index_put_", "arange", "eye"])
_HALVES = (torch.float16, torch.bfloat16)
_SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)
_BITWISE = "bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift"
_NEAREST = [f"{kind}{rank}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)]


def check(call: Call) -> None:
    """For an operator on the GPU."""
    rule = _RULES.get(call.op.name.rstrip("_"))
    if torch.are_deterministic_algorithms_enabled():
        determinism.check(call)
    if what := (rule and rule(call)) or _tiny_floats(call) or _wide_unsigned(call):
        guesses.note_unproven(f"torch computes {call.op.name} {what} on a CPU, but is not known to on this GPU")


def _tiny_floats(call: Call) -> str:
    op, dtype = call.op, call.kwargs.get("dtype")
    moves = op.exact and op.name not in _MOVE_NO_TINY_FLOATS and not fills_through_a_mask(op, call.args, call.kwargs)
    if op.blank or moves:
        return ""
    for each in call.tensors:
        if each.dtype in _TINY_FLOATS:
            dtype = each.dtype
    if dtype not in _TINY_FLOATS or op.name in _TAKE_TINY_FLOATS:
        return ""
    return f"of {dtype}" if op.func.namespace == "aten" else ""


def _wide_unsigned(call: Call) -> str:
    op = call.op
    for each in call.tensors:
        if each.dtype in _WIDE_UNSIGNED:
            break
    else:
        return ""
    moves = op.exact and op.name not in _MOVE_NO_WIDE_UNSIGNED
    if moves or not op.reads_values or op.name.rstrip("_") in _TAKE_WIDE_UNSIGNED or op.func.namespace != "aten":
        return ""
    # Beside a floating-point operand, or in a true division, they are converted first.
    has_floats = any(map(shapes.is_floating, call.tensors)) or any(isinstance(value, float) for value in call.args)
    return "" if has_floats or (op.name == "div" and not call.kwargs.get("rounding_mode")) else f"of {each.dtype}"


def _integers(call: Call) -> str:
    return "" if shapes.is_floating(call.tensors[0]) else "of integers"


def _dtypes(*refused: Any) -> Callable[[Call], str]:
    return lambda call: f"of {call.tensors[0].dtype}" if call.tensors[0].dtype in refused else ""


def _integer_product(call: Call) -> str:
    (rows, inner), columns = _size_of_matrix(call.args[0]), _size_of_matrix(call.args[1])[1]
    return "of these sizes" if rows <= 16 or inner % 8 or columns % 8 else ""


def _scaled_product(call: Call) -> str:
    left, right = call.args[:2]
    capability, is_amd = cuda.capability(), cuda.is_amd()
    if not is_amd and capability < (8, 9):
        raise RuntimeError(
            "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9, or ROCm MI300+"
        )
    has_fp8 = not is_amd or (9, 4) <= capability < (10, 0) or capability >= (12, 0)
    has_only_fnuz = is_amd and capability == (9, 4)
    formats = [str(each.dtype) for each in (left, right)]
    if not has_fp8 or any(("fnuz" in each) != has_only_fnuz for each in formats) or all("e5m2" in e for e in formats):
        return f"of {' and '.join(formats)}"
    names = [each.name for each in internals.schema(call.op.func).arguments]
    given = {**dict(zip(names, call.args)), **call.kwargs}
    if not all(map(_is_usual_scale, tensors_in([given.get("scale_a"), given.get("scale_b")]))):
        return "with a scale for each block"
    if given.get("bias") is not None and torch.float32 in (given["bias"].dtype, given.get("out_dtype")):
        return "with a bias in float32"
    if any(size % 16 for size in _size_of_matrix(right)):
        return "of these sizes"
    return "" if left.stride(-1) == right.stride(0) == 1 else "of other than a row-major and a column-major matrix"


def _is_usual_scale(scale: Any) -> bool:
    """One for the whole matrix or for each row. Blackwell also takes one in fp8 for each block."""
    if scale.dtype in _TINY_FLOATS:
        return not cuda.is_amd() and cuda.capability() >= (10, 0)
    return sum(size > 1 for size in scale.shape) <= 1


def _size_of_matrix(tensor: Any) -> tuple[int, int]:
    """The operator itself objects to a tensor that is none."""
    return (tensor.size(0), tensor.size(1)) if tensor.dim() == 2 else (0, 0)


def _normalisation(call: Call) -> str:
    return "with weights of another dtype" if len({each.dtype for each in tensors_in(call.args)}) > 1 else ""


_RULES: dict[str, Callable[[Call], str]] = {
    **dict.fromkeys([*MATMULS, *_TAKE_NO_INTEGERS.split()], _integers),
    **dict.fromkeys(["angle", "igamma", "igammac", "_cdist_forward", "_pdist_forward"], _dtypes(*_HALVES)),
    **dict.fromkeys(_BITWISE.split(), _dtypes(*_HALVES, torch.float32, torch.float64)),
    **dict.fromkeys(_NEAREST, _dtypes(*_SIGNED, *_WIDE_UNSIGNED, torch.bool)),
    **dict.fromkeys(["im2col", "col2im"], _dtypes(*_SIGNED, torch.uint8)),
    "histc": _dtypes(*_HALVES, torch.bool),
    "index_reduce": _dtypes(torch.bool),
    "_softmax": lambda call: _dtypes(torch.bfloat16)(call) if call.args[2] else "",
    **dict.fromkeys(["histogram", "_histogramdd_from_bin_cts", "_histogramdd_from_bin_tensors"], lambda _: "only"),
    "scatter_reduce": lambda call: _dtypes(torch.bool)(call) if call.args[4] != "sum" else "",
    "_int_mm": _integer_product,
    **dict.fromkeys(_SCALED_PRODUCTS, _scaled_product),
    "native_layer_norm": _normalisation,
    "native_group_norm": _normalisation,
}
