"""Constants, arithmetic, comparisons and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from triton_matrix_probe.compiler.ttir import Operation
from triton_matrix_probe.interpreter import libdevice
from triton_matrix_probe.interpreter.floats import decode, encode
from triton_matrix_probe.interpreter.values import Array, is_float, select, signed, storage, unsigned, wrap

Function = Callable[..., Any]
Builder = Callable[[Operation], Function]

ROUND_TOWARD_ZERO = 0


def _constant(operation: Operation) -> Function:
    (result,) = operation.result_types
    literal = operation.text("value", "0").split(" : ")[0].removeprefix("dense<").removesuffix(">")
    if literal in ("true", "false"):
        value = np.array([literal == "true"])
    elif literal.startswith("0x"):
        dtype = storage(result.element)
        value = np.array([int(literal, 16)], f"u{dtype.itemsize}").view(dtype)
    else:
        value = scalar(float(literal) if is_float(result.element) else int(literal), result.element)
    value = value.reshape((1,) * (1 + len(result.shape)))
    return lambda: value


def _undefined(operation: Operation) -> Function:
    (result,) = operation.result_types
    axes = 1 + len(result.shape)
    if result.is_block_pointer:  # It is a row of fields.
        axes += 1
    return lambda: np.zeros((1,) * axes, storage(result.element))


def scalar(number: Any, element: str) -> Array:
    """A Python number as a value that all programs share."""
    if is_float(element):
        return encode(np.array([float(number)]), element)
    return wrap(np.array([int(number) % 2**64], np.uint64), element)


def _on_floats(function: Function, operation: Operation) -> Function:
    """Computes narrow floats in float32 and rounds once, which for + - * / is what exact arithmetic gives."""
    source, result = operation.operand_types[0].element, operation.result_types[0].element
    if source in ("f32", "f64"):
        return function
    if result == "i1":
        return lambda *values: function(*(decode(value, source) for value in values))
    return lambda *values: encode(function(*(decode(value, source) for value in values)), result)


def _on_integers(function: Function, view: Function, operation: Operation) -> Function:
    source, result = operation.operand_types[0].element, operation.result_types[0].element
    if view is signed and "i1" not in (source, result):
        return function
    return lambda *values: wrap(function(*map(view, values)), result)


def _quotient(dividend: Array, divisor: Array) -> Array:
    """Rounds toward zero, where numpy rounds down."""
    return (dividend - np.fmod(dividend, divisor)) // divisor


def _extended_product(view: Function, _: Operation) -> Function:
    return lambda left, right: (left * right, libdevice.high_product(view(left), view(right)).view(left.dtype))


_ORDERS = (np.less, np.less_equal, np.greater, np.greater_equal)
# Both tables follow the numbering of MLIR's predicates.
_INTEGER_PREDICATES = (np.equal, np.not_equal, *_ORDERS, *_ORDERS)
_FIRST_UNSIGNED_PREDICATE = 6
_FLOAT_PREDICATES: dict[int, Function] = {
    1: np.equal,
    2: np.greater,
    3: np.greater_equal,
    4: np.less,
    5: np.less_equal,
    6: lambda left, right: (left < right) | (left > right),
    7: lambda left, right: ~(np.isnan(left) | np.isnan(right)),
    8: lambda left, right: ~((left < right) | (left > right)),
    9: lambda left, right: ~(left <= right),
    10: lambda left, right: ~(left < right),
    11: lambda left, right: ~(left >= right),
    12: lambda left, right: ~(left > right),
    13: np.not_equal,
    14: lambda left, right: np.isnan(left) | np.isnan(right),
}


def _compare_integers(operation: Operation) -> Function:
    predicate = operation.number("predicate")
    compare = _INTEGER_PREDICATES[predicate]
    view = unsigned if predicate >= _FIRST_UNSIGNED_PREDICATE else signed
    return lambda left, right: compare(view(left), view(right))


def _clamp(operation: Operation) -> Function:
    least, most = (np.minimum, np.maximum) if operation.number("propagateNan") else (np.fmin, np.fmax)
    return _on_floats(lambda value, low, high: least(most(value, low), high), operation)


def _cast_integer(view: Function, operation: Operation) -> Function:
    result = operation.result_types[0].element
    return lambda value: wrap(view(value), result)


def _integer_to_float(view: Function, operation: Operation) -> Function:
    result = operation.result_types[0].element
    return lambda value: encode(view(value), result)


def _float_to_integer(kind: str, operation: Operation) -> Function:
    source, result = operation.operand_types[0].element, operation.result_types[0].element
    # NVIDIA converts to at least 16 bits, so a narrower result wraps instead of saturating.
    converted = f"{kind}{max(storage(result).itemsize, 2)}"
    return lambda value: wrap(libdevice.to_integers(decode(value, source), converted), result)


def _cast_float(operation: Operation) -> Function:
    source, result = operation.operand_types[0].element, operation.result_types[0].element
    toward_zero = operation.number("rounding", -1) == ROUND_TOWARD_ZERO
    return lambda value: encode(decode(value, source), result, toward_zero)


def _bitcast(operation: Operation) -> Function:
    dtype = storage(operation.result_types[0].element)
    return lambda value: value.view(dtype)


def _add_pointer(operation: Operation) -> Function:
    pointee = operation.result_types[0].pointee
    assert pointee is not None
    size = storage(pointee.element).itemsize
    return lambda pointer, offset: pointer + np.multiply(signed(offset), size, dtype=np.int64)


def _library_call(operation: Operation) -> Function:
    function = libdevice.find(operation.text("symbol"))
    sources, result = [operand.element for operand in operation.operand_types], operation.result_types[0].element
    store = encode if is_float(result) else wrap
    return lambda *values: store(function(*map(decode, values, sources)), result)


# Each of these is associative, so reductions, scans and atomics can hand a whole axis to numpy.
ASSOCIATIVE_FLOAT = {
    "arith.addf": np.add,
    "arith.mulf": np.multiply,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
}
ASSOCIATIVE_SIGNED = {
    "arith.addi": np.add,
    "arith.muli": np.multiply,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
}
BITWISE = {"arith.andi": np.bitwise_and, "arith.ori": np.bitwise_or, "arith.xori": np.bitwise_xor}

_FLOAT: dict[str, Function] = {
    **ASSOCIATIVE_FLOAT,
    "arith.subf": np.subtract,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "tt.precise_divf": np.divide,
    "tt.approx_divf": np.divide,
    "tt.precise_sqrt": np.sqrt,
    "math.absf": np.abs,
    **{
        f"math.{name}": libdevice.FUNCTIONS[name]
        for name in ("ceil", "cos", "erf", "exp", "exp2", "floor", "fma", "log", "log2", "rsqrt", "sin", "sqrt")
    },
}
_SIGNED: dict[str, Function] = {
    **ASSOCIATIVE_SIGNED,
    "arith.subi": np.subtract,
    "arith.divsi": _quotient,
    "arith.remsi": np.fmod,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "math.absi": np.abs,
}
_UNSIGNED: dict[str, Function] = {
    "arith.divui": np.floor_divide,
    "arith.remui": np.fmod,
    "arith.shrui": np.right_shift,
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
    "tt.mulhiui": libdevice.high_product,
}


def always(function: Function) -> Builder:
    """The builder of an operation whose types and attributes do not matter."""
    return lambda _: function


BUILDERS: dict[str, Builder] = {
    **{name: functools.partial(_on_floats, function) for name, function in _FLOAT.items()},
    **{name: functools.partial(_on_integers, function, signed) for name, function in _SIGNED.items()},
    **{name: functools.partial(_on_integers, function, unsigned) for name, function in _UNSIGNED.items()},
    **{name: always(function) for name, function in BITWISE.items()},
    "arith.constant": _constant,
    "ub.poison": _undefined,
    "llvm.mlir.undef": _undefined,
    "arith.mulsi_extended": functools.partial(_extended_product, signed),
    "arith.mului_extended": functools.partial(_extended_product, unsigned),
    "arith.cmpi": _compare_integers,
    "arith.cmpf": lambda operation: _on_floats(_FLOAT_PREDICATES[operation.number("predicate")], operation),
    "arith.select": always(select),
    "tt.clampf": _clamp,
    "arith.extsi": functools.partial(_cast_integer, signed),
    "arith.extui": functools.partial(_cast_integer, unsigned),
    "arith.trunci": functools.partial(_cast_integer, signed),
    "arith.sitofp": functools.partial(_integer_to_float, signed),
    "arith.uitofp": functools.partial(_integer_to_float, unsigned),
    "arith.fptosi": functools.partial(_float_to_integer, "i"),
    "arith.fptoui": functools.partial(_float_to_integer, "u"),
    **dict.fromkeys(("arith.extf", "arith.truncf", "tt.fp_to_fp"), _cast_float),
    **dict.fromkeys(("arith.bitcast", "tt.bitcast", "tt.int_to_ptr", "tt.ptr_to_int"), _bitcast),
    "tt.addptr": _add_pointer,
    "tt.extern_elementwise": _library_call,
}
