"""Describes all that the front end reads of a kernel's Python, so that what it makes of that can be cached.

Triton's own key leaves out much, such as a constant that is reached through a module. This one is whole, or there is
none: a kernel may name only plain data, other `triton.jit` functions, and Triton's own objects as Triton made them.
Any other Python could do anything, and so the front end runs it every time.
"""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import math
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

import triton.language as tl
from triton.backends import backends
from triton.compiler import compiler
from triton.compiler.code_generator import CodeGenerator
from triton.runtime.jit import JITFunction

from triton_matrix_probe.compiler import places, sources
from triton_matrix_probe.contract.digests import digest, digest_of_file

_FRONT_END = ("triton._C", "triton._utils", "triton.compiler", "triton.language", "triton.runtime.jit")
_PLAIN = (type(None), bool, int, float, str)
_ABSENT = object()
_pythons_own_warn = warnings.warn

# Triton's namespaces and tables, each with what it held before the suite was imported.
_untouched: list[tuple[Mapping[Any, Any], dict[Any, Any]]] = []
_constants: list[tuple[Any, Any]] = []  # likewise its dicts, lists and sets of plain data
_tritons_names: dict[int, str] = {}  # by the `id` of each of its modules and their members


class _ArbitraryPython(Exception):
    pass


def remember_triton() -> None:
    """Call this before any of the suite's code runs. Until then, nothing has a description."""
    names = sorted(name for name in sys.modules if name == "triton" or name.startswith(_FRONT_END))
    for name in names:
        _tritons_names.setdefault(id(sys.modules[name]), name)
        for member, value in sorted(vars(sys.modules[name]).items()):
            if not isinstance(value, (ModuleType, list, dict, set)):
                _tritons_names.setdefault(id(value), f"{name}.{member}")
    # A back end has a say in the front end's work. Its module is not always in `sys.modules`.
    of_back_ends = [backend.compiler.parse_options.__globals__ for backend in backends.values()]
    for module in (*(vars(sys.modules[name]) for name in names), *of_back_ends):
        classes = [vars(each) for each in module.values() if _is_class_of(each, module["__name__"])]
        tables = [each for members in classes for each in members.values() if type(each) is dict]
        _untouched.extend((each, dict(each)) for each in (module, *classes, *tables))
        members = (each for owner in (module, *classes) for name, each in owner.items() if not name.startswith("__"))
        _constants.extend((each, each.copy()) for each in members if _is_constant(each))
    _tritons_files()  # now, since a test may watch or replace `open`


def digest_of(source: Any) -> str | None:
    """None if the front end might run Python that this cannot describe."""
    if not _untouched or any(_is_changed(*each) for each in _untouched):
        return None
    if any(now != before for now, before in _constants):
        return None
    if warnings.warn is not _pythons_own_warn:  # A test is listening, and we would hear no warning.
        return None
    functions: dict[int, Any] = {}
    try:
        arguments = [_describe(each, functions) for each in (source.fn, *source.constants.values())]
    except Exception:  # Whatever else stands in the way is for the front end to complain of.
        return None
    specialisation = source.hash(), repr(source.signature), repr(list(source.constants))
    return digest(_tritons_files(), _knobs_set_in_python(), specialisation, arguments, [*functions.values()])


def _is_class_of(value: Any, module: str) -> bool:
    return isinstance(value, type) and value.__module__ == module


def _is_constant(value: Any) -> bool:
    """Triton's caches and registries change as it runs. They start empty, or hold objects."""
    if type(value) not in (dict, list, set) or not value:
        return False
    items = [*value, *value.values()] if type(value) is dict else value
    return all(type(each) in (*_PLAIN, type) for each in items)


def _is_changed(now: Mapping[Any, Any], before: dict[Any, Any]) -> bool:
    if any(now.get(name, _ABSENT) is not value for name, value in before.items()):
        return True
    # Python itself adds submodules, and notes such as `__warningregistry__`.
    added = (name for name in now.keys() - before.keys() if not isinstance(now[name], ModuleType))
    return any(callable(now[name]) or not str(name).startswith("__") for name in added)


@functools.cache
def _tritons_files() -> str:
    """With their places, which the IR names. Some may be a package's that patched Triton as Python started."""
    functions = (each for _, members in _untouched for each in members.values() if type(each) is FunctionType)
    paths = sorted({function.__code__.co_filename for function in functions})
    return digest([(path, digest_of_file(path)) for path in paths if os.path.isfile(path)])


def _knobs_set_in_python() -> list[str]:
    """Triton need not copy them to its variables."""
    knobs = getattr(compiler, "knobs", None)  # Early Tritons have none.
    return [repr(sorted(vars(group).items())) for group in (knobs.language, knobs.compilation)] if knobs else []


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
    if value is not tl.static_print and (name := _tritons_name_for(value)):  # A test may listen for what that prints.
        return "triton", name
    if type(value) is JITFunction:
        if id(value) not in functions:
            functions[id(value)] = None  # in case it names itself
            functions[id(value)] = _describe_function(value, functions)
        return "function", list(functions).index(id(value))
    if inspect.isbuiltin(value) and value.__self__ is math:
        return "math", value.__name__
    raise _ArbitraryPython


