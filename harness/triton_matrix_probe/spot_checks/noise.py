"""Runs the source as another correct compiler might: with other roundings, orders and undefined values.

How far such runs stray from the plain one is how far compiled code may. The roundings are several times a GPU's. Runs
come in pairs with opposite signs, so that a value at the edge of a tie or of a rounding is pushed over it in one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from triton_matrix_probe.compiler.ttir import Operation
from triton_matrix_probe.emulator.lanes import ALL
from triton_matrix_probe.interpreter import libdevice, reductions
from triton_matrix_probe.interpreter.floats import decode, encode
from triton_matrix_probe.interpreter.memory import Memory
from triton_matrix_probe.interpreter.values import Array, expand, is_float, signed, storage, unsigned
from triton_matrix_probe.spot_checks.memory import SparseMemory

# The least by which a rounding moves a value, relative to it. In the narrow types that is half a step.
_ROUNDING = {"f64": 2.0**-44, "f32": 2.0**-21, "f16": 2.0**-11, "bf16": 2.0**-8}
# Casts to fp8 may go through float16, and break ties either way.
_FP8_ROUNDING = 2.0**-8
_TF32_ROUNDING = 2.0**-10
_IEEE = 2  # a dot's `inputPrecision`
_SMALLEST_NORMAL = {"f16": 2.0**-14, "f32": 2.0**-126, "bf16": 2.0**-126}
_LARGEST = {"f16": 65504.0, "bf16": 2.0**128 - 2.0**120, "f32": 2.0**128 - 2.0**104}

_ARITHMETIC = (
    "arith.addf",
    "arith.subf",
    "arith.mulf",
    "arith.divf",
    "arith.remf",
    "math.",
    "tt.precise_",
    "tt.approx_",
)
_FOREIGN = ("tt.extern_elementwise", "tt.elementwise_inline_asm")
_EXACT = ("math.absf", "math.absi", "math.floor", "math.ceil")
_SHOW_EQUALITY = ("arith.cmpf", "arith.subf")
_ROUNDINGS_APART = 32
_EXTREMES = ("arith.maxnumf", "arith.minnumf", "arith.maximumf", "arith.minimumf", "tt.clampf")
_CASTS = ("arith.truncf", "tt.fp_to_fp")
_OVER_ELEMENTS = ("tt.reduce", "tt.scan")
DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")


class Noise:
    def __init__(self, seed: int, run: int) -> None:
        self.has_rounded = False
        self._random = np.random.default_rng([seed, run // 2])
        self._unpaired = np.random.default_rng([seed, run, 0])
        self._sign = -1 if run % 2 else 1
        # Errors that lean one way add up faster than those that do not. tf32 truncates, for one.
        self._leans = run // 2 % 2 == 1
        self._signs: dict[tuple[int, int], int] = {}

    def before(self, operation: Operation, operands: list[Array]) -> list[Array]:
        """An operand is moved anew at each use, since a fused multiply-add takes it unrounded."""
        name, types = operation.name, operation.operand_types
        if name == "tt.reduce":
            axis = operation.number("axis")
            order = self._unpaired.permutation(types[0].shape[axis])
            operands = [expand(value, type.shape).take(order, 1 + axis) for value, type in zip(operands, types)]
        if _rounds(operation):
            operands = [self._moved(operation, place, value) for place, value in enumerate(operands)]
        if name in _SHOW_EQUALITY and self._sign < 0 and types[0].element in ("f32", "f64"):
            return _equal_where_near(operands, types[0].element)
        if name in _CASTS and _is_narrowing(operation):
            return [self._moved(operation, 0, operands[0], operation.result_types[0].element)]
        if name == "tt.dot" and types[0].element == "f32" and operation.number("inputPrecision", _IEEE) != _IEEE:
            return [self._moved(operation, place, operands[place], "tf32") for place in (0, 1)] + operands[2:]
        if name == "tt.atomic_rmw":
            return [operands[0], self._moved(operation, 1, operands[1]), *operands[2:]]
        return operands

    def after(self, operation: Operation, operands: list[Array], results: Sequence[Array]) -> Sequence[Array]:
        name = operation.name
        if _rounds(operation) or name in ("arith.sitofp", "arith.uitofp"):
            results = [self._moved(operation, -1 - place, value) for place, value in enumerate(results)]
        elif name == "tt.dot" and is_float(operation.result_types[0].element):
            return [self._summed_otherwise(operation, operands, results[0])]
        elif any(each.name in _EXTREMES for each in _parts(operation)):
            results = [self._signed_anyhow(value, type.element) for value, type in zip(results, operation.result_types)]
        if may_reorder(operation):
            whole = expand(results[0], operation.result_types[0].shape)
            return [self._unpaired.permuted(whole.reshape(len(whole), -1), axis=1).reshape(whole.shape)]
        if name in UNDEFINED and (lanes := UNDEFINED[name](operation, *operands)) is not None and lanes.any():
            shape = np.broadcast_shapes(lanes.shape, results[0].shape)
            return [np.where(lanes, self.garbage(shape, results[0].dtype), results[0])]
        return results

    def garbage(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """Random bits, or in every other run all ones, which is a NaN in any float type."""
        if dtype == np.dtype(bool):
            return self._unpaired.integers(2, size=shape, dtype=bool)
        count = int(np.prod(shape)) * dtype.itemsize
        content = self._unpaired.bytes(count) if self._sign < 0 else b"\xff" * count
        return np.frombuffer(content, dtype).reshape(shape)

    def order(self, lanes: int) -> Array:
        return self._unpaired.permutation(lanes)

    def _moved(self, operation: Operation, place: int, value: Array, rounded_to: str = "") -> Array:
        """A negative `place` is that of a result."""
        element = (operation.operand_types[place] if place >= 0 else operation.result_types[-1 - place]).element
        if element not in _ROUNDING:
            return value
        numbers = decode(value, element)
        smallest = _SMALLEST_NORMAL.get(element, 0.0)
        if element == "f64" and _is_rough(operation):
            rounded_to = "f32"
        share = _TF32_ROUNDING if rounded_to == "tf32" else _ROUNDING.get(rounded_to or element, _FP8_ROUNDING)
        moved = numbers * (1 + share * self._draw(operation, place, numbers))
        if self._leans and element != "f16":  # Approximate instructions flush what is this small.
            moved = np.where(np.abs(moved) < smallest, 0 * moved, moved)
        return self._signed_anyhow(encode(moved, element), element)

    def _signed_anyhow(self, value: Array, element: str) -> Array:
        """The sign of a NaN or a zero shows in a kernel that takes floats as bits, as `atomic_max` does."""
        if element not in _ROUNDING:
            return value
        numbers = decode(value, element)
        is_open = np.isnan(numbers) | (numbers == 0)
        return encode(np.where(is_open, np.copysign(numbers, self._sign), numbers), element) if is_open.any() else value

    def _summed_otherwise(self, dot: Operation, operands: list[Array], result: Array) -> Array:
        left, right, addend = (
            np.abs(expand(decode(value, type.element), type.shape)) for value, type in zip(operands, dot.operand_types)
        )
        element, bound = dot.result_types[0].element, left @ right + addend
        moved = decode(result, element) + _ROUNDING[element] * self._draw(dot, -1, bound) * bound
        return self._signed_anyhow(encode(moved, element), element)

    def _draw(self, operation: Operation, place: int, like: Array) -> Array:
        """Numbers between 1 and 2 in size."""
        self.has_rounded = True
        drawn = self._random.random(like.shape, np.float32).astype(like.dtype, copy=False)
        if not self._leans:
            return self._sign * np.copysign(1 + np.abs(2 * drawn - 1), drawn - 0.5)
        key = id(operation), place
        if key not in self._signs:
            self._signs[key] = self._sign * int(self._random.choice((-1, 1)))
        return self._signs[key] * (1 + drawn)


class UnorderedMemory(Memory):
    """Atomics come in any order. A load that a GPU does not define finds garbage, and stores that clash leave it."""

    regions: SparseMemory

    def __init__(self, regions: SparseMemory, noise: Noise) -> None:
        super().__init__(regions)
        self._noise = noise

    def load(self, addresses: Array, mask: Array | None, dtype: np.dtype, garbage: Array) -> Array:
        loaded = super().load(addresses, mask, dtype, garbage)
        addresses, on = np.broadcast_arrays(unsigned(addresses), True if mask is None else mask)
        undefined = np.zeros(loaded.shape, bool)
        undefined[on] = self.regions.is_undefined(addresses[on], dtype.itemsize)
        return np.where(undefined, self._noise.garbage(loaded.shape, dtype), loaded) if undefined.any() else loaded

    def store(self, addresses: Array, mask: Array | None, values: Array) -> None:
        """Any lane may win, and a few shuffles would miss one that is alone among many."""
        super().store(addresses, mask, values)
        addresses, on, values = np.broadcast_arrays(unsigned(addresses), True if mask is None else mask, values)
        addresses, values = addresses[on], unsigned(values[on])
        clashing = addresses[self.regions.load(addresses, values.itemsize, ALL) != values]
        self.regions.store(clashing, self._noise.garbage(clashing.shape, values.dtype), ALL)

    def update(self, addresses: Array, mask: Array | None, change: Callable[..., Array], *operands: Array) -> Array:
        lanes = np.broadcast_arrays(addresses, True if mask is None else mask, *operands)
        order = self._noise.order(lanes[0].size)
        shuffled, on, *others = (each.ravel()[order] for each in lanes)
        return super().update(shuffled, on, change, *others)[np.argsort(order)].reshape(addresses.shape)


def _parts(operation: Operation) -> list[Operation]:
    """Itself, or what a reduction combines with. numpy may reduce in one call, with no operation of the region run."""
    return list(operation.walk())[1:] if operation.name in _OVER_ELEMENTS else [operation]


def _rounds(operation: Operation) -> bool:
    """Whether a correct compiler may give other last bits than the interpreter's."""
    names = (each.name for each in _parts(operation))
    return any(name in _FOREIGN or (name.startswith(_ARITHMETIC) and name not in _EXACT) for name in names)


