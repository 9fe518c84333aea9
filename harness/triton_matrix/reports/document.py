"""A few kinds of block, so that each answer is worded once and then shown in a terminal, Markdown or HTML.

Every string is plain text. Only the renderers make markup, so nothing from a suite can become any.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from triton_matrix.results.merging import MergedCell


class Code(str):
    """Text to show as it is spelt: a test, a message, a command."""


class Link(str):
    """A web address."""


class CauseId(Code):
    """The page links it to its cause."""


class NamedTest(Code):
    """The page links it to its results, and opens the one in `cell`."""

    cell: MergedCell | None

    def __new__(cls, test: str, cell: MergedCell | None = None) -> Self:
        piece = super().__new__(cls, test)
        piece.cell = cell
        return piece


class MoreTests(str):
    """Reads " and 5 more". The page has room to name and link them."""

    tests: Sequence[str]
    cell: MergedCell | None

    def __new__(cls, tests: Sequence[str], cell: MergedCell | None = None) -> Self:
        piece = super().__new__(cls, f" and {len(tests):,} more")
        piece.tests, piece.cell = tests, cell
        return piece


@dataclass(frozen=True)
class Toned:
    """Text that a terminal may colour. Its words must carry the meaning alone."""

    text: str
    colour: str


Line = Sequence[str | Toned]


@dataclass(frozen=True)
class Heading:
    line: Line
    level: int = 1


@dataclass(frozen=True)
class Paragraph:
    line: Line


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[Line]
    rest: Sequence[Line] = ()  # those that the last line only counts, for the page to unfold

    @classmethod
    def first(cls, lines: Sequence[Line], most: int = 8) -> "Bullets":
        """The first of `lines`, and how many more there are."""
        if len(lines) <= most + 1:
            return cls(lines)
        return cls([*lines[:most], [f"and {len(lines) - most:,} more"]], lines[most:])


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str | Toned]]


@dataclass(frozen=True)
class Verbatim:
    text: str
    language: str = ""


Block = Heading | Paragraph | Bullets | Table | Verbatim

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Neither a terminal nor XML takes these as text, and a lone surrogate cannot be encoded.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """`text` without colours, and with any other control character spelt out. Line feeds and tabs stay."""
    if text.isprintable():
        return text
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", " ").replace("\t", " ")


def joined(parts: Sequence[str], separator: str = ", ") -> list[str]:
    """`parts` with `separator` between them, each keeping its type."""
    return [piece for part in parts for piece in (separator, part)][1:]
