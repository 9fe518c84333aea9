"""Early Tritons look for `ptxas` once in a process, so setting its variable later changes nothing. Inductor does that.

A worker is another process, and so must be told which one the test's own Triton would have kept.
"""

from __future__ import annotations

import functools
import os
from typing import Any

import triton
from triton.backends import backends

_PTXAS = "TRITON_PTXAS_PATH"


def as_at_first_use(variables: dict[str, str]) -> dict[str, str]:
    if _finder() is None:
        return variables
    others = {name: value for name, value in variables.items() if name != _PTXAS}
    return {**others, _PTXAS: _first_ptxas()} if _first_ptxas() else others


def forget() -> None:
    """A compile of our own must not make the choice, since a suite may yet set the variable before its first."""
    _first_ptxas.cache_clear()


@functools.cache
def _first_ptxas() -> str:
    """Empty for the one that comes with Triton."""
    find = _finder()
    if not find.cache_info().currsize:
        return os.environ.get(_PTXAS, "")
    path: str = find("ptxas")[0]
    return "" if path.startswith(os.path.dirname(triton.__file__)) else path


@functools.cache
def _finder() -> Any:
    """Triton's memoised function for finding a tool, or None if it looks anew each time."""
    if "nvidia" not in backends:
        return None
    find = backends["nvidia"].compiler.parse_options.__globals__.get("_path_to_binary")  # not always in sys.modules
    return find if hasattr(find, "cache_info") else None