def _equal_where_near(operands: list[Array], element: str) -> list[Array]:
    """Moves of many steps jump over the one value at which two numbers are equal, and on which a GPU may land."""
    left, right = operands
    is_near = np.abs(left - right) < _ROUNDINGS_APART * _ROUNDING[element] * np.abs(left)
    return [left, np.where(is_near, left, right)]


def _is_narrowing(cast: Operation) -> bool:
    return bool(storage(cast.result_types[0].element).itemsize <= storage(cast.operand_types[0].element).itemsize)


def may_reorder(operation: Operation) -> bool:
    if operation.name != "tt.reshape":
        return operation.name == "tt.cat"
    return "allow_reorder" in operation.attributes and "allow_reorder = false" not in operation.attributes


def _is_rough(operation: Operation) -> bool:
    return operation.name == "tt.extern_elementwise" and libdevice.is_rough(operation.text("symbol"))


def _masked_without_other(_: Operation, addresses: Array, *rest: Array) -> Array | None:
    return ~rest[0] if len(rest) == 1 else None


def _masked_out(_: Operation, addresses: Array, operand: Array, *mask: Array) -> Array | None:
    return ~mask[0] if mask else None


def _by_zero(_: Operation, dividend: Array, divisor: Array) -> Array:
    return divisor == 0


