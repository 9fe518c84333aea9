"""Programs that step together, and all that an instruction can see of them."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from triton_matrix_probe.emulator.code import WINDOW_SHIFT, WINDOWS, Block, Kernel
from triton_matrix_probe.emulator.errors import CannotEmulate, DeviceFault, TooManySteps
from triton_matrix_probe.emulator.global_memory import GlobalMemory, Region, Regions
from triton_matrix_probe.emulator.lanes import ALL, NONE, WARP, Array, both, either, spread, without
from triton_matrix_probe.emulator.launches import Launch
from triton_matrix_probe.emulator.pending import Groups, Mbarrier
from triton_matrix_probe.emulator.private_memory import LocalMemory, SharedMemory
from triton_matrix_probe.emulator.registers import Registers
from triton_matrix_probe.emulator.running_products import RunningProducts
from triton_matrix_probe.emulator.special_registers import SpecialRegisters
from triton_matrix_probe.emulator.threads import Threads

TOO_SLOW = "it is too large to emulate in the time that a test is given"


@dataclass
class Device:
    """What the batches of a launch share."""

    kernel: Kernel
    launch: Launch
    memory: GlobalMemory
    changes: int = 0  # Grows with each write that a program might be waiting for.
    steps: int = 0
    disagreement: str = ""

    def __post_init__(self) -> None:
        parameters = np.frombuffer(self.launch.parameters, np.uint8)
        region = Region(WINDOWS["param"] << WINDOW_SHIFT, parameters, "the parameters")
        self.constants = Regions([region, *self.kernel.constants])


class Batch:
    def __init__(self, device: Device, clusters: Array) -> None:
        kernel, launch = device.kernel, device.launch
        self.device = device
        self.cluster_size = math.prod(launch.cluster)
        self.shape = len(clusters) * self.cluster_size, math.prod(launch.block)
        self.special = SpecialRegisters(launch, clusters)
        self.registers = Registers(kernel.registers)
        self.shared = SharedMemory(*self.shape, kernel.static_shared_bytes + launch.shared_bytes)
        self.local = LocalMemory(*self.shape, kernel.local_bytes)
        self.threads = Threads(self.shape, kernel.entry, self.shared.races)
        self.copies, self.bulk_copies = Groups(), Groups()
        self.products = RunningProducts(self.shape, self.shared, launch.warn)
        self.mbarriers: dict[int, Mbarrier] = {}
        self.kept: dict[Any, Any] = {}  # what one family of instructions keeps between steps, under keys of its own
        self.polled = False  # A step has read something that others may change.

        self.on = ALL  # the threads that execute the current step
        self.guard = ALL  # those that its predicate allows
        self.writing = ALL  # those whose registers it may change: also those that will never look again
        self._changes_seen = -1

    def run(self) -> Iterator[None]:
        """Pauses whenever all its threads wait for something that another batch may do."""
        threads = self.threads
        while threads.ready or threads.polling:
            changes = self.device.changes
            threads.wake()
            while threads.ready:
                self._run_block(*threads.take())
            if threads.polling and changes == self.device.changes:
                yield
        if threads.at_barriers:
            raise CannotEmulate("threads wait at a barrier that the others never reach")
        self.bulk_copies.wait(ALL, -1)
        self.shared.races.synchronise(ALL)
        self.device.disagreement = self.device.disagreement or self.shared.races.disagreement

    def jump(self, source: Block, target: Block, on: Array) -> None:
        """A loop that polls, and in whose last round nothing changed, gives way to whoever it may be waiting for."""
        if target.rank <= source.rank:
            if time.monotonic() > self.device.launch.deadline:
                raise CannotEmulate(TOO_SLOW)
            in_vain = self.polled and self._changes_seen == self.device.changes
            self.polled, self._changes_seen = False, self.device.changes
            if in_vain:
                self.threads.polling.append((target, on))
                return
        self.threads.send(target, on)

    def by_warp(self, values: Array) -> Array:
        """With the shape (programs or 1, warps, 32)."""
        return spread(values, (len(values), self.shape[1])).reshape(len(values), -1, WARP)

    def require_whole_warps(self) -> None:
        if self.on is not ALL and not self.threads.are_whole_warps(self.on):
            raise CannotEmulate("only part of a warp executes an instruction that needs all of it")

    def _run_block(self, block: Block, active: Array) -> None:
        self.device.steps += 1 + len(block.steps)
        if self.device.steps > self.device.launch.most_steps:
            raise TooManySteps("it executes too many instructions")
        registers = self.registers
        writing = ALL if active is ALL else either(active, self.threads.exited)
        self.on, self.guard, self.writing = active, ALL, writing
        on = active
        for act, guard, last_use_of, statement in block.steps:
            try:
                if guard is None:
                    on = active
                    act(self)
                elif (on := both(active, guard(self))) is not NONE:
                    self.on = self.guard = self.writing = on
                    act(self)
                    self.on, self.guard, self.writing = active, ALL, writing
            except (CannotEmulate, DeviceFault) as error:
                raise type(error)(f"{error}, at {statement.source or statement.opcode}") from None
            if last_use_of:
                registers.drop(last_use_of)
        rest = without(active, on) if block.hands_over else active
        if rest is not NONE and block.following is None:
            self.threads.send(None, rest)
        elif rest is not NONE and block.following is not None:
            self.jump(block, block.following, rest)
