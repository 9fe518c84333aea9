"""What the device decides about a launch: its limits on grids, blocks, clusters and cooperative launches."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass

from triton_matrix_probe.contract.failures import NeedsRealGpu
from triton_matrix_probe.fake_cuda.device import fact

MOST_THREADS = 1024
REGISTERS_PER_BLOCK = 65536
SHARED_WITHOUT_ASKING = 48 << 10  # on NVIDIA

_NVIDIA_GRID_Y_AND_Z = 65535
# ROCm 6.2 takes the larger of these, and later releases only the smaller.
_HIP_GRID_Y_AND_Z = (65536, 2097151)
_PORTABLE_CLUSTER, _LARGEST_CLUSTER = 8, 16
# The threads and blocks that one processor holds, where they are not 2048 and 32.
_RESIDENT = {
    75: (1024, 16),
    86: (1536, 16),
    87: (1536, 16),
    89: (1536, 24),
    **dict.fromkeys([110, 120, 121], (1536, 32)),
}

# CUDA and HIP agree on these codes and words.
INVALID_VALUE, INVALID_CONFIGURATION, TOO_MANY_BLOCKS, NOT_SUPPORTED, BAD_CLUSTER = 1, 9, 720, 801, 912
NO_BINARY = 209
_WORDS = {
    NO_BINARY: "no kernel image is available for execution on the device",
    INVALID_VALUE: "invalid argument",
    INVALID_CONFIGURATION: "invalid configuration argument",
    TOO_MANY_BLOCKS: "too many blocks in cooperative launch",
    NOT_SUPPORTED: "operation not supported",
    BAD_CLUSTER: "a kernel launch error has occurred due to cluster misconfiguration",
}


class RefusedError(Exception):
    """In the real driver's words, which people search for, and with the reason that it leaves out."""

    def __init__(self, code: int, why: str) -> None:
        super().__init__(f"{_WORDS[code]} ({why})")
        self.code = code


@dataclass
class Function:
    """A kernel that the driver has loaded."""

    registers: int = 0
    spills: int = 0
    most_shared_bytes: int = SHARED_WITHOUT_ASKING
    allows_large_clusters: bool = False


@dataclass(frozen=True)
class Launch:
    """What Triton's launcher asks of the device."""

    function: Function
    grid: tuple[int, ...]  # in blocks, and not in clusters
    block: tuple[int, ...]
    shared_bytes: int
    parameter_table: int  # the address of an array that holds each parameter's address
    cluster: tuple[int, ...] = (1, 1, 1)
    cooperative: bool = False

    def parameters(self, sizes: Sequence[int]) -> list[bytes]:
        """As the launcher packed them. They can be read only until the launch call returns."""
        addresses = (ctypes.c_uint64 * len(sizes)).from_address(self.parameter_table)
        return [ctypes.string_at(address, size) for address, size in zip(addresses, sizes)]


def is_nvidia() -> bool:
    return bool(fact("vendor") == "nvidia")


def capability() -> int:
    """Such as 90, or 0 on AMD."""
    return int(fact("arch").removeprefix("sm_")) if is_nvidia() else 0


def threads_per_processor() -> int:
    return _resident_threads_and_blocks()[0]


def shared_per_processor() -> int:
    return int(fact("shared_bytes")) + _reserved_shared()


def most_threads(registers: int) -> int:
    """The largest block that a kernel fits in."""
    return min(MOST_THREADS, _threads_with_registers(registers)) if is_nvidia() else MOST_THREADS


def resident_blocks(function: Function, threads: int, shared_bytes: int) -> int:
    """How many blocks the whole device holds at once."""
    threads_that_fit = min(threads_per_processor(), _threads_with_registers(function.registers))
    by_shared = shared_per_processor() // max(1, shared_bytes + _reserved_shared())
    return min(threads_that_fit // threads, by_shared, _resident_threads_and_blocks()[1]) * int(fact("processors"))


def check_block(threads: int, registers: int) -> None:
    if threads > (most := most_threads(registers)):
        raise RefusedError(INVALID_VALUE, f"a block of {threads} threads; the limit is {most}")


def check(launch: Launch) -> None:
    threads = math.prod(launch.block)
    check_block(threads, launch.function.registers)
    most_shared = launch.function.most_shared_bytes if is_nvidia() else fact("shared_bytes")
    if launch.shared_bytes > most_shared:
        raise RefusedError(INVALID_VALUE, f"{launch.shared_bytes} bytes of shared memory; the limit is {most_shared}")
    if is_nvidia():
        _check_cuda_grid(launch)
    else:
        _check_hip_grid(launch)
    _check_cluster(launch)
    if launch.cooperative:
        blocks, most = math.prod(launch.grid), resident_blocks(launch.function, threads, launch.shared_bytes)
        if blocks > most:
            raise RefusedError(TOO_MANY_BLOCKS, f"{blocks} blocks, of which {most} fit at once")


def _check_cuda_grid(launch: Launch) -> None:
    if launch.grid[0] >= 2**31:
        raise RefusedError(INVALID_VALUE, "the grid's first size must be under 2^31")
    if max(launch.grid[1:]) > _NVIDIA_GRID_Y_AND_Z:
        raise RefusedError(INVALID_VALUE, f"the grid's second and third sizes may be at most {_NVIDIA_GRID_Y_AND_Z}")


def _check_hip_grid(launch: Launch) -> None:
    always_taken, ever_taken = _HIP_GRID_Y_AND_Z
    if launch.grid[0] * launch.block[0] >= 2**32:
        raise RefusedError(INVALID_CONFIGURATION, "the grid's first size times a block's threads must be under 2^32")
    if max(launch.grid[1:]) > ever_taken:
        raise RefusedError(INVALID_VALUE, f"the grid's second and third sizes may be at most {ever_taken}")
    if max(launch.grid[1:]) > always_taken:
        raise NeedsRealGpu(f"only some releases of ROCm take a grid whose second or third size is over {always_taken}")


def _check_cluster(launch: Launch) -> None:
    blocks = math.prod(launch.cluster)
    if blocks == 1:
        return
    if not is_nvidia():
        raise NeedsRealGpu("the virtual GPU does not know AMD's limits on clusters")
    if capability() < 90:
        raise RefusedError(INVALID_VALUE, "clusters need compute capability 9.0")
    most = _LARGEST_CLUSTER if launch.function.allows_large_clusters else _PORTABLE_CLUSTER
    if blocks > most:
        raise RefusedError(BAD_CLUSTER, f"a cluster of {blocks} blocks; the limit is {most}")
    if any(size % side for size, side in zip(launch.grid, launch.cluster)):
        raise RefusedError(BAD_CLUSTER, "the grid must be a whole number of clusters")


def _resident_threads_and_blocks() -> tuple[int, int]:
    return _RESIDENT.get(capability(), (2048, 32))


def _reserved_shared() -> int:
    """From Ampere on, CUDA keeps a kibibyte of each block's shared memory for itself."""
    return 1024 if capability() >= 80 else 0


def _threads_with_registers(registers: int) -> int:
    """On one processor. Each of its 4 parts hands out its registers to whole warps, 8 for a thread at a time."""
    per_lane = 512 if is_nvidia() or fact("warp_size") == 64 else 1536
    warps = per_lane // max(8, -(-registers // 8) * 8)
    return 4 * warps * int(fact("warp_size"))
