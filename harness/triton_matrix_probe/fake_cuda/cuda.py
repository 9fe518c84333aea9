"""What `torch.cuda` and its neighbours say about the pretended GPU."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import re
import sys
import uuid
from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.fake_cuda import forks, generators, internals, memory, streams
from triton_matrix_probe.fake_cuda.device import fact
from triton_matrix_probe.fake_cuda.marks import GPU, names_gpu, state
from triton_matrix_probe.unknowns import guesses
from triton_matrix_probe.unknowns.scalars import UnknownInt

# For a build of torch that stands in for the vendor's.
_STAND_IN_VERSIONS = {"cuda": "12.8", "hip": "6.4.43482"}
_THREADS_PER_PROCESSOR = {(7, 5): 1024, **dict.fromkeys([(8, 6), (8, 7), (8, 9), (11, 0), (12, 0), (12, 1)], 1536)}
_L2_MEBIBYTES = {(7, 0): 6, (8, 0): 40, (8, 6): 6, (8, 9): 72, (9, 0): 50, (10, 0): 126, (12, 0): 96}
_CLOCKS = ("clock_rate", "memory_clock_rate", "memory_bus_width")


def is_amd() -> bool:
    return bool(fact("vendor") == "amd")


def capability() -> tuple[int, int]:
    match = re.match(r"sm_(\d+)(\d)|gfx(\d+)(\w)\w$", fact("arch"))
    major, minor = filter(None, match.groups()) if match else ("0", "0")
    return int(major), int(minor, 16)


def _gcn_arch_name() -> Any:
    if not is_amd():
        return fact("name")
    features = ":sramecc+:xnack-" if fact("arch").startswith("gfx9") else ""
    return fact("arch") + features


class Properties:
    """Each fact is read only when it is asked for, so that GPUs which differ in the others share a run."""

    name = property(lambda _: fact("name"))
    major = property(lambda _: capability()[0])
    minor = property(lambda _: capability()[1])
    total_memory = property(lambda _: fact("memory_bytes"))
    multi_processor_count = property(lambda _: fact("processors"))
    warp_size = property(lambda _: fact("warp_size"))
    gcnArchName = property(lambda _: _gcn_arch_name())
    shared_memory_per_block = property(lambda _: fact("shared_bytes") if is_amd() else 48 << 10)
    shared_memory_per_block_optin = property(lambda _: fact("shared_bytes"))
    # From Ampere on, CUDA keeps a kibibyte of each block's shared memory for itself.
    shared_memory_per_multiprocessor = property(
        lambda self: fact("shared_bytes") + (1024 if not is_amd() and self.major >= 8 else 0)
    )
    max_threads_per_multi_processor = property(
        lambda _: 2048 if is_amd() else _THREADS_PER_PROCESSOR.get(capability(), 2048)
    )
    L2_cache_size = property(lambda _: (4 if is_amd() else _L2_MEBIBYTES.get(capability(), 4)) << 20)
    regs_per_multiprocessor = 65536
    max_threads_per_block = 1024
    is_integrated = is_multi_gpu_board = pci_bus_id = pci_device_id = pci_domain_id = 0
    uuid = uuid.UUID(int=0)

    def __getattr__(self, name: str) -> Any:
        if name in (internals.property_names() or _CLOCKS):  # the catalogue does not have it
            return _measurement()
        raise AttributeError(f"'torch._C._CudaDeviceProperties' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"_CudaDeviceProperties(name={self.name!r}, major={self.major}, minor={self.minor})"


_PROPERTIES = Properties()


def _properties(device: Any = None) -> Properties:
    forks.use()
    named = getattr(device, "idx", device)
    # torch takes anything else for the current device.
    if isinstance(named, (int, str, type(GPU))) and not names_gpu(named):
        raise ValueError(f"Expected a cuda device, but got: {device}")
    return _PROPERTIES


def _device_capability(device: Any = None) -> tuple[int, int]:
    properties = _properties(device)
    return properties.major, properties.minor


def _measurement(*args: Any, **kwargs: Any) -> int:
    if internals.inductor_is_asking():  # only to choose between ways that give the same results
        return 1
    if attempt.current().tier.computes_values:
        attempt.current().guess_log.unreliable = "it measures a GPU's memory or clocks, and the interpreter has none"
        return 1
    return UnknownInt(guesses.choose((1,), guesses.asker()))


def _free_and_total_memory(device: Any = None) -> tuple[int, int]:
    guesses.note_reading("the free memory of a virtual GPU, which is all that it has", guesses.asker())
    return fact("memory_bytes"), fact("memory_bytes")


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _is_available() -> bool:
    forks.start()
    return True


def _current_device() -> int:
    forks.use()
    return 0


def _set_device(device: Any) -> None:
    if not isinstance(device, int) or device >= 0:
        _properties(device)


def _exchange_device(index: int) -> int:
    _set_device(index)
    return 0 if index >= 0 else -1


def _bf16_supported(including_emulation: bool = True) -> bool:
    return including_emulation or is_amd() or capability() >= (8, 0)


_MEASUREMENTS = """memory_allocated max_memory_allocated memory_reserved max_memory_reserved memory_cached
    max_memory_cached memory_usage device_memory_used utilization temperature power_draw clock_rate"""
_WITHOUT_EFFECT = """init empty_cache ipc_collect reset_peak_memory_stats reset_max_memory_allocated
    reset_max_memory_cached reset_accumulated_memory_stats set_sync_debug_mode"""


def _answers() -> dict[str, Any]:
    return {
        **dict.fromkeys(_MEASUREMENTS.split(), _measurement),
        **dict.fromkeys(_WITHOUT_EFFECT.split(), _nothing),
        "synchronize": lambda *args, **kwargs: streams.wait(),
        "is_available": _is_available,
        "_is_in_bad_fork": forks.is_bad,
        "device_count": lambda: 1,
        "current_device": _current_device,
        "set_device": _set_device,
        "get_device_properties": _properties,
        "get_device_name": lambda device=None: _properties(device).name,
        "get_device_capability": _device_capability,
        "get_arch_list": lambda: [fact("arch")],
        "is_bf16_supported": _bf16_supported,
        "mem_get_info": _free_and_total_memory,
        "memory_stats": lambda device=None: collections.defaultdict(_measurement),
        "memory_summary": lambda *args, **kwargs: "",
        "default_generators": (generators.default,),
        "Stream": streams.Stream,
        "ExternalStream": streams.ExternalStream,
        "Event": streams.Event,
        "stream": streams.using,
        "current_stream": streams.current_stream,
        "default_stream": lambda device=None: streams.default_stream,
        "set_stream": streams.set_stream,
        "CUDAGraph": streams.CUDAGraph,
        "graph": streams.graph,
        "graph_pool_handle": lambda: (0, 0),
        "is_current_stream_capturing": lambda: state.captured is not None,
    }


def _replace(package: str, answers: dict[str, Any]) -> None:
    """Replaces the names that a package has, there and in each of its modules."""
    real = vars(sys.modules[package]) if package in sys.modules else {}
    stand_ins = {name: _limited_to(real[name], answers[name]) for name in answers.keys() & real.keys()}
    for name, module in list(sys.modules.items()):
        if name == package or name.startswith(package + "."):
            vars(module).update({key: stand_ins[key] for key in stand_ins.keys() & vars(module).keys()})


def _limited_to(real: Any, answer: Any) -> Any:
    """An answer without the parameters or methods that came with a later torch."""
    if isinstance(answer, type) and answer.__name__ == real.__name__:
        methods = [name for name, member in vars(answer).items() if inspect.isfunction(member)]
        _keep_only(answer, methods, set(dir(real)))
    return _with_signature_of(real, answer) if inspect.isfunction(real) and inspect.isfunction(answer) else answer


def _with_signature_of(real: Callable[..., Any], answer: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(real)

    @functools.wraps(real)
    def function(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs)
        return answer(*given.args, **given.kwargs)

    return function


def _keep_only(kind: type, members: list[str], real: set[str]) -> None:
    for name in members:
        if name not in real:
            delattr(kind, name)


def install() -> None:
    if names := internals.property_names():
        _keep_only(Properties, [name for name in vars(Properties) if not name.startswith("_")], names)
    answers = _answers()
    internals.start_cuda(_exchange_device, raw_stream=lambda index=0: streams.current_stream().cuda_stream)
    internals.replace_memory_fraction(memory.get_fraction, memory.set_fraction)
    _replace("torch.cuda", answers)
    _replace(
        "torch.cuda.nvtx", dict.fromkeys(["range_push", "range_pop", "range_start", "range_end", "mark"], _nothing)
    )
    accelerator = {
        "current_accelerator": lambda check_available=False: torch.device(GPU.type),
        **dict.fromkeys(["current_device_index", "current_device_idx"], answers["current_device"]),
        **dict.fromkeys(["set_device_index", "set_device_idx"], _set_device),
        "device_index": lambda index: contextlib.nullcontext(),
        "get_memory_info": answers["mem_get_info"],
    }
    del answers["get_device_capability"]  # which means something else there
    _replace("torch.accelerator", {**answers, **accelerator})
    platform, other = ("hip", "cuda") if is_amd() else ("cuda", "hip")
    setattr(torch.version, platform, getattr(torch.version, platform) or _STAND_IN_VERSIONS[platform])
    setattr(torch.version, other, None)
    torch.backends.cuda.is_built = lambda: True
    torch.backends.cudnn.is_acceptable = lambda tensor: False
    torch.Generator, torch.Event = generators.Generator, streams.EventOfAnyDevice
