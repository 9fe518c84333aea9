"""Reads from a compiled kernel what a driver reports on loading it, and stores its assembly with it."""

from __future__ import annotations

import ctypes
import re
import struct
import zlib
from collections.abc import Iterator

_ELF = b"\x7fELF"
_MACHINE_OFFSET, _NVIDIA = 0x12, 190
_ABI_OFFSET, _FLAGS_OFFSET = 0x08, 0x30
_FIRST_NEW_ABI = 8  # from which the architecture is the second byte of the flags, and not the first
_FIRST_WITH_OWN_FEATURES = 90  # as in `sm_90a`
_SECTION_TABLE_OFFSET = 0x28  # in an ELF file's header
_SECTION_TABLE_SIZES_OFFSET = 0x3A
_NVIDIA_INFO_SECTION = 0x70000000
_RECORD = struct.Struct("<BBH")
_FUNCTION_AND_NUMBER = struct.Struct("<II")
_SIZED_FORMAT = 4
_STACK_BYTES = 0x12
_REGISTERS = 0x2F
# In a 64-bit ELF header: where the tables of segments and sections begin, and the size and number of their entries.
_ELF_TABLES = struct.Struct("<32xQQ6xHHHH")
_LENGTH = struct.Struct("<Q")
_PTX_ENTRY = re.compile(r"\.entry\s+[\w$]+\s*\(([^)]*)\)")
_PTX_PARAMETER = re.compile(r"\.param\b[^,]*?\.[bsuf](\d+)\b[^,\[]*(?:\[(\d+)\])?")


def with_assembly(binary: bytes, assembly: str) -> bytes:
    """The two as the one file that the compile cache keeps."""
    return binary + zlib.compress(assembly.encode(), 1) + _LENGTH.pack(len(binary))


def binary_in(stored: bytes) -> bytes:
    return stored[: _LENGTH.unpack(stored[-_LENGTH.size :])[0]]


def assembly_in(stored: bytes) -> str:
    return zlib.decompress(stored[len(binary_in(stored)) : -_LENGTH.size]).decode()


def is_whole(binary: bytes) -> bool:
    """ptxas does not check its writes, and exits 0 whatever became of them."""
    if len(binary) < _ELF_TABLES.size or not binary.startswith(_ELF):
        return False
    segments_at, sections_at, segment_size, segments, section_size, sections = _ELF_TABLES.unpack_from(binary)
    return bool(max(segments_at + segment_size * segments, sections_at + section_size * sections) <= len(binary))


def is_cubin(elf: bytes) -> bool:
    return elf[_MACHINE_OFFSET] == _NVIDIA


def capability_of(cubin: bytes) -> int:
    """The one that it was assembled for, such as 89."""
    return cubin[_FLAGS_OFFSET + 1] if cubin[_ABI_OFFSET] >= _FIRST_NEW_ABI else cubin[_FLAGS_OFFSET]


def suits(cubin: bytes, capability: int) -> bool:
    """Machine code runs on the later GPUs of its major version, unless Triton asked for one architecture's own."""
    made_for = capability_of(cubin)
    if made_for >= _FIRST_WITH_OWN_FEATURES:
        return made_for == capability
    return made_for // 10 == capability // 10 and made_for <= capability


def parameter_sizes(ptx: str) -> list[int]:
    """In bytes, for each parameter of the kernel."""
    (parameters,) = _PTX_ENTRY.findall(ptx)
    return [int(bits) // 8 * int(count or 1) for bits, count in _PTX_PARAMETER.findall(parameters)]


def at_address(address: int) -> bytes:
    """An ELF file in memory, up to the end of its table of sections. Empty if something else is there."""
    if ctypes.string_at(address, 1) != _ELF[:1]:
        return b""
    table, entry_size, entries = _section_table(ctypes.string_at(address, 64))
    return ctypes.string_at(address, table + entry_size * entries)


def registers_and_spills(binary: bytes) -> tuple[int | None, int | None]:
    """As Triton counts them: spills are the 4-byte words of a thread's local memory."""
    if not binary.startswith(_ELF):
        return None, None
    if is_cubin(binary):
        found = list(_cubin_attributes(binary))
        registers = max((value for attribute, value in found if attribute == _REGISTERS), default=None)
        local_bytes = max((value for attribute, value in found if attribute == _STACK_BYTES), default=None)
    else:
        registers, local_bytes = _note(binary, b".vgpr_count"), _note(binary, b".private_segment_fixed_size")
    return registers, None if local_bytes is None else local_bytes // 4


def _note(hsaco: bytes, name: bytes) -> int | None:
    """A number in AMD's notes, which are in MessagePack: one byte if it is small, or else a tag and 1, 2 or 4 bytes."""
    key = bytes([0xA0 + len(name)]) + name
    found = re.findall(re.escape(key) + rb"(?:([\x00-\x7f])|\xcc(.)|\xcd(..)|\xce(....))", hsaco, re.DOTALL)
    return max((int.from_bytes(b"".join(forms), "big") for forms in found), default=None)


def _section_table(elf: bytes) -> tuple[int, int, int]:
    """Where it starts, the size of an entry, and their number."""
    (table,) = struct.unpack_from("<Q", elf, _SECTION_TABLE_OFFSET)
    entry_size, entries = struct.unpack_from("<HH", elf, _SECTION_TABLE_SIZES_OFFSET)
    return table, entry_size, entries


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
    table, entry_size, entries = _section_table(cubin)
    for entry in range(entries):
        _name, kind, _flags, _address, start, size = struct.unpack_from("<IIQQQQ", cubin, table + entry * entry_size)
        if kind == _NVIDIA_INFO_SECTION:
            yield start, start + size
