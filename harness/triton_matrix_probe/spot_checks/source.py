"""Runs a few programs of a kernel's source on the interpreter, within a budget."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from triton_matrix_probe.compiler import writes
from triton_matrix_probe.compiler.ttir import Operation
from triton_matrix_probe.contract.failures import DeviceFault
from triton_matrix_probe.interpreter import hints, reductions
from triton_matrix_probe.interpreter.elementwise import scalar
from triton_matrix_probe.interpreter.errors import CannotInterpret, OutOfBounds
from triton_matrix_probe.interpreter.kernel import Kernel
from triton_matrix_probe.interpreter.memory import Memory
from triton_matrix_probe.interpreter.values import Array, is_float
from triton_matrix_probe.spot_checks import assumptions, seeds, steering
from triton_matrix_probe.spot_checks.launches import Launch, Pointer
from triton_matrix_probe.spot_checks.memory import SparseMemory, address_of
from triton_matrix_probe.spot_checks.noise import Noise, UnorderedMemory
from triton_matrix_probe.spot_checks.reasons import DOUBTFUL_FAULT, TOO_LONG, UNKNOWN_INDICES, Unchecked

# Work is about one instruction of a thread. A program may do this much, and run all its code this many times.
# So a check costs a part of what the compile did, which also goes by the length of the code.
_LEAST_WORK, _ROUNDS = 1000, 3
_THREADS = 256
_LOOPS = ("scf.for", "scf.while")


class OwnFault(Exception):
    """The source makes an access that faults, and no invented value led to it."""

    def __init__(self, message: str, sample: Sample) -> None:
        super().__init__(message)
        self.sample = sample


class Source:
    def __init__(self, ir: str) -> None:
        self.kernel = Kernel(ir)
        module = self.kernel.module
        self.steering_reads = steering.steering_reads(module)
        self.lengths = steering.lengths(module)
        self.packed = steering.packed(module)
        self.stores_what_it_loads = steering.stores_what_it_loads(module)
        self.assumptions = assumptions.of(module)
        self.combines_elements = any(each.name in ("tt.reduce", "tt.scan") for each in module.walk())
        self.loads = {id(each) for each in module.walk() if each.name == "tt.load"}
        self.innermost_loops = {id(each) for each in module.walk() if each.name in _LOOPS and _loops_in(each) == 1}
        self.writes = writes.find_writes(module)
        self.work = {id(each): _work(each) for each in module.walk()}
        self.budget = _LEAST_WORK + _ROUNDS * sum(self.work.values())
        if self.kernel.waits:
            raise Unchecked("its programs wait for each other")
        if any(each.name == "tt.dot_scaled" for each in module.walk()):
            raise Unchecked("it uses scaled dots")


def first_seed(source: Source, launch: Launch) -> seeds.Seed:
    """Small integers would leave all but the first of the weights that are packed in one at zero."""
    pointers = (launch.arguments[place] for place in source.packed)
    return seeds.Seed(0, 0, sum({1 << each.storage for each in pointers if isinstance(each, Pointer)}))


def _loops_in(operation: Operation) -> int:
    return sum(each.name in _LOOPS for each in operation.walk())


def _work(operation: Operation) -> float:
    shapes = (type.shape for type in (*operation.operand_types, *operation.result_types))
    return 1 + max(map(math.prod, shapes), default=0) / _THREADS


@dataclass(frozen=True)
class Sample:
    """Some programs of a launch, and the memory that they start from."""

    source: Source
    launch: Launch
    programs: tuple[int, ...]
    seed: seeds.Seed
    budgets: int = 1  # how many times the usual work it may take
    seeds_indices: bool = False  # Seeded integers may decide its addresses and loops.

    @functools.cached_property
    def elements(self) -> list[str]:
        """The type of each storage, by the first pointer into it."""
        found: dict[int, str] = {}
        for argument, type in zip(self.launch.arguments, self.source.kernel.parameters):
            if isinstance(argument, Pointer) and type.pointee:
                found.setdefault(argument.storage, type.pointee.element)
        return [found[place] for place in range(len(self.launch.storages))]

    @functools.cached_property
    def written(self) -> set[int]:
        """The storages to which any program of the launch may store."""
        typed = zip(self.launch.arguments, self.source.kernel.parameters)
        pointers = [argument for argument, type in typed if type.element == "ptr"]
        marked = zip(pointers, self.source.writes.pointers or ())
        return {pointer.storage for pointer, is_written in marked if is_written and isinstance(pointer, Pointer)}

    @functools.cached_property
    def values(self) -> list[Array]:
        """Those of the kernel's parameters."""
        return [
            scalar(address_of(*argument) if isinstance(argument, Pointer) else argument, type.element)
            for argument, type in zip(self.launch.arguments, self.source.kernel.parameters)
        ]

    @functools.cached_property
    def patterns(self) -> list[Array]:
        return seeds.patterns(self.launch, self.elements, self.seed)

    def new_memory(self) -> SparseMemory:
        return SparseMemory(self.launch.storages, self.patterns)


