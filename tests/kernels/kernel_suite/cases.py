"""Expands cases/<name>.toml into test cases.

A file has lists of tables named `small` and `large`. Each table stands for every combination of its values, and takes
the keys that it lacks from the table `defaults`.
"""

import itertools
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import pytest

from kernel_suite import config, dtypes
from kernel_suite.config import Key, count, dot_size, one_of, power_of_two, shape_of

GROUPS = ("small", "large")


@dataclass(frozen=True)
class Family:
    marker: str
    keys: dict  # in the order in which they show in an id


def _epilogue_block(value):
    block = shape_of(power_of_two)(value)
    if max(block.m, block.n) > 128:
        raise ValueError(f"{block} is over 128x128, for which there are not enough distinct fp16 values")
    return block


_GEMM = {
    "dtype": Key(dtypes.pair),
    "layout": Key(one_of(*map("".join, itertools.product("rc", repeat=3)))),
    "shape": Key(shape_of(count)),
    "tile": Key(shape_of(dot_size), "tile{}"),
    "warps": Key(power_of_two, "warps{}", default=4),
    "stages": Key(count, "stages{}", default=None),
}
_SEQUENCES = {
    "dtype": Key(lambda value: dtypes.named(one_of("fp16", "bf16")(value))),
    "heads": Key(count, "h{}"),
    "length": Key(count, "t{}"),
    "key_size": Key(dot_size, "k{}"),
    "value_size": Key(dot_size, "v{}"),
}

FAMILIES = {
    "matmul": Family(
        "matmul",
        {
            **_GEMM,
            "sizes": Key(one_of("constant", "hinted", "runtime")),
            "c": Key(one_of("overwrite", "accumulate")),
        },
    ),
    "stream_k": Family(
        "stream_k",
        {
            **_GEMM,
            "programs": Key(count, "programs{}"),
            "strategy": Key(one_of("atomic", "reduction")),
            "launch": Key(one_of("persistent", "nonpersistent")),
        },
    ),
    "epilogue": Family(
        "epilogue",
        {
            "dtype": Key(one_of("fp16", "bf16", "fp8")),
            "block": Key(_epilogue_block),
            "warp_layout": Key(shape_of(power_of_two)),
            "warp_tile": Key(shape_of(power_of_two)),
            "scaling": Key(one_of("unscaled", "rowcol", "tensor")),
            "shuffle": Key(one_of("sliced", "whole")),
        },
    ),
    "chunk_dplr": Family("linear_attention", {**_SEQUENCES, "chunk": Key(dot_size, "chunk{}")}),
    "recurrent_dplr": Family("linear_attention", {**_SEQUENCES, "warps": Key(power_of_two, "warps{}")}),
    "softmax_attention": Family(
        "linear_attention",
        {
            **_SEQUENCES,
            "queries": Key(dot_size, "queries{}"),
            "keys": Key(dot_size, "keys{}"),
            "warps": Key(power_of_two, "warps{}"),
            "mask": Key(one_of("causal", "full")),
        },
    ),
}


class Case(SimpleNamespace):
    """Has `id`, `group` and an attribute for each key of its family."""

    @property
    def operands(self):
        """The operands' `Dtype`; or only its kind, where each GPU uses its own format."""
        return self.dtype.operands if isinstance(self.dtype, dtypes.Pair) else self.dtype


@cache
def load(name):
    """The cases of one file. One that is in both groups counts as small."""
    path, keys = config.DIRECTORY / f"{name}.toml", FAMILIES[name].keys
    document = config.read(path)
    config.check_keys(document, ("defaults", *GROUPS), path)
    defaults = document.get("defaults", {})
    config.check_keys(defaults, keys, f"{path}: defaults")
    config.choices(defaults, {key: keys[key] for key in defaults}, f"{path}: defaults")

    cases = {}
    for group in GROUPS:
        tables = document.get(group)
        if not tables or not isinstance(tables, list):
            raise config.ConfigError(f"{path}: {group}: expected one or more [[{group}]] tables")
        for number, table in enumerate(tables, 1):
            where = f"{path}: {group} table {number}"
            config.check_keys(table, keys, where)
            for values in itertools.product(*config.choices({**defaults, **table}, keys, where).values()):
                labels = (key.label.format(value) for key, value in zip(keys.values(), values) if value != key.default)
                case = Case(id="-".join(labels), group=group, **dict(zip(keys, values)))
                cases.setdefault(case.id, case)
    return tuple(cases.values())


def parametrize(name):
    """A decorator that runs a test for each case of a file, which it gets through the fixture `case`."""

    def param(case):
        markers = {case.group, FAMILIES[name].marker, str(case.operands), getattr(case.operands, "kind", case.operands)}
        return pytest.param(case, id=case.id, marks=[getattr(pytest.mark, marker) for marker in sorted(markers)])

    return pytest.mark.parametrize("case", [param(case) for case in load(name)], indirect=True)
