"""A decoded kernel: blocks of steps, each of which acts on a whole batch of programs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from triton_matrix_probe.emulator.global_memory import Region
from triton_matrix_probe.emulator.lanes import Array
from triton_matrix_probe.emulator.syntax import Statement

# Where the state spaces appear among generic addresses. No process has memory there.
WINDOW_SHIFT = 60
WINDOWS = {"global": 0, "shared": 1, "local": 2, "param": 3, "const": 4}


@dataclass(eq=False)
class Register:
    slot: int
    dtype: Any
    # One block writes it before reading it, and no other uses it. So threads that are elsewhere have no claim on it.
    temporary: bool = False


class Step(NamedTuple):
    act: Callable[[Any], None]
    guard: Callable[[Any], Array] | None
    last_use_of: list[int]  # the slots of temporary registers
    statement: Statement


@dataclass(eq=False)
class Block:
    """Steps that run without a pause. Only the last may send threads elsewhere than to `following`."""

    steps: list[Step] = field(default_factory=list)
    following: Block | None = None  # None ends the kernel.
    targets: list[Block] = field(default_factory=list)
    hands_over: bool = False  # The last step takes charge of the threads that execute it.
    needs_whole_warps: bool = False
    rank: int = 0  # Threads in blocks of lower rank go first, and so catch up with the others.


@dataclass(frozen=True)
class Kernel:
    name: str
    parameters: list[tuple[int, int]]  # the offset and size of each
    entry: Block
    registers: list[Array]  # as they are before the first step
    constants: list[Region]  # the module's own variables
    static_shared_bytes: int
    local_bytes: int
    cluster: tuple[int, int, int] | None  # the shape that it demands of one
    opcodes: frozenset[str]  # the keys of the table that it uses
    version: tuple[int, ...]  # of the PTX ISA

    def pack(self, values: Iterable[bytes]) -> bytes:
        """The parameters of a launch. What is missing of them is zero."""
        packed = bytearray(sum(self.parameters[-1]) if self.parameters else 0)
        for (offset, size), value in zip(self.parameters, values):
            packed[offset : offset + size] = value.ljust(size, b"\0")
        return bytes(packed)
