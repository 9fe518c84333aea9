"""Branches, and calls of the functions that the driver provides. Other calls have been inlined."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable

import numpy as np

from triton_matrix_probe.emulator import spaces
from triton_matrix_probe.emulator.batch import Batch
from triton_matrix_probe.emulator.errors import CannotEmulate, Trap
from triton_matrix_probe.emulator.instruction import Act, Instruction, Reader, listed
from triton_matrix_probe.emulator.instructions.moves import nothing
from triton_matrix_probe.emulator.lanes import ALL, Array, distinct, spread, uniform
from triton_matrix_probe.emulator.syntax import Statement

RETURN = "(return)"  # The label at the end of each function.

_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d+)?)(l*)h*([a-zA-Z%])")


def _branch(instruction: Instruction) -> Act:
    instruction.take("uni")
    target = instruction.target(RETURN if instruction.name == "ret" else instruction.operands[0])
    instruction.hand_over()
    return lambda batch: batch.jump(instruction.block, target, batch.on)


def _branch_by_index(instruction: Instruction) -> Act:
    instruction.take("uni")
    index, labels = (
        instruction.source(instruction.operands[0], "u32"),
        instruction.names.find(str(instruction.operands[1])),
    )
    if not isinstance(labels, list):
        raise instruction.unknown()
    targets = [instruction.target(label) for label in labels]
    instruction.hand_over()

    def branch(batch: Batch) -> None:
        for chosen, on in distinct(index(batch), batch.on):
            if chosen >= len(targets):
                raise CannotEmulate("a branch has an index beyond its targets")
            batch.jump(instruction.block, targets[chosen], on)

    return branch


def _exit(instruction: Instruction) -> Act:
    instruction.hand_over()
    return lambda batch: batch.threads.send(None, batch.on)


def _trap(instruction: Instruction) -> Act:
    def trap(batch: Batch) -> None:
        raise Trap("the kernel executes a trap")

    return trap


def parts_of_call(statement: Statement) -> tuple[list[str], str, list[str]]:
    """Its results, its function and its arguments."""
    operands = statement.operands if isinstance(statement.operands[0], list) else [[], *statement.operands]
    return listed(operands[0]), str(operands[1]), listed(operands[2]) if len(operands) > 2 else []


def _call(instruction: Instruction) -> Act:
    instruction.take("uni")
    _, name, arguments = parts_of_call(instruction.statement)
    places = instruction.sources(arguments, "u32")
    function = {"vprintf": _print, "__assertfail": _fail_assertion}[name]
    return lambda batch: function(batch, places)


def _fail_assertion(batch: Batch, places: list[Reader]) -> None:
    message = _each_thread(batch, batch.local.load(places[0](batch), 8, batch.on))[0]
    raise Trap(f"device-side assert triggered: {_string(batch, message)}")


def _print(batch: Batch, places: list[Reader]) -> None:
    templates, arguments = (batch.local.load(place(batch), 8, batch.on) for place in places)
    for address, on in distinct(templates, batch.on):
        template, columns, offset = _string(batch, address), [], 0
        for _, long, kind in (found for found in _CONVERSION.findall(template) if found[2] != "%"):
            size = 8 if long or kind in "psfFeEgG" else 4
            offset += -offset % size
            values = spaces.load(batch, "generic", arguments + offset, size, on)
            values = values.view("f8" if kind in "fFeEgG" else f"i{size}" if kind in "di" else values.dtype)
            column = _each_thread(batch, values, on)
            columns.append([_string(batch, each) for each in column] if kind == "s" else column)
            offset += size
        python = _CONVERSION.sub(lambda found: "%#x" if found[3] == "p" else f"%{found[1]}{found[3]}", template)
        rows = zip(*columns) if columns else [()] * len(_each_thread(batch, templates, on))
        sys.stdout.write("".join(python % row for row in rows))


def _each_thread(batch: Batch, values: Array, on: Array | None = None) -> list[int]:
    return list(spread(values, batch.shape)[spread(batch.on if on is None else on, batch.shape)].tolist())


def _string(batch: Batch, address: int) -> str:
    if ("string", address) not in batch.kept:
        text = bytearray()
        while byte := spaces.load(batch, "global", uniform(address + len(text), np.uint64), 1, ALL).item():
            text.append(byte)
        batch.kept["string", address] = text.decode(errors="replace")
    return str(batch.kept["string", address])


TABLE: dict[str, Callable[[Instruction], Act]] = {
    "bra": _branch,
    "brx.idx": _branch_by_index,
    "ret": _branch,
    "exit": _exit,
    "trap": _trap,
    "call": _call,
    "nanosleep": nothing,
    "setmaxnreg": nothing,
    "griddepcontrol": nothing,  # Each launch ends before the next begins.
}
