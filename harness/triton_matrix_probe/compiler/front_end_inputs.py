"""Describes all that the front end reads of a kernel's Python, so that what it makes of that can be cached.

Triton's own key leaves out much, such as a constant that is reached through a module. This one is whole, or there is
none: a kernel may name only plain data, other `triton.jit` functions, and Triton's own objects as Triton made them.
Any other Python could do anything, and so the front end runs it every time.
"""

from __future__ import annotations

import ast
import functools
import inspect
import math
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import triton.language as tl
from triton.runtime.jit import JITFunction

from triton_matrix_probe.compiler import places, sources
from triton_matrix_probe.contract.digests import digest

_FRONT_END = ("triton._C", "triton._utils", "triton.compiler", "triton.language", "triton.runtime.jit")
_PLAIN = (type(None), bool, int, float, str)
_ABSENT = object()

# Triton's modules and classes, each with what it held before the suite was imported.
_untouched: list[tuple[Any, dict[str, Any]]] = []
_tritons_names: dict[int, str] = {}  # by the `id` of each of those members


class _ArbitraryPython(Exception):
    pass


def remember_triton() -> None:
    """Call this before any of the suite's code runs. Until then, nothing has a description."""
    names = sorted(name for name in sys.modules if name == "triton" or name.startswith(_FRONT_END))
    for name in names:
        module = sys.modules[name]
        classes = [value for value in vars(module).values() if isinstance(value, type) and value.__module__ == name]
        _untouched.extend((owner, dict(vars(owner))) for owner in (module, *classes))
        _tritons_names.setdefault(id(module), name)
        for member, value in sorted(vars(module).items()):
            if not isinstance(value, (ModuleType, list, dict, set)):
                _tritons_names.setdefault(id(value), f"{name}.{member}")


def digest_of(source: Any) -> str | None:
    """None if the front end might run Python that this cannot describe."""
    if not _untouched or any(_is_changed(*each) for each in _untouched):
        return None
    functions: dict[int, Any] = {}
    try:
        arguments = [_describe(each, functions) for each in (source.fn, *source.constants.values())]
    except Exception:  # Whatever else stands in the way is for the front end to complain of.
        return None
    return digest(source.hash(), repr(source.signature), repr(list(source.constants)), arguments, [*functions.values()])


def _is_changed(owner: Any, before: dict[str, Any]) -> bool:
    now = vars(owner)
    if any(now.get(name, _ABSENT) is not value for name, value in before.items()):
        return True
    # Python itself adds submodules, and notes such as `__warningregistry__`.
    added = (name for name in now.keys() - before.keys() if not isinstance(now[name], ModuleType))
    return any(callable(now[name]) or not name.startswith("__") for name in added)


def _describe(value: Any, functions: dict[int, Any]) -> Any:
    """It adds to `functions` the description of each `triton.jit` function that it meets."""
    if type(value) in _PLAIN:
        return repr(value)
    if type(value) in (tuple, list):
        return type(value).__name__, [_describe(item, functions) for item in value]
    if type(value) is tl.constexpr:
        return "constexpr", _describe(value.value, functions)
    if type(value) is tl.dtype:
        return "dtype", value.name
    if value is _ABSENT:
        return "absent"
    if id(value) in _tritons_names and value is not tl.static_print:  # which a test may listen for
        return "triton", _tritons_names[id(value)]
    if type(value) is JITFunction:
        if id(value) not in functions:
            functions[id(value)] = None  # in case it names itself
            functions[id(value)] = _describe_function(value, functions)
        return "function", list(functions).index(id(value))
    if inspect.isbuiltin(value) and value.__self__ is math:
        return "math", value.__name__
    raise _ArbitraryPython


def _describe_function(function: Any, functions: dict[int, Any]) -> Any:
    python = function.fn
    if places.is_generated(python.__code__.co_filename) or _names_its_kernels(function):
        raise _ArbitraryPython
    scope = {**python.__globals__, **(inspect.getclosurevars(python).nonlocals if python.__closure__ else {})}
    annotations = scope.get("__annotations__", {})  # in early Tritons, `constexpr` there lets a kernel use a global
    named = []
    for path in _dotted_names(function.src):
        try:
            modules, value = _look_up(path, scope)
            named.append((path, modules, _describe(value, functions), repr(annotations.get(path[0]))))
        except _ArbitraryPython:
            if path[0] not in python.__code__.co_varnames:  # or else a global only shares its name with a variable
                raise
    settings = {name: value for name, value in vars(function).items() if type(value) in _PLAIN and name != "hash"}
    defaults = [_describe(each.default, functions) for each in function.params if each.has_default]
    # Triton swaps each of libdevice's functions in the scope for the back end's own, used or not, which may be missing.
    imported = sorted(_tritons_names.get(id(value), "") for value in scope.values() if type(value) is FunctionType)
    return sources.definition(python), function.src, settings, defaults, named, list(filter(None, imported))


def _names_its_kernels(function: Any) -> bool:
    """Whether `triton.jit` was given a `repr`. Early Tritons keep it inside a function of their own."""
    if "repr" in vars(function):
        return inspect.getclosurevars(function.repr).nonlocals.get("repr", _ABSENT) is not None
    return getattr(function, "_repr", _ABSENT) is not None


def _look_up(path: tuple[str, ...], scope: dict[str, Any]) -> tuple[list[str], Any]:
    """The names of the modules that the path leads through, some of which Triton swaps, and what it finds there."""
    modules, value = [], scope.get(path[0], _ABSENT)
    for name in path[1:]:
        if not isinstance(value, ModuleType):
            break
        if name not in vars(value) and (type(value) is not ModuleType or "__getattr__" in vars(value)):
            raise _ArbitraryPython
        modules.append(value.__name__)
        value = vars(value).get(name, _ABSENT)
    return modules, value


@functools.cache
def _dotted_names(source: str) -> list[tuple[str, ...]]:
    return sorted(set(_dotted_names_in(ast.parse(source))))


def _dotted_names_in(node: ast.AST) -> Iterator[tuple[str, ...]]:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield (node.id, *attributes)
    for child in ast.iter_child_nodes(node):
        yield from _dotted_names_in(child)
