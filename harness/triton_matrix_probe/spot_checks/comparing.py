"""Compares what compiled code stored with what its source stores, and tells a difference from noise."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from triton_matrix_probe.emulator.lanes import ALL
from triton_matrix_probe.interpreter.floats import FORMATS, decode
from triton_matrix_probe.interpreter.values import Array, is_float, storage
from triton_matrix_probe.spot_checks import source
from triton_matrix_probe.spot_checks.memory import SparseMemory, address_of
from triton_matrix_probe.spot_checks.noise import Noise
from triton_matrix_probe.spot_checks.reasons import Unchecked
from triton_matrix_probe.spot_checks.source import Sample

NOISY_RUNS = 16
# How many times further than the noisy runs a result may stray.
_MARGIN = 3
# A result that is this near needs no noisy run: a share of itself and of the typical result. Narrow types get a step.
_NEAR = {"f32": 2.0**-18, "f64": 2.0**-42}
_SMALLEST_NORMAL = 2.0**-126
# A mask's filler, such as -1e9, is at least this large, is the same to within this share, and fills this share.
_LEAST_FILLER, _FILLER_WIDTH, _FILLED_SHARE = 256, 2.0**-8, 0.25


@dataclass(frozen=True)
class Difference:
    """The elements of one storage that no noise explains."""

    storage: int
    indices: Array
    found: Array
    expected: Array
    tolerances: Array
    stored: int  # how many elements were compared


class Reference:
    """What the source leaves, plainly and with noise. Configs that differ only in launch options share one."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.plain, self.rounds, self.broken_assumption, self.retyped = source.run(sample)
        self._noisy: list[tuple[SparseMemory, Noise]] = []

    def noisy(self, run: int) -> tuple[SparseMemory, Noise]:
        while len(self._noisy) <= run:
            noise = Noise(self.sample.seed.number, len(self._noisy))
            self._noisy.append((source.run(self.sample, noise).memory, noise))
        return self._noisy[run]

    @functools.cached_property
    def finite_share(self) -> float:
        """Of the elements that it stores."""
        if not self._stored:
            raise Unchecked("the programs that were tried store nothing")
        return float(np.concatenate([np.isfinite(each) for each in self._stored]).mean())

    @functools.cached_property
    def loses_a_tensor(self) -> bool:
        """Whether one gets no finite number, and so would look the same after most faults."""
        return self.sample.source.stores_what_it_loads and not all(np.isfinite(each).any() for each in self._stored)

    @functools.cached_property
    def is_blank(self) -> bool:
        """Whether nothing that it loads shows: each tensor gets one number throughout, or a lone zero."""
        finite = (each[np.isfinite(each)] for each in self._stored)
        varies = any(each.any() if len(each) <= 1 else (each != each[0]).any() for each in finite)
        return self.sample.source.stores_what_it_loads and not varies

    @functools.cached_property
    def _stored(self) -> list[Array]:
        """The numbers, for each storage that gets any."""
        stored = (_Stored(self, place, self.plain).expected for place in range(len(self.sample.elements)))
        return [each for each in stored if len(each)]


def difference(reference: Reference, left: SparseMemory) -> Difference | None:
    """In the first storage that has one. Noisy runs are made only while something is unexplained."""
    storages = [_Stored(reference, place, left) for place in range(len(reference.sample.elements))]
    is_obscured = any(each.is_obscured() for each in storages)
    storages = [each for each in storages if each.wrong().any()]
    for run in range(NOISY_RUNS + 1):
        if not any(each.wrong().any() for each in storages):
            if not all(each.tells_something() for each in storages):
                raise Unchecked("its results are undefined, or rounding decides them")
            if is_obscured:
                raise Unchecked("it stores another type in a tensor of floats")
            return None
        for each in storages if run < NOISY_RUNS else ():
            each.allow_for(*reference.noisy(run))
    return next(each.difference() for each in storages if each.wrong().any())


