"""What the names in a kernel stand for: registers, variables and labels, in nested scopes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, Union

import numpy as np

from triton_matrix_probe.emulator.code import WINDOW_SHIFT, WINDOWS, Block, Register
from triton_matrix_probe.emulator.datatypes import DTYPES, is_literal, literal
from triton_matrix_probe.emulator.errors import CannotEmulate
from triton_matrix_probe.emulator.global_memory import Region
from triton_matrix_probe.emulator.lanes import UNITS
from triton_matrix_probe.emulator.private_memory import SHARED_START
from triton_matrix_probe.emulator.syntax import Variable

_STARTS = {"shared": SHARED_START, "local": 0, **{name: WINDOWS[name] << WINDOW_SHIFT for name in ("param", "const")}}


class Symbol(NamedTuple):
    space: str
    address: int
    size: int


Meaning = Union[Register, Symbol, Block, list[str]]  # The last is a list of branch targets.


@dataclass
class Storage:
    """All that a kernel has declared so far."""

    registers: list[Register] = field(default_factory=list)
    constants: list[Region] = field(default_factory=list)
    used: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_STARTS, 0))

    def new_register(self, type: str) -> Register:
        if type not in DTYPES:
            raise CannotEmulate(f"the emulator lacks registers of type .{type}")
        dtype = DTYPES[type] if type == "pred" else UNITS[DTYPES[type].itemsize]
        self.registers.append(Register(len(self.registers), dtype))
        return self.registers[-1]

    def place(self, variable: Variable, space: str) -> Symbol:
        dtype = DTYPES[variable.type]
        size = dtype.itemsize * variable.elements
        offset = self.used[space] + -self.used[space] % (variable.alignment or dtype.itemsize)
        self.used[space] = offset + size
        symbol = Symbol(space, _STARTS[space] + offset, size)
        if space == "const":
            if not all(map(is_literal, variable.values)):
                raise CannotEmulate(f"the emulator lacks variables that hold addresses, such as {variable.name}")
            values = np.zeros(variable.elements, dtype)
            values[: len(variable.values)] = [literal(text, variable.type).item() for text in variable.values]
            self.constants.append(Region(symbol.address, values.view(np.uint8), variable.name))
        return symbol


class Names:
    def __init__(self, storage: Storage, outer: Names | None = None) -> None:
        self.storage = storage
        self.meanings: dict[str, Meaning] = {}
        self._outer = outer
        self._numbered: dict[str, Variable] = {}

    def declare(self, variable: Variable) -> None:
        if variable.numbered:
            self._numbered[variable.name] = variable
        elif variable.space == "reg":
            self.meanings[variable.name] = self.storage.new_register(variable.type)
        else:
            # Calls are inlined, and their parameters kept in local memory.
            space = {"param": "local", "global": "const"}.get(variable.space, variable.space)
            self.meanings[variable.name] = self.storage.place(variable, space)

    def find(self, name: str) -> Meaning | None:
        if name in self.meanings:
            return self.meanings[name]
        stem = name.rstrip("0123456789")
        declared, number = self._numbered.get(stem), name[len(stem) :]
        if declared and number and int(number) < declared.numbered:
            self.meanings[name] = self.storage.new_register(declared.type)
            return self.meanings[name]
        return self._outer.find(name) if self._outer else None
