"""Changes files that the user also edits."""

import codecs
import re
import zlib
from collections import Counter
from pathlib import Path

from triton_matrix.config.atomic import write_whole
from triton_matrix.config.errors import UsageError

_BEGIN = b"<!-- triton-matrix: begin. `triton-matrix advise --write` replaces all from here to the end mark. -->"
_BEGIN_PREFIX = b"<!-- triton-matrix: begin"
_END = b"<!-- triton-matrix: end -->"

_SIGNATURE = b"# `--write` replaces only the lines that have these checksums:"
# Constraints without a signature, as they were written with results of format 1.
_UNSIGNED = re.compile(
    rb"^# Written by `triton-matrix advise .*\n"
    rb"(?:# (?:This admits nothing|NOT CLEAN on|On \S+, torch|Tested with torch|  echo torch|[\w.-]+: \d).*\n)*"
    rb"(?:--extra-index-url .*\n)*(?:[\w-]*triton[\w-]*(?:==| @ |<0).*\n)*(?:torch==.*\n|(?:torch!=.*\n)*)",
    re.MULTILINE,
)


def replace(path: Path, content: bytes) -> None:
    try:
        write_whole(path, content, durable=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def content_of(path: Path) -> bytes:
    """Empty if there is no such file yet."""
    try:
        return path.read_bytes() if path.exists() else b""
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def with_block(page: bytes, block: str) -> bytes:
    r"""A Markdown `page` with `block` between our marks, which are added at its end if it has none.

    >>> page = with_block(b"# FAQ\r\n", "old\n") + b"More.\r\n"
    >>> with_block(page, "new\n") == page.replace(b"old", b"new")
    True
    """
    if b"\0" in page:
        raise UsageError("it is not UTF-8 text; save it as UTF-8")
    lines = page.splitlines(keepends=True)
    newline = b"\r\n" if lines and lines[0].endswith(b"\r\n") else b"\n"
    body = f"\n{block}\n".encode().replace(b"\n", newline)
    marks = [line.removeprefix(codecs.BOM_UTF8).strip() for line in lines]
    begins = [index for index, mark in enumerate(marks) if mark.startswith(_BEGIN_PREFIX)]
    ends = [index for index, mark in enumerate(marks) if mark == _END]
    if not begins and not ends:
        if page and not page.endswith(b"\n"):
            page += newline
        if page:
            page += newline
        return page + _BEGIN + newline + body + _END + newline
    if len(begins) != 1 or len(ends) != 1 or ends < begins:
        found = ", ".join(str(index + 1) for index in sorted(begins + ends))
        raise UsageError(f"it needs one begin mark and then one end mark, and has marks on line {found}")
    return b"".join([*lines[: begins[0] + 1], body, *lines[ends[0] :]])


def signed(constraints: str) -> str:
    """With a comment after the first line, by which `with_signed_lines` tells these lines from any that are added."""
    first, *rest = constraints.splitlines(keepends=True)
    signature = b" ".join([_SIGNATURE, *map(_checksum, constraints.encode().splitlines())])
    return "".join([first, signature.decode(), "\n", *rest])


def with_signed_lines(old: bytes, constraints: str) -> bytes:
    r"""`old` with `constraints` in place of the lines that we wrote. Every other line stays.

    >>> old = signed("# Ours\ntriton==3.1.0\n").encode().replace(b"triton==", b"numpy<2\ntriton==")
    >>> with_signed_lines(old, "triton==3.6.0\n")
    b'triton==3.6.0\nnumpy<2\n'
    """
    lines = old.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
    if signature := next((line for line in lines if line.startswith(_SIGNATURE)), None):
        ours = Counter([_checksum(signature), *signature.removeprefix(_SIGNATURE).split()])
    else:
        unsigned = _UNSIGNED.search(b"".join(line.rstrip() + b"\n" for line in lines))
        ours = Counter(map(_checksum, unsigned[0].splitlines() if unsigned else []))
    kept: list[bytes] = []
    places = []
    for line in lines:
        if ours[_checksum(line)] > 0:
            ours[_checksum(line)] -= 1
            places.append(len(kept))
        else:
            kept.append(line)
    kept.insert(min(places, default=0), constraints.encode())
    return b"".join(kept)


def _checksum(line: bytes) -> bytes:
    return b"%08x" % zlib.crc32(line.strip())
