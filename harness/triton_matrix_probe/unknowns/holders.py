"""Tainted things that no single frame owns. They stay tainted for as long as they live, through later tests too."""

from __future__ import annotations

import collections
import functools
import gc
import os
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch

import triton_matrix_probe
from triton_matrix_probe.attempt.guess_log import CLEAN, Taint

CONTAINERS = (list, dict, set, collections.deque)
_TRANSPARENT = (*CONTAINERS, tuple, SimpleNamespace, MethodType, functools.partial, type(functools.cache(id)))
_TENSORS = (torch.Tensor, torch.nn.Parameter)
_MOST_PARTS = 300
_FRAMEWORKS = (triton_matrix_probe.__name__, "torch", "triton", "numpy", "_pytest", "pytest", "pluggy", "builtins")
# `torch.compile` runs these. One reads a clock, and following that through the others would take minutes.
_USED_BY_TORCH = ("filelock", "functorch", "jinja2", "markupsafe", "mpmath", "networkx", "sympy")
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")


@dataclass(frozen=True)
class _Held:
    value: Any  # kept, so that nothing else gets its id
    taint: Taint
    lives: Callable[[], bool] = bool


_objects: dict[int, _Held] = {}
# Globals, closures' variables and fixtures, by name and value: so one is known wherever it is imported or passed.
_variables: dict[tuple[str, int], _Held] = {}
# Files by their absolute paths, and environment variables by their names.
outside: dict[str, Taint] = {}


@functools.cache
def is_the_suites(module: str) -> bool:
    """Whether a module belongs to the suite or its libraries, and not to Python or to what runs the suite."""
    file = getattr(sys.modules.get(module), "__file__", None) or _STANDARD_LIBRARY
    of_python = module in sys.modules and file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    return not of_python and module.partition(".")[0] not in (*_FRAMEWORKS, *_USED_BY_TORCH)


def _is_open(value: Any) -> bool:
    owner = value if issubclass(type(value), type) else type(value)
    return issubclass(type(value), _TRANSPARENT) or is_the_suites(str(owner.__module__))


def is_opaque(value: Any) -> bool:
    """Whether it could change without `state_of` showing that."""
    return not _is_open(value) and not issubclass(type(value), (type, ModuleType, str, int, float, torch.Tensor))


def _contents(value: Any) -> list[Any]:
    is_long = type(value) in (*CONTAINERS, tuple) and len(value) > _MOST_PARTS
    return gc.get_referents(value) if _is_open(value) and not is_long else []


def parts(value: Any) -> list[Any]:
    """A value and what it holds, the nearest first."""
    found, seen = [value], {id(value)}
    for each in found:
        if len(found) > _MOST_PARTS:
            break
        new = {id(inner): inner for inner in _contents(each) if id(inner) not in seen}
        found += new.values()
        seen.update(new)
    return found


def state_of(value: Any) -> Any:
    """Something that changes when the value itself does."""
    if type(value) in _TENSORS:
        return None if value.is_inference() else value._version
    return len(value) if type(value) in CONTAINERS else 0, sum(map(id, _contents(value)))


def taint_object(value: Any, taint: Taint) -> None:
    if value is not None and taint:
        _objects[id(value)] = _Held(value, taint | _objects.get(id(value), _Held(value, CLEAN)).taint)


def taint_variable(name: str, value: Any, taint: Taint, lives: Callable[[], bool] = bool) -> None:
    """Unless it `lives`, it is forgotten before the next attempt."""
    _variables[name, id(value)] = _Held(value, taint | of_variable(name, value), lives)


def taint_global(namespace: dict[str, Any], name: str, taint: Taint) -> None:
    value = namespace.get(name)
    taint_variable(name, value, taint, lambda: namespace.get(name) is value)


def taint_outside(name: str, taint: Taint) -> None:
    outside[name] = outside.get(name, CLEAN) | taint


def of_outside(name: str) -> Taint:
    """A file has the taint of the folders that it lies in, too."""
    return CLEAN.union(*(taint for each, taint in outside.items() if f"{name}{os.sep}".startswith(f"{each}{os.sep}")))


def of_variable(name: str, value: Any) -> Taint:
    held = _variables.get((name, id(value)))
    return held.taint if held else CLEAN


def of_object(value: Any) -> Taint:
    if not _objects:
        return CLEAN
    return CLEAN.union(*(_objects[id(each)].taint for each in parts(value) if id(each) in _objects))


def of_path(value: Any, attributes: tuple[str, ...]) -> Taint:
    """Modules are not searched, so what is read from one is looked up by its name."""
    taint = of_object(value)
    if attributes and issubclass(type(value), ModuleType):
        inner = vars(value).get(attributes[0])
        taint |= of_variable(attributes[0], inner) | of_path(inner, attributes[1:])
    return taint


def any_alive() -> bool:
    return bool(_objects or _variables)


def forget_the_dead() -> None:
    for variable in [variable for variable, held in _variables.items() if not held.lives()]:
        del _variables[variable]
    # One reference is ours, and one is the argument.
    while dead := [key for key, held in _objects.items() if sys.getrefcount(held.value) <= 2]:
        for key in dead:
            del _objects[key]
