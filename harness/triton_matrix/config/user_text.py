"""Reads the files that users write, however their editors saved them."""

import json
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from triton_matrix.config.errors import UsageError


class Number(str):
    """A TOML float as it was typed. As a version, `3.10` is not `3.1`."""


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, -16 or -32, with or without a byte-order mark, with Unix line ends."""
    try:
        return path.read_text(encoding=json.detect_encoding(path.read_bytes()))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: not valid {error.encoding}; save the file as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    """A TOML file, with each float as a `Number`."""
    text = read_text(path)
    try:
        return tomllib.loads(text, parse_float=Number)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}{_look_alike(text, error)}") from None


def _look_alike(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Pasted text may have a no-break space or a curly quote, which nobody would see at the place of the error."""
    if not (place := re.search(r"at line (\d+), column (\d+)\)$", str(error))):
        return ""
    character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    return "" if character.isascii() else f"; the character there is {unicodedata.name(character, ascii(character))}"
