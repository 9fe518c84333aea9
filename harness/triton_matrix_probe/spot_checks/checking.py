"""One spot check, as a function of the source's IR, the compiled code and the launch."""

from __future__ import annotations

import contextlib
import functools
import math
import zlib
from dataclasses import replace
from typing import cast

import numpy as np

from triton_matrix_probe.compiler import ttir
from triton_matrix_probe.contract.failures import DeviceFault
from triton_matrix_probe.contract.spot_checks import Checked, WrongElement
from triton_matrix_probe.interpreter import hints
from triton_matrix_probe.interpreter.values import is_float
from triton_matrix_probe.spot_checks import comparing, seeds
from triton_matrix_probe.spot_checks.comparing import Difference, Reference
from triton_matrix_probe.spot_checks.compiled import Compiled, Decoded
from triton_matrix_probe.spot_checks.launches import Launch, Storage
from triton_matrix_probe.spot_checks.reasons import DOUBTFUL_FAULT, TOO_LONG, UNKNOWN_INDICES, Unchecked
from triton_matrix_probe.spot_checks.source import OwnFault, Sample, Source, first_seed, run_regrouped

_SHORTER_LENGTHS = (4096, 512, 128, 16, 4)
_BUDGETS_AT_LAST, _BUDGETS_TO_CONFIRM = 6, 30
# Only a loop that makes more reads what it has copied in itself, and uses a buffer for the second time.
_ROUNDS_OF_A_PIPELINE = 5
_ENOUGH_FINITE = 0.9
_MOST_ELEMENTS_KEPT = 32
_REGROUPINGS = 8

_source = functools.lru_cache(8)(Source)


def check(ir: str, compiled: Compiled, launch: Launch) -> Checked:
    try:
        with np.errstate(all="ignore"):
            return _check(_source(ir), compiled, launch)
    except Unchecked as reason:
        return Checked("unchecked", str(reason))
    except OwnFault as fault:
        if _runs_to_its_end(compiled, fault.sample):  # A rounding or an undefined value led the source astray.
            return Checked("unchecked", DOUBTFUL_FAULT)
        return Checked("device-fault", str(fault))


def _runs_to_its_end(compiled: Compiled, sample: Sample) -> bool:
    try:
        with np.errstate(all="ignore"):
            Decoded(compiled).run(sample)
    except (DeviceFault, Unchecked):
        return False
    return True


def _check(source: Source, compiled: Compiled, launch: Launch) -> Checked:
    if len(launch.arguments) != len(source.kernel.parameters):
        raise Unchecked("its arguments do not match its IR")
    whole = Sample(source, launch, _programs(launch.grid), first_seed(source, launch))
    try:
        reference = _first_that_fits(whole, compiled)
    except Unchecked as reason:
        if str(reason) == UNKNOWN_INDICES and _agrees(replace(whole, seeds_indices=True), compiled):
            return Checked("agrees")
        raise
    decoded = Decoded(compiled)
    if _finding(reference, decoded) is None:
        if reference.is_blank and not _agrees(_with_all_floats_seeded(whole), compiled):
            raise Unchecked("the programs that were tried store the same number everywhere")
        if reference.loses_a_tensor and not _agrees(_with_all_floats_seeded(whole), compiled):
            raise Unchecked("one of its tensors gets no finite number")
        return Checked("agrees")

    # Only the real launch can convict. Its programs may overlap, or meet at atomics, in any order, so each runs alone.
    for program in reference.sample.programs:
        first, second = (
            replace(whole, programs=(program,), seed=seed, budgets=_BUDGETS_TO_CONFIRM)
            for seed in (reference.sample.seed, reference.sample.seed._replace(number=1))
        )
        if (found := _finding(_reference(first), decoded)) and _finding(_reference(second), decoded):
            for sample in (first, second):
                _require_what_a_compiler_assumes(_reference(sample))
            return _miscompile(first, found)
    raise Unchecked("a difference did not repeat with one program and other values")


def _agrees(made_up: Sample, compiled: Compiled) -> bool:
    """A difference proves nothing, since real values may keep a rule that these break, such as that none repeats."""
    try:
        reference = _first_that_fits(replace(made_up, launch=replace(made_up.launch, certain=False)), compiled)
        return not (reference.is_blank or reference.loses_a_tensor) and _finding(reference, Decoded(compiled)) is None
    except Unchecked:
        return False


def _with_all_floats_seeded(sample: Sample) -> Sample:
    """Tests often fill their tensors with zeros or ones."""
    typed = zip(sample.launch.storages, sample.elements)
    storages = tuple(Storage(each.name, each.size) if is_float(element) else each for each, element in typed)
    return replace(sample, launch=replace(sample.launch, storages=storages))


def _require_what_a_compiler_assumes(reference: Reference) -> None:
    if not hints.hold_for(ttir.entry(reference.sample.source.kernel.module), reference.sample.values):
        raise Unchecked("it was compiled for arguments that are multiples of 16, and launched with others")
    if reference.broken_assumption:
        raise Unchecked(reference.broken_assumption)
    # A segmented scan, for one, is associative only for flags that are 0 or 1, or for keys that are sorted.
    for seed in range(_REGROUPINGS if reference.sample.source.combines_elements else 0):
        if comparing.difference(reference, run_regrouped(reference.sample, seed)):
            raise Unchecked("a scan or reduction in it depends on the order of its steps")


