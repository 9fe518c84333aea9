"""Reading the TOML files in cases/, with errors that name the file and the key."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

from triton_matrix_probe import tiles

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest depends on it there

DIRECTORY = Path(__file__).parents[1] / "cases"
REQUIRED = object()


class ConfigError(Exception):
    """A bad config file. The message is one line."""


@dataclass(frozen=True)
class Key:
    parse: Callable[[Any], Any]  # raises ValueError
    label: str = "{}"  # how a value shows in a test's id
    default: Any = REQUIRED  # a default does not show, so adding a key changes no id


def read(path):
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: is not UTF-8, as TOML must be") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise ConfigError(f"{path}: {error}") from None


def check_keys(table, known, where):
    if not isinstance(table, dict):
        raise ConfigError(f"{where}: expected a table, not {table!r}")
    for name in table:
        if name not in known:
            raise ConfigError(f"{where}: unknown key {name!r} (known: {', '.join(known)})")


def choices(table, keys, where):
    """The parsed values of each key. A single value counts as a list of one."""
    check_keys(table, keys, where)
    parsed = {}
    for name, key in keys.items():
        if name in table:
            values = table[name] if isinstance(table[name], list) else [table[name]]
            if not values:
                raise ConfigError(f"{where}: {name}: the list is empty")
            try:
                parsed[name] = [key.parse(value) for value in values]
            except ValueError as error:
                raise ConfigError(f"{where}: {name}: {error}") from None
        elif key.default is REQUIRED:
            raise ConfigError(f"{where}: key {name!r} is missing")
        else:
            parsed[name] = [key.default]
    return parsed


def one_of(*names):
    def parse(value):
        if str(value).lower() not in names:
            raise ValueError(f"{value!r} is not one of {', '.join(names)}")
        return str(value).lower()

    return parse


def text(value):
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is not text")
    return value


def count(value):
    if type(value) is not int or value < 1:
        raise ValueError(f"{value!r} is not a positive whole number")
    return value


def power_of_two(value):
    if count(value) & (value - 1):
        raise ValueError(f"{value} is not a power of two")
    return value


def dot_size(value):
    if power_of_two(value) < 16:
        raise ValueError(f"{value} is below 16, the least that tl.dot takes on every Triton")
    return value


def shape_of(parse_size):
    return lambda value: tiles.Shape(*map(parse_size, tiles.shape(value)))
