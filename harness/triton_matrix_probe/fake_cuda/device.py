"""The GPU that this process pretends to have, and which of its facts were asked for."""

from __future__ import annotations

from typing import Any

from triton_matrix_probe.contract.records import Gpu

_facts: dict[str, Any] = {}

# GPUs that agree on all of these gave the suite the same answers, so they share one run.
facts_read: set[str] = set()


def pretend(gpu: Gpu) -> None:
    _facts.update(vars(gpu))
    facts_read.clear()


def fact(name: str) -> Any:
    """A field of the pretended `Gpu`."""
    facts_read.add(name)
    return _facts[name]
