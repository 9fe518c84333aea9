"""The virtual GPU's answers to the calls of CUDA's driver library and HIP's runtime library.

Each gets the call's arguments as 64-bit words. Where C passes a 32-bit number, the upper half means nothing.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Collection
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from triton_matrix_probe.compiler import binaries
from triton_matrix_probe.contract.failures import NeedsRealGpu
from triton_matrix_probe.fake_cuda import device, limits, tensor_maps
from triton_matrix_probe.fake_cuda.device import fact
from triton_matrix_probe.fake_cuda.limits import INVALID_VALUE, Function, Launch, RefusedError
from triton_matrix_probe.fake_cuda.tensor_maps import TensorMap

_CUDA_VERSION, _HIP_VERSION = 13000, 70000000
# Only estimates of speed use these.
_CLOCK_KHZ, _BUS_BITS = 1_500_000, 5120

_CLUSTERED_BLOCKS_PER_PROCESSOR = 8

_LAUNCH_CONFIG = struct.Struct("<7I4xQQI")
_LAUNCH_ATTRIBUTE = struct.Struct("<I4x3I52x")
_COOPERATIVE, _CLUSTER_SIZES = 2, 4
_MOST_SHARED_BYTES, _LARGE_CLUSTERS, _SHARED_MEMORY_MODE = 8, 14, 17


@dataclass
class Launching:
    """A call of Triton's launcher that is under way."""

    host_addresses: Collection[int]  # of those of its arguments that the device cannot reach
    execute: Callable[[Launch], None]
    errors: list[BaseException] = field(default_factory=list)  # C cannot pass these on


launching: ContextVar[Launching | None] = ContextVar("launching", default=None)
_functions: dict[int, Function] = {}  # by handle, which is also that of its module


def _low(word: int) -> int:
    return word & 0xFFFFFFFF


def _put(address: int, value: int, kind: Any = ctypes.c_int) -> None:
    kind.from_address(address).value = value


def _array(address: int, kind: Any, length: int) -> tuple[int, ...]:
    return tuple((kind * length).from_address(address))


def _check_ordinal(ordinal: int) -> None:
    if _low(ordinal):
        raise RefusedError(INVALID_VALUE, "invalid device ordinal")


def _get_device(out: int, ordinal: int, *_: int) -> None:
    _check_ordinal(ordinal)
    _put(out, 0)


def _device_attribute(out: int, attribute: int, *_: int) -> None:
    answers: dict[int, Callable[[], int]] = {  # by `CUdevice_attribute`
        1: lambda: limits.MOST_THREADS,
        10: lambda: fact("warp_size"),
        12: lambda: limits.REGISTERS_PER_BLOCK,
        13: lambda: _CLOCK_KHZ,
        16: device.processors_unnoted,
        36: lambda: _CLOCK_KHZ,
        37: lambda: _BUS_BITS,
        39: limits.threads_per_processor,
        75: lambda: limits.capability() // 10,
        76: lambda: limits.capability() % 10,
        81: limits.shared_per_processor,
        97: lambda: fact("shared_bytes"),
        150: lambda: fact("shared_bytes"),
    }
    if _low(attribute) not in answers:
        raise NeedsRealGpu(f"the virtual GPU's libcuda.so lacks the device's attribute {_low(attribute)}")
    _put(out, answers[_low(attribute)]())


# The fields of `hipDeviceProp_t` that hold numbers. The library's C code asks for them in this order.
HIP_PROPERTIES: dict[str, Callable[[], int]] = {
    "sharedMemPerBlock": lambda: fact("shared_bytes"),
    "regsPerBlock": lambda: limits.REGISTERS_PER_BLOCK,
    "multiProcessorCount": device.processors_unnoted,
    "clockRate": lambda: _CLOCK_KHZ,
    "memoryClockRate": lambda: _CLOCK_KHZ,
    "memoryBusWidth": lambda: _BUS_BITS,
    "warpSize": lambda: fact("warp_size"),
    "maxThreadsPerBlock": lambda: limits.MOST_THREADS,
    "maxThreadsPerMultiProcessor": limits.threads_per_processor,
    "cooperativeLaunch": lambda: 1,
}


def _hip_properties(numbers: int, arch_name: int, ordinal: int, *_: int) -> None:
    _check_ordinal(ordinal)
    (ctypes.c_int * len(HIP_PROPERTIES)).from_address(numbers)[:] = [ask() for ask in HIP_PROPERTIES.values()]
    name = fact("arch") + (":sramecc+:xnack-" if fact("arch").startswith("gfx9") else "")
    ctypes.memmove(arch_name, name.encode(), len(name))


