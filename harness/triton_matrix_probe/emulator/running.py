"""Runs a launch: cuts its grid into batches, and lets those that wait on each other take turns."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator

import numpy as np

from triton_matrix_probe.emulator.batch import TOO_SLOW, Batch, Device
from triton_matrix_probe.emulator.code import Kernel
from triton_matrix_probe.emulator.errors import CannotEmulate, DeviceFault, Disagreement, OutOfBounds
from triton_matrix_probe.emulator.global_memory import GlobalMemory, Regions
from triton_matrix_probe.emulator.lanes import WARP
from triton_matrix_probe.emulator.launches import Launch

# Enough threads to hide numpy's overhead, and few enough that the registers in use stay in the cache.
_BATCH_THREADS = 1 << 15
# More than any GPU runs at once, so no kernel can count on more.
_RESIDENT_THREADS = 1 << 19
_MOST_IDLE_ROUNDS = 2000
_SECONDS_BEFORE_FORECAST = 1.0


def run(kernel: Kernel, launch: Launch, memory: GlobalMemory) -> None:
    """It raises a `DeviceFault`, such as a `Race`, or `CannotEmulate`."""
    if math.prod(launch.block) % WARP:
        raise CannotEmulate(f"{kernel.name} is launched with part of a warp")
    try:
        with np.errstate(all="ignore"):
            _take_turns(Device(kernel, launch, memory))
    except (CannotEmulate, DeviceFault) as error:
        raise type(error)(f"{kernel.name}: {error}") from None
    except MemoryError:
        raise CannotEmulate(f"{kernel.name} is too large to emulate in this machine's memory") from None
    except Exception as error:
        raise CannotEmulate(f"{kernel.name} could not be emulated: {error!r}") from error


def run_on_regions(kernel: Kernel, launch: Launch, memory: Regions) -> None:
    """Also judges a load that ran a little past a region, by running again with something else to find there."""
    run(kernel, launch, memory)
    if not memory.stray_load:
        return
    written = memory.roll_back()
    memory.strays_find_garbage = True
    run(kernel, launch, memory)
    if not memory.holds(written):
        raise OutOfBounds(f"{kernel.name}: illegal memory access: its result depends on {memory.stray_load}")
    if memory.stray_may_fault:
        raise CannotEmulate(f"{kernel.name} makes no use of {memory.stray_load}, but that may fault on a GPU")


def _take_turns(device: Device) -> None:
    waiting: list[Iterator[None]] = []
    for batch in _batches(device):
        waiting += _resume([batch])
        _wait_until(device, waiting, _RESIDENT_THREADS // _BATCH_THREADS)
    _wait_until(device, waiting, 0)
    if device.disagreement:
        raise Disagreement(device.disagreement)


def _wait_until(device: Device, waiting: list[Iterator[None]], most_left: int) -> None:
    idle_rounds = 0
    while len(waiting) > most_left:
        changes = device.changes
        waiting[:] = _resume(waiting)
        idle_rounds = idle_rounds + 1 if device.changes == changes else 0
        if idle_rounds > _MOST_IDLE_ROUNDS:
            raise CannotEmulate("threads wait for something that no program does")


def _resume(batches: list[Iterator[None]]) -> list[Iterator[None]]:
    """Returns those that paused again."""
    return [batch for batch in batches if next(batch, "ended") is None]


def _batches(device: Device) -> Iterator[Iterator[None]]:
    """Gives up as soon as the pace so far shows that the rest would take too long."""
    launch, began = device.launch, time.monotonic()
    clusters = range(math.prod(launch.clusters)) if launch.chosen is None else launch.chosen
    size = max(_BATCH_THREADS // math.prod(launch.block + launch.cluster), 1)
    for first in range(0, len(clusters), size):
        now = time.monotonic()
        forecast = (now - began) * len(clusters) / first if first and now - began > _SECONDS_BEFORE_FORECAST else 0
        if max(now, began + forecast) > launch.deadline:
            raise CannotEmulate(TOO_SLOW)
        yield Batch(device, np.array(clusters[first : first + size])).run()
