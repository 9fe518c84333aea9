"""Readers for the values of settings and flags. Each returns a clean value or raises UsageError."""

import math
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from triton_matrix.config import suggest
from triton_matrix.config.errors import UsageError
from triton_matrix.config.user_text import Number
from triton_matrix_probe.contract.tiers import TIERS

Reader = Callable[[Any], Any]

AUTO = "auto"  # after `--on`: the tier that suits each GPU, by the real GPUs that this machine has
_SIZE_UNITS = {
    "": 1,
    "k": 10**3,
    "m": 10**6,
    "g": 10**9,
    "t": 10**12,
    "ki": 2**10,
    "mi": 2**20,
    "gi": 2**30,
    "ti": 2**40,
}


@contextmanager
def about(place: str) -> Iterator[None]:
    """Starts any UsageError with the file, key or flag at fault."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def text(value: object) -> str:
    """A string, or a number as it was typed: `3.10`, `4090`."""
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise _expected("some text", value)
    return str(value).strip()


def texts(value: object) -> tuple[str, ...]:
    """A list whose items may hold commas, such as requirements and paths. One item needs no brackets."""
    return tuple(text(item) for item in (value if isinstance(value, list) else [value]))


def words(value: object) -> tuple[str, ...]:
    """A list, or items with commas between them.

    >>> words(["3.1, 3.2", 4090, "3.1"])
    ('3.1', '3.2', '4090')
    """
    found = tuple(dict.fromkeys(word.strip() for item in texts(value) for word in item.split(",") if word.strip()))
    if not found:
        raise _expected("at least one value", value)
    return found


def names(value: object) -> tuple[str, ...]:
    return () if value == [] else words(value)


def arguments(value: object) -> tuple[str, ...]:
    """A command's arguments: a list, or one string that is split as a shell would."""
    try:
        return tuple(shlex.split(value)) if isinstance(value, str) else texts(value)
    except ValueError as error:
        raise UsageError(f"{str(error).lower()} in {value!r}") from None


def tiers(value: object) -> tuple[str, ...]:
    valid = (AUTO, *(tier.name for tier in TIERS))
    return tuple(dict.fromkeys(one_of("tier", word, valid) for word in words(value)))


def executor(value: object) -> str:
    return one_of("executor", text(value), ("local", "slurm"))


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise _expected("true or false, without quotes", value)
    return value


def count(value: object) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,14}", str(value).strip()):
        raise _expected("a whole number above 0", value)
    return int(text(value))


def amount(value: object) -> float:
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", str(value).strip()) or not 0 < float(text(value)) < math.inf:
        raise _expected("a number above 0, without a unit", value)
    return float(text(value))


def amount_or_zero(value: object) -> float:
    return 0 if str(value).strip() == "0" else amount(value)


def duration(value: object) -> float:
    """In seconds.

    >>> duration("10m"), duration("1h30m"), duration("45s"), duration(90)
    (600.0, 5400.0, 45.0, 90.0)
    """
    number = r"([0-9]{1,9}(?:\.[0-9]+)?)"
    parts = re.fullmatch(rf"(?:{number}h)?(?:{number}m)?(?:{number}s?)?", str(value).strip().lower())
    hours, minutes, seconds = map(float, parts.groups("0")) if parts else (0, 0, 0)
    if not (hours or minutes or seconds):
        raise _expected("a time above 0, such as 90s, 10m or 1h30m", value)
    return 3600 * hours + 60 * minutes + seconds


def percentage(value: object) -> float:
    number = str(value).strip().removesuffix("%")
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", number) or float(number) > 100:
        raise _expected("a percentage from 0 to 100", value)
    return float(number)


def size(value: object) -> int:
    """A number of bytes, with its unit.

    >>> size("1.5 GB")
    1500000000
    """
    match = re.fullmatch(r"(?P<number>[0-9]+(\.[0-9]+)?) ?(?P<unit>([kmgt]i?)?b?)", str(value).strip().lower())
    # A bare "50" would be read as bytes by us and as gigabytes by its writer.
    if not match or (not match["unit"] and match["number"] != "0"):
        raise _expected('a size such as "50GB"', value)
    return int(float(match["number"]) * _SIZE_UNITS[match["unit"].removesuffix("b")])


def shard(value: object) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text(value))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise _expected("I/N with I from 1 to N, such as 2/4", value)
    return int(match[1]), int(match[2])


def python_version(value: object) -> str:
    match = re.fullmatch(r"3\.([0-9]+)(\.[0-9]+)?", text(value))
    if not match or int(match[1]) < 9:
        raise _expected('a Python version from 3.9 on, such as "3.12"', value)
    return match[0]


def variables(value: object) -> dict[str, str]:
    found = {}
    for name, content in table(value).items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise UsageError(f"{name!r} cannot name an environment variable")
        if isinstance(content, bool) or not isinstance(content, str | int) or "\0" in str(content):
            raise UsageError(f'{name}: expected text or a number, such as "1"')
        found[name] = str(content)
    return found


def table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _expected("a table", value)
    return value


def text_table(value: object) -> dict[str, str]:
    return read_table(value, dict.fromkeys(table(value), text))


def tables(value: object) -> tuple[dict[str, Any], ...]:
    if not isinstance(value, list):
        raise UsageError("expected a list of tables, each headed in [[double brackets]]")
    return tuple(table(item) for item in value)


def read_table(value: object, readers: Mapping[str, Reader]) -> dict[str, Any]:
    """Each entry of a table through the reader for its key. An unknown key is an error."""
    found = {}
    for key, item in table(value).items():
        if key not in readers:
            raise suggest.unknown("setting", key, readers)
        with about(key):
            found[key] = readers[key](item)
    return found


def one_of(what: str, word: str, valid: tuple[str, ...]) -> str:
    if word.lower() not in valid:
        raise suggest.unknown(what, word, valid)
    return word.lower()


def _expected(what: str, value: object) -> UsageError:
    if isinstance(value, dict):
        shown = "a table"  # its content may hold credentials
    elif isinstance(value, bool | Number):
        shown = str(value).lower()  # as TOML spells it
    else:
        shown = repr(value)
    return UsageError(f"expected {what}, not {shown}")
