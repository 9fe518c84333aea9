"""A Triton driver for a GPU that is not there."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import triton
import triton.testing
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler

from triton_matrix_probe import fake_cuda
from triton_matrix_probe.compiler import errors
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.failures import Failure, NeedsRealGpu
from triton_matrix_probe.fake_cuda import device

OWN_THREADS = "triton-matrix"  # what threads of this name do is not the suite's doing

_MAX_THREADS = 1024
_NVIDIA_GRID_Y_AND_Z = 65535
_REGISTERS_PER_BLOCK = 65536


class NeedsRealDriver(NeedsRealGpu, AttributeError):
    """The suite asked the driver for something that only a real one can do."""


def target() -> Any:
    arch = device.fact("arch")
    if device.fact("vendor") == "nvidia":
        return GPUTarget("cuda", int(arch.removeprefix("sm_")), 32)
    return GPUTarget("hip", arch, device.fact("warp_size"))


def most_threads(registers: int) -> int:
    """The largest block that a kernel fits in. NVIDIA hands out registers 8 at a time, to 4 warps at a time."""
    if device.fact("vendor") != "nvidia" or not registers:
        return _MAX_THREADS
    warps = _REGISTERS_PER_BLOCK // (-(-registers // 8) * 8 * 32)
    return min(_MAX_THREADS, warps // 4 * 4 * 32)


def launch_refused(why: str) -> Failure:
    """In the real driver's words, which people search for, and with the reason that it leaves out."""
    nvidia = device.fact("vendor") == "nvidia"
    words = "[CUDA]: invalid argument" if nvidia else "[HIP]:  Code: 1, Messsage: invalid argument"
    return errors.launch_failure(RuntimeError(f"Triton Error {words} ({why})"))


def check_launch(grid: Sequence[Any], tensors: Sequence[tuple[int, Any]]) -> Failure | None:
    """What a real launcher would refuse. `tensors` come with their positions among the arguments."""
    try:
        sizes = [operator.index(size) for size in grid]
    except TypeError as error:
        return errors.launch_failure(error)
    if max(sizes) >= 2**31:
        return errors.launch_failure(OverflowError("signed integer is greater than maximum"))
    for position, tensor in tensors:
        if not fake_cuda.on_gpu(tensor) and tensor.data_ptr() and not tensor.is_pinned():
            message = f"Pointer argument (at {position}) cannot be accessed from Triton (cpu tensor?)"
            return errors.launch_failure(ValueError(message))
    if min(sizes) > 0 and max(sizes[1:]) > _NVIDIA_GRID_Y_AND_Z and device.fact("vendor") == "nvidia":
        return launch_refused(f"the grid's second and third sizes may be at most {_NVIDIA_GRID_Y_AND_Z}")
    return None


class _Properties(Mapping[str, Any]):
    """Reads each fact only when it is asked for, so that GPUs which differ in the others can share a run."""

    _GETTERS: Mapping[str, Callable[[], Any]] = {
        "max_shared_mem": lambda: device.fact("shared_bytes"),
        "multiprocessor_count": lambda: device.fact("processors"),
        "warpSize": lambda: device.fact("warp_size"),
        "arch": lambda: device.fact("arch"),
        "max_num_regs": lambda: _REGISTERS_PER_BLOCK,
        "max_threads_per_sm": lambda: torch.cuda.get_device_properties(0).max_threads_per_multi_processor,
        "cooperativeLaunch": lambda: 1,
        # Only estimates of speed use these.
        "sm_clock_rate": lambda: 1_500_000,
        "mem_clock_rate": lambda: 1_500_000,
        "mem_bus_width": lambda: 5120,
    }

    def __getitem__(self, name: str) -> Any:
        return self._GETTERS[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._GETTERS)

    def __len__(self) -> int:
        return len(self._GETTERS)