def _first_that_fits(whole: Sample, compiled: Compiled) -> Reference:
    """If its programs are too long, the launch gets shorter lengths, then more time, and then keeps only its first."""
    try:
        return _best_reference(whole)
    except Unchecked as reason:
        if str(reason) != TOO_LONG:
            raise
    shortest, patient = _SHORTER_LENGTHS[-1], replace(whole, budgets=_BUDGETS_AT_LAST)
    shorter = [(whole, length) for length in _SHORTER_LENGTHS]
    for sample, length in (*shorter, (patient, shortest), (replace(patient, programs=(0,)), shortest)):
        try:
            reference = _best_reference(replace(sample, launch=_shortened(whole, length)))
        except Unchecked as reason:
            if str(reason) == UNKNOWN_INDICES and not whole.seeds_indices:
                raise
        else:
            return _lengthened(reference, whole, length, _ROUNDS_OF_A_PIPELINE if "cp.async" in compiled.ptx else 0)
    raise Unchecked(TOO_LONG)


def _lengthened(reference: Reference, whole: Sample, length: int, rounds: int) -> Reference:
    """Takes more time for longer lengths, until a loop makes more than that many rounds."""
    with contextlib.suppress(Unchecked):
        while reference.rounds <= rounds and reference.sample.launch != whole.launch:
            length *= 2
            longer = replace(reference.sample, launch=_shortened(whole, length), budgets=_BUDGETS_AT_LAST)
            reference = _best_reference(longer)
    if not reference.rounds and reference.sample.launch != whole.launch:  # What made it long has not run at all.
        raise Unchecked(TOO_LONG)
    return reference


def _shortened(sample: Sample, length: int) -> Launch:
    """A length stays a multiple of 16, for which the kernel may be specialised. Any other stays ragged."""
    arguments = list(sample.launch.arguments)
    for place in sample.source.lengths:
        given = cast(int, arguments[place])
        arguments[place] = min(given, length + 3 if given % 16 else max(length, 16))
    if tuple(arguments) == sample.launch.arguments:
        return sample.launch
    return replace(sample.launch, arguments=tuple(arguments), certain=False)


def _programs(grid: tuple[int, ...]) -> tuple[int, ...]:
    """The first, the last, and one that the grid picks."""
    count = math.prod(grid)
    return tuple(sorted({0, count - 1, 1 + zlib.crc32(repr(grid).encode()) % (count - 2) if count > 2 else 0}))


def _best_reference(sample: Sample) -> Reference:
    """With the first range of seeded floats that the kernel makes ordinary numbers of."""
    tried = []
    for float_range in range(len(seeds.FLOAT_RANGES)):
        tried.append(_reference(replace(sample, seed=sample.seed._replace(float_range=float_range))))
        if tried[-1].finite_share >= _ENOUGH_FINITE and not tried[-1].loses_a_tensor:
            break
    best = max(tried, key=lambda each: (not each.loses_a_tensor, each.finite_share))
    if not best.finite_share:
        raise Unchecked("it stores no finite number")
    return best


def _reference(sample: Sample) -> Reference:
    found = _reference_or_reason(sample, repr(sample.launch.arguments))
    if isinstance(found, str):
        raise Unchecked(found)
    return found


@functools.lru_cache(12)
def _reference_or_reason(sample: Sample, _arguments: str) -> Reference | str:
    """The text of the arguments tells 0.0 from -0.0, which are equal."""
    try:
        return Reference(sample)
    except Unchecked as reason:
        return str(reason)


def _finding(reference: Reference, decoded: Decoded) -> Difference | DeviceFault | None:
    try:
        left = decoded.run(reference.sample)
    except DeviceFault as fault:
        reference.noisy(comparing.NOISY_RUNS - 1)  # They show a false hint, or an address that is undefined.
        return fault
    return comparing.difference(reference, left)


def _miscompile(sample: Sample, found: Difference | DeviceFault) -> Checked:
    program = tuple(map(int, np.unravel_index(sample.programs[0], sample.launch.grid, order="F")))
    if isinstance(found, DeviceFault):
        what = str(found).partition(": ")[2]  # after the kernel's name
        message = f"only the compiled code faults, in program {program}: {what}"
        return Checked("miscompile", message, sample.seed, sample.elements)
    columns = (each[:_MOST_ELEMENTS_KEPT].tolist() for each in (found.indices, found.expected, found.tolerances))
    message = (
        f"program {program} leaves {found.found[0]:.7g} in element {found.indices[0]} of "
        f"{sample.launch.storages[found.storage].name}, where its source gives {found.expected[0]:.7g} "
        f"({len(found.indices)} of {found.stored} elements differ)"
    )
    wrong = [WrongElement(found.storage, *row) for row in zip(*columns)]
    return Checked("miscompile", message, sample.seed, sample.elements, wrong)