def _load_module(out: int, image: int, *_: int) -> None:
    binary = binaries.at_address(image)
    if binary and binaries.is_cubin(binary) != limits.is_nvidia():
        raise RefusedError(limits.NO_BINARY, "it is machine code for another vendor's GPU")
    if binary and limits.is_nvidia() and not binaries.suits(binary, limits.capability()):
        raise RefusedError(limits.NO_BINARY, f"it is machine code for sm_{binaries.capability_of(binary)}")
    registers, spills = binaries.registers_and_spills(binary)
    function = Function(registers or 0, spills or 0)
    _functions[id(function)] = function
    _put(out, id(function), ctypes.c_uint64)


def _unload_module(handle: int, *_: int) -> None:
    _functions.pop(handle, None)


def _function(handle: int) -> Function:
    if handle not in _functions:
        raise RefusedError(INVALID_VALUE, "no such kernel is loaded")
    return _functions[handle]


def _function_attribute(out: int, attribute: int, handle: int, *_: int) -> None:
    function = _function(handle)
    answers = {0: limits.most_threads(function.registers), 3: function.spills * 4, 4: function.registers}
    _put(out, answers.get(_low(attribute), 0))


def _set_function_attribute(handle: int, attribute: int, value: int, *_: int) -> None:
    function, attribute, value = _function(handle), _low(attribute), _low(value)
    if attribute == _MOST_SHARED_BYTES:
        if value > fact("shared_bytes"):
            raise RefusedError(INVALID_VALUE, f"{value} bytes of shared memory; the limit is {fact('shared_bytes')}")
        function.most_shared_bytes = value
    elif attribute == _LARGE_CLUSTERS:
        function.allows_large_clusters = bool(value)
    elif attribute == _SHARED_MEMORY_MODE:
        function.most_shared_bytes = fact("shared_bytes")


def _pointer_attribute(out: int, _attribute: int, address: int, *_: int) -> None:
    call = launching.get()
    if call and address in call.host_addresses:
        raise RefusedError(INVALID_VALUE, "the address is the host's")
    _put(out, address, ctypes.c_uint64)


def _launch(launch: Launch) -> None:
    call = launching.get()
    if call is None:
        raise NeedsRealGpu("a launch that goes round Triton's launcher needs the real libcuda.so or libamdhip64.so")
    limits.check(launch)
    call.execute(launch)


def _plain_launch(handle: int, *words: int) -> Launch:
    *sizes, _stream, parameters = words[:9]
    sizes = [_low(size) for size in sizes]
    return Launch(_function(handle), tuple(sizes[:3]), tuple(sizes[3:6]), sizes[6], parameters)


def _configured_launch(config: int, handle: int, parameters: int) -> Launch:
    *words, attributes, count = _LAUNCH_CONFIG.unpack(ctypes.string_at(config, _LAUNCH_CONFIG.size))
    launch = _plain_launch(handle, *words, parameters)
    for attribute, *value in _LAUNCH_ATTRIBUTE.iter_unpack(
        ctypes.string_at(attributes, count * _LAUNCH_ATTRIBUTE.size)
    ):
        if attribute == _COOPERATIVE:
            launch = replace(launch, cooperative=bool(value[0]))
        elif attribute == _CLUSTER_SIZES:
            launch = replace(launch, cluster=tuple(value))
    return launch


