"""Changes files that the user also edits."""

import codecs
from pathlib import Path

from triton_matrix.config.atomic import write_whole
from triton_matrix.config.errors import UsageError

_BEGIN = b"<!-- triton-matrix: begin. `triton-matrix advise --write` replaces all from here to the end mark. -->"
_BEGIN_PREFIX = b"<!-- triton-matrix: begin"
_END = b"<!-- triton-matrix: end -->"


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
