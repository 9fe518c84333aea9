"""The GPU that this process pretends to have, and which of its facts were asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from triton_matrix_probe.contract.records import Gpu

_facts: dict[str, Any] = {}
_read: set[str] = set()
on_first_read: Callable[[str], None] | None = None


def pretend(gpu: Gpu) -> None:
    _facts.update(vars(gpu))


def fact(name: str) -> Any:
    """A field of the pretended `Gpu`."""
    if name not in _read and on_first_read:
        on_first_read(name)
    _read.add(name)
    return _facts[name]


def processors_unnoted() -> int:
    """For an answer that holds them beside other facts. Whoever hands that to the suite must call `fact`."""
    return int(_facts["processors"])


def facts_read() -> list[str]:
    """GPUs that agree on all of these gave the suite the same answers, so they share one run."""
    return sorted(_read)
