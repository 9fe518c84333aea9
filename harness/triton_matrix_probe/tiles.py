"""Whether a GEMM tile configuration, in Composable Kernel's terms, is valid on a GPU.

>>> rejection("gfx942", "fp16", block="256x256x32", warps="1x4x1", warp_tile="4x64x16") is None
True
>>> rejection("gfx1201", "fp16", warp_tile="32x32x8")
'warp tile 32x32x8 is not allowed for fp16 on gfx1201 (allowed: 16x16x16)'
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Union

# A JSON object of rules to add. The matrix fills it from the `tile-rules` setting.
RULES_VARIABLE = "TRITON_MATRIX_TILE_RULES"

Rules = Mapping[str, Any]
ShapeLike = Union[str, Sequence[int]]


class Shape(NamedTuple):
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"


def shape(value: ShapeLike) -> Shape:
    """Read "32x32x8" or (32, 32, 8)."""
    text = "x".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
    match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)x([1-9]\d*)", text.strip().lower())
    if not match:
        raise ValueError(f'{value!r} is not three positive sizes, such as "32x32x8"')
    return Shape(*map(int, match.groups()))


def rejection(
    arch: str,
    dtype: str,
    *,
    block: ShapeLike | None = None,
    warps: ShapeLike | None = None,
    warp_tile: ShapeLike | None = None,
    pipeline: str = "mem",
    epilogue: str = "default",
    scheduler: str = "intrawave",
    rules: Rules | None = None,
) -> str | None:
    """Why the configuration is invalid, or None if it is valid.

    A rule is checked when all the parts that it speaks of are given. An architecture or dtype that a table does not
    list passes that table. A misspelt name raises ValueError, so that it cannot pass for an unlisted one.
    """
    if rules is None:
        rules = _rules_with(os.environ.get(RULES_VARIABLE, ""))
    arch = _architecture(arch, rules)
    dtype = _one_of(rules["element_bytes"], dtype, "dtype")
    pipeline = _one_of(rules["pipeline_buffers"], pipeline, "pipeline")
    epilogue = _one_of(rules["epilogues"], epilogue, "epilogue")
    scheduler = _one_of(rules["schedulers"], scheduler, "scheduler")
    block, warps, warp_tile = (None if part is None else shape(part) for part in (block, warps, warp_tile))

    if f"{pipeline} {epilogue} {scheduler}" in rules["invalid_combinations"]:
        return f"pipeline {pipeline} cannot be combined with epilogue {epilogue} and scheduler {scheduler}"
    return next(_shape_rejections(arch, dtype, block, warps, warp_tile, pipeline, rules), None)


def _shape_rejections(
    arch: str,
    dtype: str,
    block: Shape | None,
    warps: Shape | None,
    warp_tile: Shape | None,
    pipeline: str,
    rules: Rules,
) -> Iterator[str]:
    allowed = rules["warp_tiles"].get(arch, {}).get(dtype)
    if warp_tile and allowed is not None and str(warp_tile) not in allowed:
        yield f"warp tile {warp_tile} is not allowed for {dtype} on {arch} (allowed: {', '.join(allowed)})"

    allowed = rules["warp_layouts"].get(arch)
    if warps and allowed is not None and str(warps) not in allowed:
        yield f"warp layout {warps} is not allowed on {arch} (allowed: {', '.join(allowed)})"

    if block and warps and warp_tile:
        for axis, size, count, each in zip("MNK", block, warps, warp_tile):
            if size % (count * each):
                yield f"block {axis} of {size} is not a multiple of {count} warps times a warp tile of {each}"

    limit = rules["shared_bytes"].get(arch)
    if block and limit:
        needed = (block.m + block.n) * block.k * rules["element_bytes"][dtype] * rules["pipeline_buffers"][pipeline]
        if needed > limit:
            yield f"block {block} of {dtype} needs {needed} bytes of shared memory with {pipeline}; {arch} has {limit}"


def _architecture(text: str, rules: Rules) -> str:
    arch = text.strip().lower().partition(":")[0]  # ROCm appends features: "gfx90a:sramecc+:xnack-"
    listed = any(arch in rules[table] for table in ("shared_bytes", "warp_layouts", "warp_tiles"))
    if not listed and not re.fullmatch(r"gfx[0-9a-f]{3,4}|sm_\d+", arch):
        raise ValueError(f'{text!r} is not an architecture, such as "gfx942" or "sm_90"')
    return arch


def _one_of(names: Collection[str], text: str, what: str) -> str:
    name = text.strip().lower()
    if name not in names:
        raise ValueError(f"unknown {what} {text!r} (known: {', '.join(names)})")
    return name


def load_rules(extra: Rules | None = None) -> Rules:
    """The bundled rules with `extra`, which has the form of tiles.json, added. Lists grow and numbers are replaced."""
    rules: dict[str, Any] = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
    for table, addition in _table(extra or {}, "tile rules").items():
        table = _one_of(rules, table.replace("-", "_"), "tile rule")
        rules[table] = _merged(rules[table], addition, _FORMS[table], table)
    for by_dtype in rules["warp_tiles"].values():
        for dtype in by_dtype:
            _one_of(rules["element_bytes"], dtype, "dtype in warp_tiles:")
    for combination in rules["invalid_combinations"]:
        if len(combination.split()) != 3:
            raise ValueError(f'invalid_combinations: {combination!r} is not "PIPELINE EPILOGUE SCHEDULER"')
        for table, name in zip(("pipeline_buffers", "epilogues", "schedulers"), combination.split()):
            _one_of(rules[table], name, "name in invalid_combinations:")
    return rules


@lru_cache
def _rules_with(extra: str) -> Rules:
    try:
        return load_rules(json.loads(extra or "{}"))
    except ValueError as error:
        raise ValueError(f"{RULES_VARIABLE}: {error}") from None


# What each table holds: {str: form} is a table of that form, and [form] a list of it.
_FORMS: dict[str, Any] = {
    "element_bytes": {str: int},
    "pipeline_buffers": {str: int},
    "epilogues": [str],
    "schedulers": [str],
    "invalid_combinations": [str],
    "shared_bytes": {str: int},
    "warp_layouts": {str: [Shape]},
    "warp_tiles": {str: {str: [Shape]}},
}


def _merged(old: Any, new: Any, form: Any, key: str) -> Any:
    if isinstance(form, dict):
        merged = dict(old or {})
        for name, value in _table(new, key).items():
            merged[name.lower()] = _merged(merged.get(name.lower()), value, form[str], f"{key}.{name}")
        return merged
    if isinstance(form, list):
        if not isinstance(new, (list, tuple)):
            raise ValueError(f"{key}: expected a list, not {new!r}")
        return list(dict.fromkeys([*(old or []), *(_merged(None, item, form[0], key) for item in new)]))
    if form is Shape:
        try:
            return str(shape(new))
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
    if form is str and isinstance(new, str):
        return " ".join(new.lower().split())
    if form is int and type(new) is int and new > 0:
        return new
    raise ValueError(f"{key}: expected {'text' if form is str else 'a positive whole number'}, not {new!r}")


def _table(value: Any, key: str) -> Rules:
    if not isinstance(value, Mapping):
        raise ValueError(f"{key}: expected a table, not {value!r}")
    return value
