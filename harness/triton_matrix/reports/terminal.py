"""Prints blocks on standard output."""

from collections.abc import Iterable

from rich import box, table
from rich.console import Console
from rich.text import Text

from triton_matrix.reports.document import (
    Block,
    Bullets,
    Heading,
    Line,
    Paragraph,
    Table,
    Toned,
    Verbatim,
    one_line,
    printable,
)

_UNLIMITED_WIDTH = 10_000


def show(blocks: Iterable[Block]) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH  # a log or a pipe gets whole lines, which can be searched
    for index, block in enumerate(blocks):
        if index > 0 and not isinstance(block, Bullets | Verbatim):
            console.print()
        match block:
            case Heading(line):
                console.print(_text(line), style="bold", soft_wrap=True)
            case Paragraph(line):
                console.print(_text(line), soft_wrap=True)
            case Bullets(lines):
                console.print(Text("\n").join(_text(["  ", *line]) for line in lines), soft_wrap=True)
            case Verbatim(text):
                indented = "\n".join(f"    {line}" for line in printable(text).splitlines())
                console.print(Text(indented), soft_wrap=True)
            case Table(header, rows):
                columns = [table.Column(_text([title]), overflow="fold") for title in header]
                grid = table.Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
                for row in rows:
                    grid.add_row(*(_text([cell]) for cell in row))
                with console.capture() as drawn:
                    console.print(grid)
                print("\n".join(line.rstrip() for line in drawn.get().splitlines()), file=console.file)


def _text(line: Line) -> Text:
    pieces = ((one_line(piece.text), piece.colour) if isinstance(piece, Toned) else one_line(piece) for piece in line)
    return Text.assemble(*pieces)