class _Stored:
    """The elements of one storage that either side stored to."""

    def __init__(self, reference: Reference, place: int, left: SparseMemory) -> None:
        self._place = place
        self._element = reference.sample.elements[place]
        self._is_retyped = place in reference.retyped
        self._dtype = storage(self._element if self._element != "i1" else "i8")
        self.addresses = reference.plain.stored(place, self._dtype.itemsize)
        if not np.array_equal(others := left.stored(place, self._dtype.itemsize), self.addresses):
            self.addresses = np.union1d(self.addresses, others)
        self.expected, self._found = self._numbers(reference.plain), self._numbers(left)
        self._differs = ~_equal(self._found, self.expected)
        self._spread = np.zeros(len(self.addresses))  # infinite where anything goes

    def allow_for(self, noisy: SparseMemory, noise: Noise) -> None:
        other = self._numbers(noisy)
        if is_float(self._element):
            distances = np.abs(other - self.expected)
            # No margin bounds what noise moves by more than its size. It is undefined, or next to a pole.
            distances = np.where(distances <= np.abs(self.expected) + self._typical, distances, np.inf)
            # Where arithmetic overflows, it matters in which order it is done, and what is fused.
            overflowed = ~np.isfinite(self.expected) & noise.has_rounded
        else:
            distances, overflowed = np.inf, False
        self._spread = np.maximum(self._spread, np.where(~_equal(other, self.expected) | overflowed, distances, 0))

    def wrong(self) -> Array:
        if not self._differs.any():
            return self._differs
        tolerances = self._tolerances()
        is_near = np.abs(self._found - self.expected) <= tolerances if is_float(self._element) else False
        return self._differs & ~(is_near | np.isinf(tolerances))

    def is_obscured(self) -> bool:
        """Whether a difference may be taken for a rounding, since other bits are read as floats."""
        return self._is_retyped and is_float(self._element) and bool(self._differs.any())

    def tells_something(self) -> bool:
        """Whether a wrong value would have shown in most places. Padding does not speak for the rest."""
        if not is_float(self._element):
            return bool((self._spread == 0).mean() >= 0.5)
        shows = np.isfinite(self.expected) & (self._tolerances() <= (np.abs(self.expected) + self._typical) / 2)
        is_padding = ~self._differs & (self._is_filler | ((self.expected == 0) & (self._spread == 0)))
        return bool(shows[~is_padding].mean() >= 0.5)

    def difference(self) -> Difference:
        wrong = self.wrong()
        indices = (self.addresses[wrong].view(np.int64) - address_of(self._place)) // self._dtype.itemsize
        values = self._found[wrong], self.expected[wrong], self._tolerances()[wrong]
        return Difference(self._place, indices, *values, stored=len(wrong))

    def _tolerances(self) -> Array:
        if not is_float(self._element):
            return self._spread
        # A few runs may by chance agree on an element, so the typical spread counts for each.
        return _MARGIN * (self._spread + _median(self._spread[~self._is_filler])) + self._nearness

    @functools.cached_property
    def _nearness(self) -> Array:
        sizes = np.nan_to_num(np.abs(self.expected), posinf=0)
        if self._element in _NEAR:
            return _NEAR[self._element] * (sizes + self._typical) + _SMALLEST_NORMAL
        format = FORMATS[self._element]
        return 2.0**-format.mantissa * (sizes + 2.0 ** (1 - format.bias)) + _NEAR["f32"] * self._typical

    @functools.cached_property
    def _typical(self) -> float:
        return _median(np.abs(self.expected[~self._is_filler]))

    @functools.cached_property
    def _is_filler(self) -> Array:
        """Its size says nothing of the other elements. Two masks that are added make two fillers."""
        sizes = np.nan_to_num(np.abs(self.expected), posinf=0)
        is_filler = np.zeros(len(sizes), bool)
        while (largest := sizes.max(initial=0)) >= _LEAST_FILLER:
            is_largest = sizes >= largest * (1 - _FILLER_WIDTH)
            if not _FILLED_SHARE <= is_largest.sum() / np.count_nonzero(sizes) < 1:
                break
            is_filler |= is_largest
            sizes[is_largest] = 0
        return is_filler

    def _numbers(self, memory: SparseMemory) -> Array:
        values = memory.load(self.addresses, self._dtype.itemsize, ALL).view(self._dtype)
        return decode(values, self._element).astype(np.float64) if is_float(self._element) else values


def _equal(one: Array, other: Array) -> Array:
    return (one == other) | (np.isnan(one) & np.isnan(other))


def _median(sizes: Array) -> float:
    """Of those that are neither zero nor infinite."""
    ordinary = sizes[(sizes > 0) & np.isfinite(sizes)]
    return float(np.median(ordinary)) if len(ordinary) else 0.0