def _tritons_name_for(value: Any) -> str:
    """Empty unless it is Triton's own. A suite may be the first to import a module, such as `libdevice`."""
    if id(value) in _tritons_names or type(value) is not FunctionType:
        return _tritons_names.get(id(value), "")
    layers = [value]
    while hasattr(layers[-1], "__wrapped__"):
        layers.append(layers[-1].__wrapped__)
    modules = [getattr(layer, "__globals__", {}) for layer in layers]
    is_tritons = all(module.get("__name__", "").startswith(_FRONT_END) for module in modules)
    name = value.__name__
    return f"{modules[-1]['__name__']}.{name}" if is_tritons and modules[-1].get(name) is value else ""


def _describe_function(function: Any, functions: dict[int, Any]) -> Any:
    python = function.fn
    if places.is_generated(python.__code__.co_filename) or _names_its_kernels(function):
        raise _ArbitraryPython
    # Only later Tritons read the closure.
    scopes = [function.__globals__, inspect.getclosurevars(python).nonlocals if python.__closure__ else {}]
    annotations = scopes[0].get("__annotations__", {})  # in early Tritons, `constexpr` there lets a kernel use a global
    named = []
    for path in _dotted_names(function.src):
        for number, scope in enumerate(scopes):
            annotation = repr(annotations.get(path[0]))
            if path[0] in scope and not _only_shares_its_name(path[0], scope[path[0]], annotation, function):
                modules, value = _look_up(path, scope)
                named.append((path, number, modules, _describe(value, functions), annotation))
    attributes = {
        name: _describe(value, functions) for name, value in vars(function).items() if _may_be_read(name, value)
    }
    defaults = [_describe(each.default, functions) for each in function.params if each.has_default]
    # Triton swaps each of libdevice's functions in the scope for the back end's own, used or not, which may be missing.
    imported = {_tritons_names.get(id(each), "") for each in scopes[0].values() if type(each) is FunctionType} - {""}
    return sources.definition(python), python.__name__, function.src, attributes, defaults, named, sorted(imported)


def _may_be_read(attribute: str, value: Any) -> bool:
    """Whatever a suite has added to a `triton.jit` function, and Triton's own settings, but not its bookkeeping."""
    is_setting = type(value) in (*_PLAIN, tl.constexpr, tl.dtype, JITFunction) and attribute != "hash"
    return is_setting or attribute not in _tritons_attributes()


@functools.cache
def _tritons_attributes() -> set[str]:
    """Those that Triton itself gives a `triton.jit` function, at once or when it is first launched."""
    methods = [each for kind in JITFunction.__mro__ for each in vars(kind).values() if type(each) is FunctionType]
    instructions = (each for method in methods for each in dis.get_instructions(method))
    return {*dir(JITFunction), *(each.argval for each in instructions if each.opname == "STORE_ATTR")}


def _only_shares_its_name(name: str, value: Any, annotation: str, function: Any) -> bool:
    """Whether a variable hides this global. Until one is assigned, Triton reads a global of a kind that it allows."""
    if name in _names_in_signature(function.src):  # No variable hides it from a default or an annotation.
        return False
    if name in function.arg_names:
        return True
    is_allowed = (
        isinstance(value, (ModuleType, tuple, *_PLAIN))
        or name in CodeGenerator.builtin_namespace
        or any(kind.__module__.startswith("triton") for kind in type(value).__mro__)
        or str(getattr(value, "__module__", "")).startswith("triton")
        or any(hasattr(value, mark) for mark in ("__triton_builtin__", "__triton_aggregate__"))
        or "constexpr" in annotation
        or "TRITON_ALLOW_NON_CONSTEXPR_GLOBALS" in os.environ
    )
    return name in function.fn.__code__.co_varnames and not is_allowed


def _names_its_kernels(function: Any) -> bool:
    """Whether `triton.jit` was given a `repr`. Early Tritons keep it inside a function of their own."""
    if "repr" in vars(function):
        return inspect.getclosurevars(function.repr).nonlocals.get("repr", _ABSENT) is not None
    return getattr(function, "_repr", _ABSENT) is not None


def _look_up(path: tuple[str, ...], scope: Mapping[str, Any]) -> tuple[list[str], Any]:
    """The names of the modules that the path leads through, some of which Triton swaps, and what it finds there."""
    modules, value = [], scope[path[0]]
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


@functools.cache
def _names_in_signature(source: str) -> set[str]:
    arguments = next(node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.arguments))
    return {path[0] for path in _dotted_names_in(arguments)}


def _dotted_names_in(node: ast.AST) -> Iterator[tuple[str, ...]]:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield (node.id, *attributes)
    for child in ast.iter_child_nodes(node):
        yield from _dotted_names_in(child)
