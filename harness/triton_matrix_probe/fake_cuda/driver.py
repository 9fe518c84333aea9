"""Runs Triton's own driver, launcher and benchmarks on a GPU that is not there.

Only the vendor's library is replaced (`driver_library`), by one that knows the device's properties and limits.

To execute kernels, a tier gives `run_launcher` a function. That is called from within the library's launch call, once
the device has accepted the launch, and whatever it raises comes out of the launcher. It gets a `limits.Launch`, with
the grid, block, cluster and dynamic shared bytes. For the rest:

    ptx = call.kernel.assembly()
    parameters = launch.parameters(binaries.parameter_sizes(ptx))  # the bytes of each, scratch pointers included
    fields = tensor_maps.from_bytes(parameters[0])  # if that one is a TMA descriptor

A pointer is what the argument's `data_ptr` gave. Where a tier computes values, that is a real address in this process.
"""

from __future__ import annotations

import functools
import math
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import triton
import triton.testing
from triton.backends import backends

from triton_matrix_probe import fake_cuda
from triton_matrix_probe.compiler import errors
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.failures import Failure
from triton_matrix_probe.fake_cuda import c_modules, device, driver_calls, limits
from triton_matrix_probe.fake_cuda.c_modules import OWN_THREADS
from triton_matrix_probe.unknowns.scalars import UnknownFloat, guessed

__all__ = ["OWN_THREADS", "backend_classes", "install", "launcher_builders", "load", "run_launcher"]

# In milliseconds. Triton's benchmarks repeat a call as often as fits in a time, and so repeat one this slow just once.
_VERY_SLOW = 1e9

launcher_builders = ThreadPoolExecutor(os.cpu_count(), OWN_THREADS)


def install(builds_launchers: bool) -> None:
    """With `builds_launchers`, each is also built for the real GPU that is to follow, which then need not wait."""
    c_modules.install(_backend_names())
    for utilities in backend_classes("Utils"):
        utilities.__init__ = _noting_questions(c_modules.for_stand_in(utilities.__init__))
    for launcher in backend_classes("Launcher"):
        tritons_own = launcher.__init__
        launcher.__init__ = c_modules.for_stand_in(tritons_own)
        if builds_launchers:
            launcher.__init__ = _also_for_real(launcher.__init__, tritons_own)
    triton.runtime.driver.active.get_current_target()  # Triton makes its driver on first use.
    _make_benchmarks_brief()


def backend_classes(suffix: str) -> list[Any]:
    """Those in the `driver.py` of the target's vendor whose names end so."""
    return [value for name, value in _backend_names().items() if name.endswith(suffix) and isinstance(value, type)]


def load(kernel: PendingKernel) -> Failure | None:
    """Why Triton would refuse to load a compiled kernel, or the device to launch it whatever the grid."""
    if refusal := kernel.refusal():
        return refusal
    built = kernel.built()
    try:  # Older Tritons leave this to the launch.
        if built:
            warps = built.metadata.get("num_warps", kernel.options.num_warps)
            limits.check_block(warps * kernel.target.warp_size, built.registers or 0)
    except limits.RefusedError as error:
        prefix = "[CUDA]:" if limits.is_nvidia() else f"[HIP]:  Code: {error.code}, Messsage:"
        return errors.launch_failure(RuntimeError(f"Triton Error {prefix} {error}"))
    return None


def run_launcher(
    launcher: Callable[[], None],
    tensors: Iterable[Any],
    execute: Callable[[limits.Launch], None] = lambda launch: None,
) -> None:
    """Makes a call of Triton's launcher that has these tensors among its arguments."""
    on_host = {tensor.data_ptr() for tensor in tensors if not fake_cuda.on_gpu(tensor) and not tensor.is_pinned()}
    call = driver_calls.Launching(on_host, execute)
    token = driver_calls.launching.set(call)
    try:
        launcher()
    except Exception:
        if not call.errors:
            raise
    finally:
        driver_calls.launching.reset(token)
    if call.errors:
        raise call.errors.pop()


def _backend_names() -> dict[str, Any]:
    """Its module is not always in `sys.modules`."""
    backend = backends.get(device.fact("vendor"))
    return backend.driver.__init__.__globals__ if backend else {}


def _noting_questions(construct: Callable[[Any], None]) -> Callable[[Any], None]:
    """Triton fetches all the properties to read one. Only other callers may go by the number of processors."""

    def construct_and_watch(utilities: Any) -> None:
        construct(utilities)
        tritons_own = utilities.get_device_properties

        def get_device_properties(*args: Any) -> Any:
            caller = sys._getframe(1).f_globals
            if caller is not _backend_names() and caller.get("__name__") != "triton.compiler.compiler":
                device.fact("processors")
            return tritons_own(*args)

        utilities.get_device_properties = get_device_properties

    return construct_and_watch


def _also_for_real(construct: Callable[..., None], tritons_own: Callable[..., None]) -> Callable[..., None]:
    started: set[str] = set()

    def construct_both(launcher: Any, source: Any, metadata: Any) -> None:
        construct(launcher, source, metadata)
        signature = repr((list(source.signature.values()), list(getattr(source, "constants", ()))))
        if signature not in started:
            started.add(signature)
            launcher_builders.submit(tritons_own, object.__new__(type(launcher)), source, metadata)

    return construct_both


class _Time(UnknownFloat):
    """Unknown, but finite: tuners give a config that does not fit an infinite time."""

    __hash__ = UnknownFloat.__hash__

    def __lt__(self, other: Any) -> Any:
        return _is_infinite(other) or super().__lt__(other)

    def __le__(self, other: Any) -> Any:
        return _is_infinite(other) or super().__le__(other)

    def __ne__(self, other: Any) -> Any:
        return _is_infinite(other) or super().__ne__(other)

    def __gt__(self, other: Any) -> Any:
        return not _is_infinite(other) and super().__gt__(other)

    def __ge__(self, other: Any) -> Any:
        return not _is_infinite(other) and super().__ge__(other)

    def __eq__(self, other: Any) -> Any:
        return not _is_infinite(other) and super().__eq__(other)


def _is_infinite(value: Any) -> bool:
    return type(value) is float and value == math.inf


def _time() -> float:
    time = fake_cuda.unknown_time()
    return _Time(guessed(time)) if isinstance(time, UnknownFloat) else time


def _make_benchmarks_brief() -> None:
    """They run as they are, on a clock of their own. What they return is unknown, like any time on this GPU."""
    unknown_time = torch.cuda.Event.elapsed_time

    def elapsed_time(start: Any, end: Any) -> Any:
        return _VERY_SLOW if sys._getframe(1).f_globals is vars(triton.testing) else unknown_time(start, end)

    def with_unknown_result(benchmark: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(benchmark)
        def run(*args: Any, **kwargs: Any) -> Any:
            times = benchmark(*args, **kwargs)
            return [_time() for _ in times] if isinstance(times, list) else _time()

        return run

    torch.cuda.Event.elapsed_time = elapsed_time
    for name in [name for name in vars(triton.testing) if name.startswith("do_bench")]:
        setattr(triton.testing, name, with_unknown_result(getattr(triton.testing, name)))
