"""Reads from a compiled kernel what a driver reports on loading it."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator

_SECTION_TABLE_OFFSET = 0x28  # in an ELF file's header
_SECTION_TABLE_SIZES_OFFSET = 0x3A
_NVIDIA_INFO_SECTION = 0x70000000
_RECORD = struct.Struct("<BBH")
_FUNCTION_AND_NUMBER = struct.Struct("<II")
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
    for position, end in _info_sections(cubin):
        while position + _RECORD.size <= end:
            form, attribute, length = _RECORD.unpack_from(cubin, position)
            position += _RECORD.size
            if form != _SIZED_FORMAT:  # Nothing follows such a record.
                continue
            if length == _FUNCTION_AND_NUMBER.size:
                _function, number = _FUNCTION_AND_NUMBER.unpack_from(cubin, position)
                yield attribute, number
            position += length


def _info_sections(cubin: bytes) -> Iterator[tuple[int, int]]:
    """Where each starts and ends."""
    (table,) = struct.unpack_from("<Q", cubin, _SECTION_TABLE_OFFSET)
    entry_size, entries = struct.unpack_from("<HH", cubin, _SECTION_TABLE_SIZES_OFFSET)
    for entry in range(entries):
        _name, kind, _flags, _address, start, size = struct.unpack_from("<IIQQQQ", cubin, table + entry * entry_size)
        if kind == _NVIDIA_INFO_SECTION:
            yield start, start + size
