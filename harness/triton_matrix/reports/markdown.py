"""Renders blocks as GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence

from triton_matrix.reports.document import (
    Block,
    Bullets,
    Code,
    Heading,
    Line,
    Link,
    Paragraph,
    Table,
    Toned,
    Verbatim,
    one_line,
    printable,
)

# An underscore within a word, and a `>` within a line, mean nothing.
_MARKUP = re.compile(r"[\\`*\[\]<|~$&]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_MARKUP = re.compile(r"^(\d+(?=[.)] )|(?=[-+=#>]))")


def render(blocks: Iterable[Block], top_level: int = 2) -> str:
    return "\n\n".join(_block(block, top_level) for block in blocks) + "\n"


def _block(block: Block, top_level: int) -> str:
    match block:
        case Heading(line, level):
            return f"{'#' * (top_level + level - 1)} {_line(line)}"
        case Paragraph(line):
            return _line(line)
        case Bullets(lines):
            return "\n".join(f"- {_line(line)}" for line in lines)
        case Table(header, rows):
            return "\n".join([_row(header), "|" + "---|" * len(header), *map(_row, rows)])
        case Verbatim(text, language):
            fence = _fence(text, 3)
            return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def _row(cells: Sequence[str | Toned]) -> str:
    # A table is split at each bar before its code spans are read.
    shown = (_piece(cell).replace("|", r"\|") if isinstance(cell, Code) else _piece(cell) for cell in cells)
    return f"| {' | '.join(shown)} |"


def _line(line: Line) -> str:
    return _BLOCK_MARKUP.sub(r"\1\\", "".join(map(_piece, line)).lstrip())


def _piece(piece: str | Toned) -> str:
    text = one_line(piece.text if isinstance(piece, Toned) else piece)
    if isinstance(piece, Link) and re.fullmatch(r"https?://[^\s<>]+", text):
        return f"<{text}>"
    if isinstance(piece, Code) and text:
        fence = _fence(text, 1)
        padding = " " if text[0] in "` " or text[-1] in "` " else ""
        return f"{fence}{padding}{text}{padding}{fence}"
    return _MARKUP.sub(lambda found: "\\" + found[0], text)


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
