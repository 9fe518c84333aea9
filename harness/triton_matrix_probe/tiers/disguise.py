"""Makes a real GPU answer as the target does, to host code, Triton and Inductor.

torch's operators are C++ and ask the driver themselves, so they go on choosing their kernels for the real card.
"""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe.contract.records import Gpu
from triton_matrix_probe.fake_cuda import cuda, driver

_PROPERTIES = """name gcnArchName major minor total_memory multi_processor_count max_threads_per_multi_processor
    shared_memory_per_block_optin shared_memory_per_multiprocessor L2_cache_size""".split()  # noqa: SIM905
# The Python within torch that picks or builds machine code of its own, which has to suit the real card.
_SEES_THE_CARD = re.compile(
    r"torch\.(utils\.cpp_extension|cuda\._utils|backends|_native|_vendor|_meta_registrations|nn\.modules"
    r"|nn\.attention\.(?!flex)|_inductor\.codegen\.(cuda|cutlass)\.)"
)


def put_on(target: Gpu, card: Gpu) -> None:
    """It does not start CUDA, which a child process must be left to do itself."""
    # Every way to ask torch ends at this class, however early the function that leads there was imported.
    real, pretended = torch.cuda._CudaDeviceProperties, cuda.Properties()
    for name in _PROPERTIES:
        if hasattr(real, name):
            setattr(real, name, _either(getattr(real, name), getattr(pretended, name)))
    real.__repr__ = lambda _: repr(pretended)
    for utilities in driver.backend_classes("Utils"):
        utilities.__init__ = _answering_for(target, utilities.__init__)
    if target.memory_bytes < card.memory_bytes:
        _shrink_memory(target.memory_bytes, share=target.memory_bytes / card.memory_bytes)


def _shrink_memory(size: int, share: float) -> None:
    """The allocator is capped once CUDA starts, and a suite's own fractions are of what is left."""
    torch.cuda.mem_get_info = torch.cuda.memory.mem_get_info = _at_most(size, torch.cuda.mem_get_info)
    core = torch._C
    if hasattr(core, "_accelerator_getMemoryInfo"):
        core._accelerator_getMemoryInfo = _at_most(size, core._accelerator_getMemoryInfo)
    set_fraction, get_fraction = core._cuda_setMemoryFraction, getattr(core, "_cuda_getMemoryFraction", None)
    core._cuda_setMemoryFraction = lambda fraction, device: set_fraction(fraction * share, device)
    if get_fraction:
        core._cuda_getMemoryFraction = lambda device: min(1.0, get_fraction(device) / share)
    torch.cuda._lazy_call(lambda: torch.cuda.set_per_process_memory_fraction(1.0))


def _either(of_card: Any, of_target: Any) -> property:
    return property(lambda properties: of_card.__get__(properties) if _SEES_THE_CARD.match(_asker()) else of_target)


def _asker() -> str:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "torch.cuda"):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def _answering_for(target: Gpu, construct: Callable[[Any], None]) -> Callable[[Any], None]:
    def construct_and_disguise(utilities: Any) -> None:
        construct(utilities)
        of_card = utilities.get_device_properties
        of_target = {"max_shared_mem": target.shared_bytes, "multiprocessor_count": target.processors}
        utilities.get_device_properties = lambda device: {**of_card(device), **of_target}
        if hasattr(utilities, "get_device_capability"):
            utilities.get_device_capability = torch.cuda.get_device_capability

    return construct_and_disguise


def _at_most(size: int, of_card: Callable[..., tuple[int, int]]) -> Callable[..., tuple[int, int]]:
    @functools.wraps(of_card)
    def mem_get_info(*args: Any, **kwargs: Any) -> tuple[int, int]:
        free, total = of_card(*args, **kwargs)
        return max(0, size - (total - free)), size

    return mem_get_info