def _active_clusters(out: int, handle: int, config: int, *_: int) -> None:
    launch = _configured_launch(config, handle, 0)
    blocks = limits.resident_blocks(launch.function, launch.block[0], launch.shared_bytes)
    blocks = min(blocks, _CLUSTERED_BLOCKS_PER_PROCESSOR * fact("processors"))
    _put(out, blocks // (launch.cluster[0] * launch.cluster[1] * launch.cluster[2]))


def _tensor_map(words: tuple[int, ...], element_strides: int, modes: tuple[int, ...], least_rank: int) -> TensorMap:
    """All but the box, which is what the two kinds of descriptor differ in."""
    data_type, rank, address, sizes, strides = _low(words[0]), _low(words[1]), *words[2:]
    interleave, swizzle, _promotion, fill = map(_low, modes)
    if limits.capability() < 90:
        raise RefusedError(limits.NOT_SUPPORTED, "TMA needs compute capability 9.0")
    if not least_rank <= rank <= tensor_maps.MOST_DIMENSIONS:
        raise RefusedError(INVALID_VALUE, f"a TMA descriptor cannot have {rank} dimensions")
    return TensorMap(
        address=address,
        data_type=data_type,
        sizes=_array(sizes, ctypes.c_uint64, rank),
        strides=_array(strides, ctypes.c_uint64, rank - 1),
        box=(),
        element_strides=_array(element_strides, ctypes.c_uint32, rank),
        interleave=interleave,
        swizzle=swizzle,
        fills_with_nan=bool(fill),
    )


def _encode_tiled(out: int, *words: int) -> None:
    fields = _tensor_map(words[:5], words[6], words[7:11], least_rank=1)
    _encode(out, replace(fields, box=_array(words[5], ctypes.c_uint32, len(fields.sizes))))


def _encode_im2col(out: int, *words: int) -> None:
    fields = _tensor_map(words[:5], words[9], words[10:14], least_rank=3)
    lower, upper = (_array(corner, ctypes.c_int, len(fields.sizes) - 2) for corner in words[5:7])
    _encode(out, replace(fields, box=(_low(words[7]), _low(words[8])), lower_corner=lower, upper_corner=upper))


def _encode(out: int, fields: TensorMap) -> None:
    if (
        rule := "it must lie at a multiple of 64 bytes"
        if out % 64
        else tensor_maps.broken_rule(fields, limits.shared_per_processor())
    ):
        raise RefusedError(INVALID_VALUE, f"of a TMA descriptor, {rule}")
    descriptor = tensor_maps.to_bytes(fields)
    ctypes.memmove(out, descriptor, len(descriptor))


def _nothing(*_: int) -> None:
    pass


ANSWERS: dict[str, Callable[..., None]] = {
    "cuDriverGetVersion": lambda out, *_: _put(out, _CUDA_VERSION),
    "cuDeviceGet": _get_device,
    "cuDeviceGetAttribute": _device_attribute,
    "cuCtxGetCurrent": lambda out, *_: _put(out, 1, ctypes.c_uint64),
    "cuDevicePrimaryCtxRetain": lambda out, *_: _put(out, 1, ctypes.c_uint64),
    "cuCtxGetDevice": lambda out, *_: _put(out, 0),
    "cuCtxGetLimit": lambda out, *_: _put(out, 0, ctypes.c_uint64),
    "cuCtxSetCurrent": _nothing,
    "cuCtxSetLimit": _nothing,
    "cuStreamIsCapturing": lambda _stream, out, *_: _put(out, torch.cuda.is_current_stream_capturing()),
    "cuModuleLoadData": _load_module,
    "cuModuleGetFunction": lambda out, module, *_: _put(out, module, ctypes.c_uint64),
    "cuModuleUnload": _unload_module,
    "cuFuncGetAttribute": _function_attribute,
    "cuFuncSetAttribute": _set_function_attribute,
    "cuFuncSetCacheConfig": _nothing,
    "cuPointerGetAttribute": _pointer_attribute,
    "cuLaunchKernel": lambda *words: _launch(_plain_launch(*words)),
    "cuLaunchKernelEx": lambda *words: _launch(_configured_launch(*words[:3])),
    "cuOccupancyMaxActiveClusters": _active_clusters,
    "cuTensorMapEncodeTiled": _encode_tiled,
    "cuTensorMapEncodeIm2col": _encode_im2col,
    "hipDriverGetVersion": lambda out, *_: _put(out, _HIP_VERSION),
    "hipGetDeviceProperties": _hip_properties,
    "hipGetLastError": _nothing,
    "hipModuleLaunchCooperativeKernel": lambda *words: _launch(replace(_plain_launch(*words), cooperative=True)),
}
# HIP has these under other names.
ANSWERS |= {
    "hipModuleLoadDataEx": ANSWERS["cuModuleLoadData"],
    "hipModuleGetFunction": ANSWERS["cuModuleGetFunction"],
    "hipModuleUnload": ANSWERS["cuModuleUnload"],
    "hipFuncGetAttribute": ANSWERS["cuFuncGetAttribute"],
    "hipPointerGetAttribute": ANSWERS["cuPointerGetAttribute"],
    "hipModuleLaunchKernel": ANSWERS["cuLaunchKernel"],
    "hipDrvLaunchKernelEx": ANSWERS["cuLaunchKernelEx"],
}
