"""Operations on whole tensors: shapes, gathers, histograms and dots."""

from __future__ import annotations

import numpy as np

from triton_matrix_probe.compiler.ttir import Operation
from triton_matrix_probe.interpreter.elementwise import Builder, Function, always
from triton_matrix_probe.interpreter.floats import decode, encode
from triton_matrix_probe.interpreter.values import Array, expand, is_float, pad, unsigned, wrap

# In the order of Triton's ScaleDotElemType.
_SCALED_FORMATS = ("f8E4M3FN", "f8E5M2", "e2m3", "e3m2", "e2m1", "bf16", "f16")
_E2M1_NUMBERS = np.array([sign * size for sign in (1.0, -1.0) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)], np.float32)


def expanded(operation: Operation, values: tuple[Array, ...], programs: int = 1) -> list[Array]:
    """The operands at their full shapes, and all for the same number of programs."""
    programs = max(programs, *map(len, values))
    return [expand(value, type.shape, programs) for value, type in zip(values, operation.operand_types)]


def _range(operation: Operation) -> Function:
    value = np.arange(operation.number("start"), operation.number("end"), dtype=np.int32)[None]
    return lambda: value


def _splat(operation: Operation) -> Function:
    axes = 1 + len(operation.result_types[0].shape)
    return lambda value: pad(value, axes)


def _expand_dims(operation: Operation) -> Function:
    index = (*[slice(None)] * (1 + operation.number("axis")), None)
    return lambda value: value[index]


def _reshape(operation: Operation) -> Function:
    source, result = operation.operand_types[0].shape, operation.result_types[0].shape
    return lambda value: expand(value, source).reshape(len(value), *result)


def _transpose(operation: Operation) -> Function:
    order = [0, *(1 + axis for axis in operation.numbers("order"))]
    return lambda value: value.transpose(order)


def _gather(operation: Operation) -> Function:
    axis = 1 + operation.number("axis")

    def gather(*values: Array) -> Array:
        source, indices = expanded(operation, values)
        # An index out of range is undefined and does not fault; kernels mask such results afterwards.
        return np.take_along_axis(source, indices.astype(np.int64) % source.shape[axis], axis)

    return gather


def _histogram(operation: Operation) -> Function:
    (bins,) = operation.result_types[0].shape

    def histogram(*values: Array) -> Array:
        numbers, *mask = expanded(operation, values)
        counted = unsigned(numbers) < bins
        if mask:
            counted &= mask[0]
        slots = numbers + bins * np.arange(len(numbers))[:, None]
        return np.bincount(slots[counted], minlength=bins * len(numbers)).reshape(-1, bins).astype(np.int32)

    return histogram


def _dot(operation: Operation) -> Function:
    """Multiplies at full precision: tf32 and the like are a matter of the GPU."""
    left_type, right_type, result = operation.operand_types

    def dot(left: Array, right: Array, accumulator: Array) -> Array:
        left = expand(decode(left, left_type.element), left_type.shape)
        right = expand(decode(right, right_type.element), right_type.shape)
        if is_float(result.element):
            return encode(left @ right + decode(accumulator, result.element), result.element)
        # BLAS has no integers, and float64 holds any sum of 8-bit products exactly.
        product = left.astype(np.float64) @ right.astype(np.float64)
        return wrap(product.astype(np.int64) + accumulator, result.element)

    return dot


def _scaled_dot(operation: Operation) -> Function:
    result = operation.result_types[0].element
    has_scales = operation.numbers("operandSegmentSizes")[3:]
    formats = [_SCALED_FORMATS[operation.number(f"{side}_elem_type")] for side in "ab"]
    packed_along_k = [operation.text(f"{side}_k_pack", "true") == "true" for side in ("lhs", "rhs")]
    scale_types = [type.element for type in operation.operand_types[3:]]

    def scaled_dot(*values: Array) -> Array:
        left, right, accumulator, *scales = expanded(operation, values)
        factors = iter(map(_scale_factors, scales, scale_types))
        sides = []
        # With the right side transposed, K is the last axis of both sides and of their scales.
        for codes, format, along_k, scaled in zip((left, right.swapaxes(-1, -2)), formats, packed_along_k, has_scales):
            numbers = _unpack_e2m1(codes, -1 if along_k else -2) if format == "e2m1" else decode(codes, format)
            if scaled:
                factor = next(factors)
                numbers = numbers * factor.repeat(numbers.shape[-1] // factor.shape[-1], -1)
            sides.append(numbers)
        return encode(sides[0] @ sides[1].swapaxes(-1, -2) + decode(accumulator, result), result)

    return scaled_dot


def _unpack_e2m1(codes: Array, axis: int) -> Array:
    pairs = np.stack([unsigned(codes) & 15, unsigned(codes) >> 4], axis)
    shape = list(codes.shape)
    shape[axis] *= 2
    return _E2M1_NUMBERS[pairs].reshape(shape)


def _scale_factors(codes: Array, element: str) -> Array:
    if is_float(element):
        return decode(codes, element)
    exponents = unsigned(codes).astype(np.int32)
    return np.where(exponents == 255, np.nan, np.ldexp(1.0, exponents - 127)).astype(np.float32)


BUILDERS: dict[str, Builder] = {
    "tt.make_range": _range,
    "tt.splat": _splat,
    "tt.unsplat": always(lambda value: value.reshape(len(value))),
    "tt.broadcast": always(lambda value: value),
    "tt.expand_dims": _expand_dims,
    "tt.reshape": _reshape,
    "tt.trans": _transpose,
    "tt.cat": lambda operation: lambda *values: np.concatenate(expanded(operation, values), 1),
    "tt.join": always(lambda *values: np.stack(np.broadcast_arrays(*values), -1)),
    "tt.split": always(lambda value: (value[..., 0], value[..., -1])),
    "tt.gather": _gather,
    "tt.histogram": _histogram,
    "tt.dot": _dot,
    "tt.dot_scaled": _scaled_dot,
}
