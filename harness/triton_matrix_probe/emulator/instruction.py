"""One statement while it is decoded. The table's builders turn its operands into functions, once.

A builder takes each modifier that it honours. One that is left over makes the instruction unknown, so none is ignored.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.code import WINDOW_SHIFT, WINDOWS, Block, Register
from triton_matrix_probe.emulator.datatypes import DTYPES, is_literal, literal
from triton_matrix_probe.emulator.errors import CannotEmulate
from triton_matrix_probe.emulator.lanes import ALL, Array, uniform, unsigned
from triton_matrix_probe.emulator.names import Names, Symbol
from triton_matrix_probe.emulator.syntax import Address, Operand, Statement, integer

Act = Callable[[Batch], None]
Reader = Callable[[Batch], Array]
Writer = Callable[[Batch, Array], None]

_literal = functools.lru_cache(4096)(literal)
_SPACES = (
    "global",
    "shared",
    "shared::cta",
    "shared::cluster",
    "local",
    "const",
    "param",
    "param::func",
    "param::entry",
)


class Instruction:
    def __init__(self, statement: Statement, names: Names) -> None:
        self.statement = statement
        self.names = names
        self.operands = statement.operands
        self.name, modifiers, self.types = _parts(statement.opcode)
        self.modifiers = list(modifiers)

        self.key = self.name  # under which the table has it, once that is known
        self.block = Block()  # the one that it is in, likewise
        self.read: list[Register] = []
        self.written: list[Register] = []
        self.targets: list[Block] = []
        self.following: Block | None = None  # Set if it ends its block.
        self.needs_whole_warps = False

    @property
    def type(self) -> str:
        return self.types[-1]

    def unknown(self) -> CannotEmulate:
        return CannotEmulate(f"the emulator lacks the instruction {self.statement.opcode}")

    def take(self, *choices: str) -> str:
        """The first of its modifiers that is among these, or ""."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def take_prefixed(self, prefix: str) -> str:
        """What follows the prefix in the first modifier that has it, or ""."""
        return self.take(*(each for each in self.modifiers if each.startswith(prefix)))[len(prefix) :]

    def ignore(self, *names: str) -> None:
        """A name that ends in `::` stands for all that begin with it."""
        families = tuple(name for name in names if name.endswith("::"))
        self.modifiers = [each for each in self.modifiers if each not in names and not each.startswith(families)]

    def take_space(self) -> str:
        return self.take(*_SPACES).removesuffix("::cta").removesuffix("::func").removesuffix("::entry") or "generic"

    def source(self, operand: Operand, type: str) -> Reader:
        """A register that is wider than the type gives its low bits."""
        (name,) = listed(operand)
        dtype, meaning = DTYPES[type], self.names.find(name)
        if isinstance(meaning, Register):
            self.read.append(meaning)
            slot = meaning.slot
            if meaning.dtype == dtype:
                return lambda batch: batch.registers[slot]
            if meaning.dtype.itemsize == dtype.itemsize:
                return lambda batch: batch.registers[slot].view(dtype)
            return lambda batch: _resized(batch.registers[slot], dtype)
        if name[0] == "!":
            predicate = self.source(name[1:], type)
            return lambda batch: ~predicate(batch)
        if is_literal(name):
            value = _literal(name, type)
            return lambda batch: value
        base, _, offset = name.partition("+")
        if isinstance(symbol := self.names.find(base), Symbol):
            address = uniform(symbol.address + integer(offset or "0"), dtype)
            return lambda batch: address
        return lambda batch: _resized(batch.special.read(name), dtype)

    def sources(self, operand: Operand, type: str) -> list[Reader]:
        return [self.source(name, type) for name in listed(operand)]

    def destination(self, operand: Operand) -> Writer:
        """A register that is wider than the value gets it extended: by its sign, if it is a signed integer."""
        (name,) = listed(operand)
        if name == "_":
            return lambda batch, value: None
        register = self.names.find(name)
        if not isinstance(register, Register):
            raise self.unknown()
        self.written.append(register)
        slot, dtype = register.slot, register.dtype

        def write(batch: Batch, value: Array) -> None:
            if value.dtype is not dtype:
                value = value.view(dtype) if value.itemsize == dtype.itemsize else _resized(value, dtype)
            lanes = batch.guard if register.temporary else batch.writing
            batch.registers[slot] = value if lanes is ALL else np.where(lanes, value, batch.registers[slot])

        return write

    def destinations(self, operand: Operand) -> list[Writer]:
        """Those of a vector, or of a pair such as `d|p`."""
        return [self.destination(name) for each in listed(operand) for name in each.split("|")]

    def slots(self, operand: Operand) -> tuple[int, ...]:
        """Of a vector's registers. It is empty if the vector holds anything else."""
        meanings = [self.names.find(name) for name in listed(operand)]
        slots = tuple(meaning.slot for meaning in meanings if isinstance(meaning, Register))
        return slots if len(slots) == len(meanings) else ()

    def address(self, operand: Operand, space: str) -> Reader:
        if not isinstance(operand, Address):
            raise self.unknown()
        type = "u32" if space.startswith("shared") or space == "local" else "u64"
        base, offset = self.source(operand.base, type), uniform(operand.offset, DTYPES[type])
        if space in ("param", "const"):  # A register of 32 bits has no room for the window.
            window = uniform(WINDOWS[space] << WINDOW_SHIFT, np.uint64)
            return lambda batch: (base(batch) + offset) | window
        return (lambda batch: base(batch) + offset) if operand.offset else base

    def constant(self, operand: Operand) -> int:
        (text,) = listed(operand)
        return integer(text)

    def target(self, operand: Operand) -> Block:
        (name,) = listed(operand)
        block = self.names.find(name)
        if not isinstance(block, Block):
            raise self.unknown()
        self.targets.append(block)
        return block

    def hand_over(self) -> Block:
        """The step decides where its threads go on. Returns the block that starts at the next statement."""
        self.following = Block()
        return self.following

    def compute(self, function: Callable[..., Array], *types: str) -> Act:
        """The usual step: the first operand becomes a function of the others, which have these types or its own."""
        result, *operands = self.operands
        if types and len(types) != len(operands):
            raise self.unknown()
        readers = [self.source(operand, types[index] if types else self.type) for index, operand in enumerate(operands)]
        write = self.destination(result)
        if len(readers) == 1:
            (only,) = readers
            return lambda batch: write(batch, function(only(batch)))
        if len(readers) == 2:
            first, second = readers
            return lambda batch: write(batch, function(first(batch), second(batch)))
        return lambda batch: write(batch, function(*[read(batch) for read in readers]))


def listed(operand: Operand) -> list[str]:
    if isinstance(operand, Address):
        raise TypeError("an address stands where a value belongs")
    return [operand] if isinstance(operand, str) else operand


@functools.cache
def _parts(opcode: str) -> tuple[str, list[str], list[str]]:
    name, *rest = opcode.split(".")
    return name, [part for part in rest if part not in DTYPES], [part for part in rest if part in DTYPES]


def _resized(values: Array, dtype: Any) -> Array:
    integers = values if values.dtype.kind == "i" else unsigned(values)
    return integers.astype(f"u{dtype.itemsize}").view(dtype)
