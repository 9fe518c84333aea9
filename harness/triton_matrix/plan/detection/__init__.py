"""Finds the real GPUs that this process may use, without loading torch."""

import os

from triton_matrix.config import gpus
from triton_matrix.plan.cells import Device
from triton_matrix.plan.detection import amd, intel, nvidia

_OLDEST_CAPABILITY = 70  # that Triton compiles for
_MOST_PROCESSORS_IF_INTEGRATED = 12


def devices() -> tuple[Device, ...]:
    """The GPUs of every vendor that the visibility masks leave."""
    return (*nvidia.devices(os.environ), *amd.devices(os.environ), *intel.devices(os.environ))


def used_by_default(device: Device) -> bool:
    """False for integrated graphics and for cards older than Triton, which run only when they are asked for."""
    gpu = device.gpu
    if gpu.vendor == "nvidia":
        return int(gpu.arch.removeprefix("sm_")) >= _OLDEST_CAPABILITY
    if gpu.vendor == "amd":  # not by its architecture, which may be overridden
        return gpu.processors > _MOST_PROCESSORS_IF_INTEGRATED
    return gpus.shared_bytes_of(gpu.arch) is not None
