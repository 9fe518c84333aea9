"""A few kinds of block, so that each answer is worded once and then shown in a terminal, Markdown or HTML.

Every string is plain text. Only the renderers make markup, so nothing from a suite can become any.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass


class Code(str):
    """Text to show as it is spelt: a test, a message, a command."""


class Link(str):
    """A web address."""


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

    @classmethod
    def first(cls, lines: Sequence[Line], most: int = 8) -> "Bullets":
        """The first of `lines`, and how many more there are."""
        return cls(lines if len(lines) <= most + 1 else [*lines[:most], [f"and {len(lines) - most:,} more"]])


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