class Run(NamedTuple):
    memory: SparseMemory  # as the programs leave it
    rounds: float  # the most that an innermost loop made
    broken_assumption: str  # the reason of one, if there is any
    retyped: set[int]  # the storages that got elements of another type than their own


def run(sample: Sample, noise: Noise | None = None) -> Run:
    """It raises `Unchecked`, or without noise perhaps `OwnFault`."""
    memory = sample.new_memory()
    watcher = _Watcher(sample, memory, noise)
    accesses = UnorderedMemory(memory, noise) if noise else Memory(memory)
    try:
        with hints.collecting_false() if noise else contextlib.nullcontext(set[str]()) as false_hints:
            sample.source.kernel.run_programs(sample.launch.grid, sample.programs, accesses, sample.values, watcher)
    except OutOfBounds as fault:
        if watcher.is_certain and not sample.source.kernel.real_addresses and not noise:
            raise OwnFault(str(fault), sample) from None
        raise Unchecked(DOUBTFUL_FAULT) from None
    except DeviceFault:
        raise Unchecked("an assertion in it fails") from None
    except CannotInterpret:
        raise Unchecked("the interpreter lacks something that it uses") from None
    if false_hints:  # The compiler then owes the kernel nothing.
        raise Unchecked("a hint in it, such as tl.multiple_of, is false")
    # Agreement would mean little if they had skipped a loop, masked a load out, or led outside a tensor.
    if sample.seeds_indices and not noise and (watcher.idle_loads or memory.has_strayed):
        raise Unchecked(UNKNOWN_INDICES)
    return Run(memory, watcher.rounds, watcher.broken_assumption, watcher.retyped)


def run_regrouped(sample: Sample, seed: int) -> SparseMemory:
    with reductions.regrouping(seed):
        return run(replace(sample, launch=replace(sample.launch, certain=False))).memory


class _Watcher:
    def __init__(self, sample: Sample, memory: SparseMemory, noise: Noise | None) -> None:
        self.is_certain = sample.launch.certain  # A GPU would have made the same accesses so far.
        self.idle_loads = set(sample.source.loads)  # those that have read nothing yet
        self.rounds = 0.0
        self.broken_assumption = ""
        self.retyped: set[int] = set()
        self._has_read_seeded_values = False
        self._sample = sample
        self._memory = memory
        self._noise = noise
        # The plain run has kept within its budget, and noise may lead a little further.
        self._work_left = sample.source.budget * sample.budgets * (4 if noise else 1)

    def before(self, operation: Operation, operands: list[Array]) -> list[Array]:
        self._spend(operation, operands)
        self._memory.storages_read.clear()
        self._memory.storages_written.clear()
        if operation.name.endswith("barrier"):
            self._memory.pass_barrier()
        assumption = self._sample.source.assumptions.get(id(operation))
        applies = assumption and (assumption.excuses_real_values or self._has_read_seeded_values)
        if assumption and applies and assumption.breaks(operation, *operands).any():
            self.broken_assumption = assumption.reason
        return self._noise.before(operation, operands) if self._noise else operands

    def after(self, operation: Operation, operands: list[Array], results: Sequence[Array]) -> Sequence[Array]:
        if self._memory.storages_read:
            self.idle_loads.discard(id(operation))
            storages = (self._sample.launch.storages[place] for place in self._memory.storages_read)
            self._has_read_seeded_values |= not all(each.content for each in storages)
        if operation.name == "tt.store":
            elements, stored = self._sample.elements, operation.operand_types[1].element
            self.retyped.update(place for place in self._memory.storages_written if elements[place] != stored)
        if id(operation) in self._sample.source.steering_reads:
            self._note_steering(operation)
        return self._noise.after(operation, operands, results) if self._noise else results

    def _spend(self, operation: Operation, operands: list[Array]) -> None:
        work = self._sample.source.work
        self._work_left -= work[id(operation)]
        ahead, rounds = 0.0, math.inf  # Those of a `while` are not counted.
        if operation.name == "scf.for":  # Giving up before a long loop costs nothing.
            start, stop, step = (each.astype(float) for each in operands[:3])
            body = operation.regions[0][0].operations
            rounds = ((stop - start) / step).max()
            ahead = rounds * sum(work[id(each)] for each in body[:-1] or body)
        if id(operation) in self._sample.source.innermost_loops:
            self.rounds = max(self.rounds, rounds)
        if ahead > self._work_left:
            raise Unchecked(TOO_LONG)

    def _note_steering(self, read: Operation) -> None:
        for place in self._memory.storages_read:
            storage = self._sample.launch.storages[place]
            if not (storage.content or is_float(self._sample.elements[place]) or self._sample.seeds_indices):
                raise Unchecked(UNKNOWN_INDICES)
            # What the kernel writes may come from seeded values, or from the programs that are left out.
            is_steady = place not in self._sample.written and read.name == "tt.load" and not read.flag("isVolatile")
            self.is_certain &= storage.certain and is_steady