class _Utilities:
    def __init__(self) -> None:
        self.usage = (0, 0)  # the registers and spills of the kernel that is being loaded

    def get_device_properties(self, index: int) -> Mapping[str, Any]:
        return _Properties()

    def load_binary(self, *_: Any) -> tuple[Any, ...]:
        loaded = (object(), object(), *self.usage)
        return (*loaded, most_threads(self.usage[0])) if _checks_threads_at_load() else loaded

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith(("fill_", "set_", "unload_")):
            return lambda *args, **kwargs: None
        raise NeedsRealDriver(f"the test calls the driver's {name}, which needs a real GPU")


utilities = _Utilities()


def load(kernel: PendingKernel) -> Failure | None:
    """Has Triton's own code load a compiled kernel, and returns why that or its launch would be refused."""
    built, real = kernel.built(), kernel.real()
    registers = (built.registers or 0) if built else 0
    spills = (built.spills or 0) if built else 0
    utilities.usage = (registers, spills)
    try:
        real._init_handles()
    except Exception as error:
        return errors.launch_failure(error)
    threads, most = real.metadata.num_warps * kernel.target.warp_size, most_threads(registers)
    if threads > most:  # older Tritons leave this to the launch
        return launch_refused(f"a block of {threads} threads; the limit is {most}")
    return None


def _checks_threads_at_load() -> bool:
    return "n_max_threads" in compiler.CompiledKernel._init_handles.__code__.co_names


launcher_builders = ThreadPoolExecutor(os.cpu_count(), OWN_THREADS)
_launchers_built: set[str] = set()


def _build_launcher(module: dict[str, Any], source: Any, metadata: Any) -> None:
    """Many Tritons run a C compiler for each signature, and keep the result. Done now, that costs no GPU time."""
    signature = repr((list(getattr(source, "signature", {}).values()), list(getattr(source, "constants", ()))))
    if signature not in _launchers_built:
        _launchers_built.add(signature)
        launcher_builders.submit(module.get("CudaLauncher") or module["HIPLauncher"], source, metadata)


def install(builds_launchers: bool) -> None:
    def launcher(source: Any, metadata: Any) -> Callable[..., None]:
        if builds_launchers:
            _build_launcher(type(stand_in).__init__.__globals__, source, metadata)  # not always in sys.modules
        return lambda *_: None

    vendor = device.fact("vendor")
    for name, backend in backends.items():
        backend.driver.is_active = staticmethod(lambda active=name == vendor: active)
    stand_in = object.__new__(backends[vendor].driver)  # the real class, without loading the vendor's libraries
    vars(stand_in).update(
        utils=utilities,
        launcher_cls=launcher,
        get_current_target=target,
        get_current_device=lambda: 0,
        set_current_device=lambda index: None,
        get_current_stream=lambda index=0: 0,
        get_device_capability=lambda index=0: torch.cuda.get_device_capability(0),
    )
    drivers = triton.runtime.driver
    setattr(drivers, "_default" if hasattr(drivers, "_default") else "default", stand_in)
    drivers.set_active(stand_in)
    for name in [name for name in vars(triton.testing) if name.startswith("do_bench")]:
        setattr(triton.testing, name, _run_once)


def _run_once(fn: Callable[[], Any], *args: Any, quantiles: Any = None, return_mode: str = "", **_: Any) -> Any:
    """Stands in for `do_bench`."""
    fn()
    if return_mode == "all" or (quantiles is not None and len(quantiles) > 1):
        return [fake_cuda.unknown_time() for _ in quantiles or [0]]
    return fake_cuda.unknown_time()


def missing_allocator() -> Failure | None:
    """What a launch would raise now, if its kernel needed scratch memory."""
    allocation = getattr(triton.runtime, "_allocation", None)
    if allocation is None:
        return None
    allocator = allocation._allocator.get() if hasattr(allocation._allocator, "get") else allocation._allocator
    try:
        if isinstance(allocator, allocation.NullAllocator):
            allocator(1, 1, 0)
    except RuntimeError as error:
        return errors.launch_failure(error)
    return None
