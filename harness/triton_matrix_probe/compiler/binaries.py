"""Reads from a compiled kernel what a driver reports on loading it."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator

_NVIDIA_INFO_SECTION = 0x70000000
_SIZED_FORMAT = 4
_STACK_BYTES = 0x12
_REGISTERS = 0x2F


def registers_and_spills(backend: str, binary: bytes, assembly: str) -> tuple[int | None, int | None]:
    """As Triton counts them: spills are the 4-byte words of a thread's local memory."""
    if backend == "cuda":
        found = list(_cubin_attributes(binary))
        registers = max((value for attribute, value in found if attribute == _REGISTERS), default=None)
        local_bytes = max((value for attribute, value in found if attribute == _STACK_BYTES), default=None)
    else:
        registers, local_bytes = _field(assembly, "vgpr_count"), _field(assembly, "private_segment_fixed_size")
    return registers, None if local_bytes is None else local_bytes // 4


def _field(assembly: str, name: str) -> int | None:
    return max(map(int, re.findall(rf"\.{name}:\s*(\d+)", assembly)), default=None)


def _cubin_attributes(cubin: bytes) -> Iterator[tuple[int, int]]:
    """The attributes in the ELF file's `.nv.info` sections that give a function a number."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    entry_size, entries = struct.unpack_from("<HH", cubin, 0x3A)
    for entry in range(entries):
        _, kind, _, _, position, size = struct.unpack_from("<IIQQQQ", cubin, table + entry * entry_size)
        end = position + size
        while kind == _NVIDIA_INFO_SECTION and position + 4 <= end:
            form, attribute, length = struct.unpack_from("<BBH", cubin, position)
            if form == _SIZED_FORMAT and length == 8:
                yield attribute, struct.unpack_from("<I", cubin, position + 8)[0]
            position += 4 + (length if form == _SIZED_FORMAT else 0)
