"""The keys by which an expectation or a signature says which cells it is about."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

from triton_matrix.config import gpus
from triton_matrix.config import setting_values as values
from triton_matrix.config.versions import selects
from triton_matrix_probe.contract.records import Cell, Gpu, Kind
from triton_matrix_probe.contract.tiers import BY_NAME

_GROUPS = ("cpu", "nvidia", "amd", "intel")


@dataclass(frozen=True)
class CellSelector:
    """Any value of a key may match, and every key must. An empty key matches all."""

    triton: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()
    gpu: tuple[str, ...] = ()  # ids, architectures and vendors
    on: tuple[str, ...] = ()

    def includes(self, cell: Cell) -> bool:
        # In a tier that speaks for no GPU, the architecture is only what host code was told.
        names = (cell.gpu, cell.arch, cell.vendor) if cell.tier.speaks_for_gpu else (cell.gpu,)
        return (
            (not self.gpu or any(name in self.gpu for name in names))
            and (not self.on or cell.tier.name in self.on)
            and (not self.triton or any(selects(selector, cell.triton) for selector in self.triton))
            and (not self.torch or any(selects(selector, cell.torch) for selector in self.torch))
        )


def readers(extra_gpus: Sequence[Gpu], seen: Sequence[str] = ()) -> dict[str, values.Reader]:
    """`seen` holds the GPU ids in the results, where a real card may have one that the catalogue lacks."""
    return {"triton": _versions, "torch": _versions, "gpu": partial(_gpus, extra=extra_gpus, seen=seen), "on": _tiers}


def take_from(fields: dict[str, Any]) -> CellSelector:
    """Moves what `readers` read out of `fields`."""
    return CellSelector(**{key: fields.pop(key) for key in ("triton", "torch", "gpu", "on") if key in fields})


def kinds(value: object) -> tuple[str, ...]:
    return _among("kind", value, get_args(Kind))


def gpu_name(word: str, extra: Sequence[Gpu], seen: Sequence[str] = ()) -> str:
    """The id, architecture or vendor that `word` spells."""
    if word.lower() in (*_GROUPS, *seen):
        return word.lower()
    if named := gpus.named(word, extra):
        return named.id
    return gpus.architecture(word) or gpus.find(word, extra).id


def _gpus(value: object, extra: Sequence[Gpu], seen: Sequence[str]) -> tuple[str, ...]:
    return tuple(gpu_name(word, extra, seen) for word in values.words(value))


def _tiers(value: object) -> tuple[str, ...]:
    return _among("tier", value, tuple(BY_NAME))


def _among(what: str, value: object, valid: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(values.one_of(what, word.lower(), valid) for word in values.words(value))


def _versions(value: object) -> tuple[str, ...]:
    found: list[str] = []
    for text in values.texts(value):
        # A comma joins the bounds of a range, and separates plain versions.
        is_range = re.match("[<>=!~]", text)
        found += [text] if is_range else values.words(text)
    for selector in found:
        selects(selector, "")  # raises if it is no selector
    return tuple(found)
