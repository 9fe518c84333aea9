"""The element types of cases/dtypes.toml."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from kernel_suite import config
from kernel_suite.config import Key

KEYS = {
    "torch": Key(config.text),
    "kind": Key(config.text),
    "exact": Key(config.count),
    "exact_sum": Key(config.count),
    "only": Key(config.text, default="*"),
    "not": Key(config.text, default=""),
}


@dataclass(frozen=True)
class Dtype:
    name: str
    torch: str
    kind: str
    exact: int
    exact_sum: int
    only: tuple[str, ...]
    never: tuple[str, ...]

    def __str__(self):
        return self.name

    def native_on(self, arch):
        return _matches(arch, self.only) and not _matches(arch, self.never)


class Pair(NamedTuple):
    """The types of a product's operands and of its result."""

    operands: Dtype
    result: Dtype

    def __str__(self):
        return f"{self.operands}_{self.result}"


def _matches(arch, patterns):
    return any(fnmatchcase(arch, pattern) for pattern in patterns)


@cache
def table():
    path = config.DIRECTORY / "dtypes.toml"
    dtypes = {}
    for name, entry in config.read(path).items():
        values = config.choices(entry, KEYS, f"{path}: {name}")
        single = [values[key][0] for key in ("torch", "kind", "exact", "exact_sum")]
        dtypes[name] = Dtype(name, *single, only=tuple(values["only"]), never=tuple(values["not"]))
    return dtypes


def named(value):
    return table()[config.one_of(*table())(value)]


def pair(value):
    names = config.text(value).split("_")
    if len(names) != 2:
        raise ValueError(f'{value!r} is not OPERANDS_RESULT, such as "fp16_fp32"')
    return Pair(*map(named, names))


def native(kind, arch):
    """The GPU's own dtype of a kind, or None: "fp8" is e4m3 on most GPUs and e4m3fnuz on gfx942."""
    return next((dtype for dtype in table().values() if dtype.kind == kind and dtype.native_on(arch)), None)
