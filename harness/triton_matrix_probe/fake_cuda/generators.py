"""The GPU's random number generators. Like CUDA's, each is a seed and an offset, though its numbers are not CUDA's."""

from __future__ import annotations

import secrets
import struct
import weakref
import zlib
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import internals
from triton_matrix_probe.fake_cuda.marks import GPU, HOST, names_gpu

_STATE = struct.Struct("<Qq")
_DEFAULT_SEED = 67280421310721
_ONE_DRAW = 4  # Philox makes four numbers at a time


# An operator is given another Python object than the one that the suite passed.
_made: weakref.WeakValueDictionary[int, Generator] = weakref.WeakValueDictionary()


class _Position:
    """Generators that a CUDA graph switches between share one."""

    def __init__(self, seed: int = _DEFAULT_SEED, offset: int = 0) -> None:
        self.seed, self.offset = seed, offset


class _AnyGenerator(type(internals.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, internals.Generator)


class Generator(internals.Generator, metaclass=_AnyGenerator):
    """Stands in for `torch.Generator`. Only those for the GPU are of this class."""

    device = GPU
    _position: _Position

    def __new__(cls, device: Any = HOST) -> Any:
        if not names_gpu(device):
            return internals.Generator(device)
        generator = super().__new__(cls)
        generator._position = _Position()
        _made[internals.identity(generator)] = generator
        return generator

    def __init__(self, device: Any = HOST) -> None:
        pass

    def __reduce__(self) -> Any:
        return Generator, (GPU,), vars(self.clone_state())

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._position = state["_position"]

    def manual_seed(self, seed: int) -> Generator:
        super().manual_seed(seed)  # which refuses what CUDA's does
        self._position.seed, self._position.offset = super().initial_seed(), 0
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(53)).initial_seed()

    def initial_seed(self) -> int:
        return self._position.seed

    def get_offset(self) -> int:
        return self._position.offset

    def set_offset(self, offset: int) -> Generator:
        if offset % _ONE_DRAW:
            raise RuntimeError("offset must be a multiple of 4")
        self._position.offset = offset
        return self

    def get_state(self) -> Any:
        packed = _STATE.pack(self._position.seed, self._position.offset)
        with internals.without_dispatch():
            return torch.frombuffer(bytearray(packed), dtype=torch.uint8).clone()

    def set_state(self, new_state: Any) -> Generator:
        if new_state.dtype != torch.uint8 or new_state.is_cuda:
            raise TypeError("RNG state must be a torch.ByteTensor")
        if new_state.numel() not in (_STATE.size, _STATE.size // 2):  # the offset may be left out
            raise RuntimeError("RNG state is wrong size")
        with internals.without_dispatch():
            packed = bytes(internals.Plain.tolist(new_state))
        self._position.seed, offset = _STATE.unpack(packed.ljust(_STATE.size, b"\0"))
        return self.set_offset(offset)

    def clone_state(self) -> Generator:
        return Generator(GPU).manual_seed(self.initial_seed()).set_offset(self.get_offset())

    def graphsafe_get_state(self) -> Generator:
        return Generator(GPU).graphsafe_set_state(self)

    def graphsafe_set_state(self, other: Generator) -> Generator:
        self._position = other._position
        return self


# Random numbers on the GPU must not use up the host's, which a real run draws in the same order.
default = Generator(GPU)


def skip_to(place: int) -> None:
    """Gives a test its own numbers, but not its own seed: a kernel that takes the seed is specialised on it."""
    # Like 0, this offset fits in 32 bits and is a multiple of 16.
    default.set_offset(place % (1 << 26) * 16)


def is_for_gpu(generator: Any) -> bool:
    return generator is not None and internals.identity(generator) in _made


def draw_seed(generator: Any) -> int:
    """A seed with which the CPU can make one operator's random numbers, whenever they are needed."""
    if not is_for_gpu(generator):
        return int(internals.Plain.item(torch.randint(1 << 62, (), generator=generator, device=HOST)))
    generator = _made[internals.identity(generator)]
    seed, offset = generator.initial_seed(), generator.get_offset()
    generator.set_offset(offset + _ONE_DRAW)
    return zlib.crc32(_STATE.pack(seed, offset))  # the CPU heeds only 32 bits