def _too_far(_: Operation, value: Array, distance: Array) -> Array:
    return unsigned(distance) >= 8 * value.itemsize


def _outside_the_integers(cast: Operation, value: Array) -> Array:
    bits = 1 if cast.result_types[0].element == "i1" else 8 * storage(cast.result_types[0].element).itemsize
    low, high = (0, 2.0**bits) if cast.name == "arith.fptoui" else (-(2.0 ** (bits - 1)), 2.0 ** (bits - 1))
    whole = np.trunc(decode(value, cast.operand_types[0].element))
    return ~((whole >= low) & (whole < high))


def _outside_fp8(cast: Operation, value: Array) -> Array | None:
    """Some GPUs saturate, and others overflow."""
    source, result = cast.operand_types[0].element, cast.result_types[0].element
    if storage(result).itemsize > 1:
        return None
    return ~(np.abs(decode(value, source)) <= decode(encode(np.array([np.inf]), result), result))


def _not_clamped(clamp: Operation, *operands: Array) -> Array:
    value, low, high = (decode(each, clamp.operand_types[0].element) for each in operands)
    return np.isnan(value) | ~(low <= high)


def _outside_the_source(gather: Operation, source: Array, indices: Array) -> Array:
    return unsigned(indices).astype(np.uint64) >= gather.operand_types[0].shape[gather.number("axis")]


def _outside_the_bins(histogram: Operation, numbers: Array, *mask: Array) -> Array:
    outside = (signed(numbers) < 0) | (numbers.astype(np.int64) >= histogram.result_types[0].shape[0])
    return (outside & mask[0] if mask else outside).any(axis=1, keepdims=True)


def _out_of_range_on_the_way(operation: Operation, value: Array, *_: Array) -> Array | None:
    """A part of a sum or product may overflow, or underflow and then be magnified, although the whole does not."""
    ufunc, type = reductions.lone_ufunc(operation), operation.operand_types[0]
    if ufunc not in (np.add, np.multiply) or type.element not in _LARGEST:
        return None
    axis, step = 1 + operation.number("axis"), -1 if operation.flag("reverse") else 1
    along = (*[slice(None)] * axis, slice(None, None, step))
    sizes = np.abs(expand(decode(value, type.element), type.shape)).astype(np.float64)

    def combined(parts: Array) -> Array:
        return (
            ufunc.reduce(parts, axis) if operation.name == "tt.reduce" else ufunc.accumulate(parts[along], axis)[along]
        )

    if ufunc is np.add:
        # A sum with an infinity or NaN in it is compared as any other that is not finite.
        return combined(np.nan_to_num(sizes, posinf=0)) > _LARGEST[type.element]
    most, least = combined(np.maximum(sizes, 1)), combined(np.minimum(sizes, 1))
    return (most > _LARGEST[type.element]) | ((least < _SMALLEST_NORMAL[type.element]) & (most > 1))


# The lanes of an operation's result that may be anything, given its operands.
UNDEFINED: dict[str, Callable[..., Array]] = {
    "tt.load": _masked_without_other,
    "tt.atomic_rmw": _masked_out,
    **dict.fromkeys(DIVISIONS, _by_zero),
    **dict.fromkeys(("arith.shli", "arith.shrsi", "arith.shrui"), _too_far),
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), _outside_the_integers),
    "tt.fp_to_fp": _outside_fp8,
    "tt.clampf": _not_clamped,
    "tt.gather": _outside_the_source,
    "tt.histogram": _outside_the_bins,
    **dict.fromkeys(_OVER_ELEMENTS, _out_of_range_on_the_way),
}
