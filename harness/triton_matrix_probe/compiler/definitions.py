"""Writes live Python values back as source: a kernel, and all that it refers to, in one module of their own."""

from __future__ import annotations

import ast
import builtins
import collections
import dataclasses
import enum
import inspect
import itertools
import math
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import triton
import triton.language as tl

from triton_matrix_probe.compiler.front_end import is_gluon

_PORTABLE_PACKAGES = {"triton", *getattr(sys, "stdlib_module_names", ("builtins", "math", "typing"))}
_UNDEFINED, _STAND_IN = object(), object()


class Unwritable(Exception):
    """A value has no source that works with Triton alone."""


class Definitions:
    """The imports and definitions that the expressions handed out so far need."""

    def __init__(self, reserved: tuple[str, ...]) -> None:
        self._reserved = reserved
        self.imports = {"import triton", "import triton.language as tl"}
        self.statements: list[str] = []
        # For each global name: its value, and whether it is annotated as a constexpr.
        self._meanings: dict[str, tuple[Any, bool]] = {"triton": (triton, False), "tl": (tl, False)}

    def expression(self, value: Any) -> str:
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f'float("{value}")'
        if value is None or kind in (bool, int, float, str, bytes):
            return repr(value)
        if kind in (tuple, list):
            items = ", ".join(map(self.expression, value))
            if kind is list:
                return f"[{items}]"
            return f"({items},)" if len(value) == 1 else f"({items})"
        if kind is dict:
            return "{" + ", ".join(f"{self.expression(key)}: {self.expression(value[key])}" for key in value) + "}"
        if kind is tl.constexpr:
            return f"tl.constexpr({self.expression(value.value)})"
        if kind is tl.pointer_type:
            return f"tl.pointer_type({self.expression(value.element_ty)})"
        if kind is tl.dtype:
            names = [name for name, known in vars(tl).items() if type(known) is kind and known.name == value.name]
            return f"tl.{names[0]}"
        if isinstance(value, enum.Enum):
            return f"{self.name(kind)}.{value.name}"
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return f"{self.name(kind)}({', '.join(map(self.expression, value))})"
        if dataclasses.is_dataclass(kind):
            fields = [field.name for field in dataclasses.fields(kind) if field.init]
            constructor = self.name(kind)
            arguments = ", ".join(f"{name}={self.expression(getattr(value, name))}" for name in fields)
            return f"{constructor}({arguments})"
        if isinstance(value, ModuleType) or _is_definition(value):
            return self.name(value)
        raise Unwritable(kind.__name__)

    def name(self, value: Any, wanted: str = "", taken: frozenset[str] = frozenset(), annotated: bool = False) -> str:
        """A global name for a value: the one wanted, unless it has another meaning or is among those `taken`."""
        wanted = wanted or value.__name__.rpartition(".")[2]
        for name in itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2))):
            if name in taken or name in self._reserved:
                continue
            if name not in self._meanings:
                self._meanings[name] = value, annotated
                try:
                    self._define(name, value, annotated)
                except Unwritable:
                    del self._meanings[name]
                    raise
            known_value, known_annotated = self._meanings[name]
            if known_value is value and known_annotated == annotated:
                break
        return name

    def _define(self, name: str, value: Any, annotated: bool) -> None:
        if value is _UNDEFINED:
            return
        if value is _STAND_IN:
            self.statements.append(f"{name} = object()  # In place of a value that needs more than Triton.")
        elif isinstance(value, ModuleType):
            if not _is_portable(value.__name__):
                raise Unwritable(value.__name__)
            self.imports.add(f"import {_renamed(value.__name__, name)}")
        elif origin := _portable_origin(value):
            self.imports.add(f"from {origin} import {_renamed(value.__name__, name)}")
        elif _is_definition(value):
            self.statements.append(self._definition(name, value))
        else:
            annotation = ": tl.constexpr" if annotated else ""
            self.statements.append(f"{name}{annotation} = {self.expression(value)}")

    def _definition(self, name: str, value: Any) -> str:
        if _is_jitted(value):
            # Older Tritons do not look into closures, and neither must the script.
            scope = value.get_capture_scope() if hasattr(value, "get_capture_scope") else value.__globals__
            source = f"@{self._decorator(value)}\n{self._relink(value.src, name, scope, value.fn)}"
            # Some Tritons confuse two functions of one name, which may be the very failure.
            return source if name == value.__name__ else f"{source}\n\n\n{name}.__name__ = {value.__name__!r}"
        if isinstance(value, type) and issubclass(value, enum.Enum):
            members = self.expression({key: member.value for key, member in value.__members__.items()})
            mixin = "".join(f", type={kind.__name__}" for kind in (int, str) if issubclass(value, kind))
            return f"{name} = {self.name(enum)}.Enum({value.__name__!r}, {members}{mixin})"
        if isinstance(value, type) and hasattr(value, "_fields") and hasattr(value, "_field_defaults"):
            defaults = self.expression(tuple(value._field_defaults.values()))
            arguments = f"{value.__name__!r}, {value._fields}, defaults={defaults}"
            return f"{name} = {self.name(collections)}.namedtuple({arguments})"
        try:
            source = textwrap.dedent(inspect.getsource(value))
        except (OSError, TypeError) as error:
            raise Unwritable(name) from error
        if isinstance(value, type):
            return self._relink(source, name, vars(sys.modules[value.__module__]), None)
        function = inspect.unwrap(value)
        return self._relink(
            source, name, {**function.__globals__, **inspect.getclosurevars(function).nonlocals}, function
        )

    def _decorator(self, function: Any) -> str:
        if not isinstance(function, triton.JITFunction):
            return "triton.constexpr_function"
        package = self.name(sys.modules["triton.experimental.gluon"]) if is_gluon(function) else "triton"
        options = ", ".join(f"{option}=True" for option in ("debug", "noinline") if getattr(function, option, None))
        return f"{package}.jit({options})" if options else f"{package}.jit"

    def _relink(self, source: str, name: str, scope: Mapping[str, Any], function: Any) -> str:
        """The source of a definition, with its comments, under a new name and referring to this module's names."""
        tree = ast.parse(source).body[0]
        if not isinstance(tree, (ast.FunctionDef, ast.ClassDef)):
            raise Unwritable(name)
        nodes = list(ast.walk(tree))
        local = frozenset(
            {node.arg for node in nodes if isinstance(node, ast.arg)}
            | {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
        )
        edits = dict(self._signature_edits(tree, scope, function)) if function else {}
        pending: list[ast.AST] = [tree]
        while pending:
            node = pending.pop()
            if node in edits:
                continue
            path = _dotted(node)
            if path and path[0] not in local and isinstance(node, ast.expr):
                edits[node] = self._reference(path, scope, local)
            else:
                pending += reversed(list(ast.iter_child_nodes(node)))
        keyword = "class" if isinstance(tree, ast.ClassDef) else "def"
        return _replace(source, edits).replace(f"{keyword} {tree.name}", f"{keyword} {name}", 1).rstrip()

    def _signature_edits(self, tree: Any, scope: Mapping[str, Any], function: Any) -> Iterator[tuple[ast.expr, str]]:
        """Python evaluates annotations and defaults at once, in a scope that may be gone or may hold torch."""
        parameters = [node for node in ast.walk(tree.args) if isinstance(node, ast.arg)]
        for annotation in [*(parameter.annotation for parameter in parameters), tree.returns]:
            if annotation and not _holds_for_names(annotation, lambda name: _is_portable_value(scope.get(name))):
                yield annotation, repr(ast.unparse(annotation))
        for default, value in zip(tree.args.defaults, function.__defaults__ or ()):
            if not _holds_for_names(default, scope.__contains__):
                yield default, self.expression(value)

    def _reference(self, path: list[str], scope: Mapping[str, Any], local: frozenset[str]) -> str:
        """What to write for a dotted name, in a function with these local variables."""
        root = value = scope.get(path[0], _UNDEFINED)
        depth = 1
        while isinstance(value, ModuleType) and depth < len(path) and hasattr(value, path[depth]):
            value, depth = getattr(value, path[depth]), depth + 1
        # A library may have put a function of its own into one of Triton's modules.
        own = _is_definition(value) and not _is_portable_value(value)
        if isinstance(root, ModuleType) and _is_portable(root.__name__) and not own:
            value, depth = root, 1
        annotated = depth == 1 and "constexpr" in str(scope.get("__annotations__", {}).get(path[0]))
        wanted = value.__name__ if own and value.__name__.isidentifier() else path[depth - 1]
        try:
            name = self.name(value, wanted, local, annotated)
        except Unwritable:
            # Triton either never reaches such a global or refuses it, and does the same with any object.
            name = self.name(_STAND_IN, wanted, local)
        return ".".join([name, *path[depth:]])


def _renamed(original: str, name: str) -> str:
    return name if name == original else f"{original} as {name}"


def _is_jitted(value: Any) -> bool:
    return isinstance(value, getattr(triton.runtime.jit, "JITCallable", triton.JITFunction))


def _is_definition(value: Any) -> bool:
    return _is_jitted(value) or inspect.isroutine(value) or isinstance(value, type)


def _is_portable(module: str) -> bool:
    return module.partition(".")[0] in _PORTABLE_PACKAGES


def _portable_origin(value: Any) -> str:
    """The module of Triton or Python from which a function or class can be imported, if any."""
    module = str(getattr(value, "__module__", ""))
    found = _is_definition(value) and getattr(sys.modules.get(module), value.__name__, None) is value
    return module if found and _is_portable(module) else ""


def _is_portable_value(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return _is_portable(value.__name__)
    return isinstance(value, tl.dtype) or (_is_definition(value) and _is_portable(str(value.__module__)))


def _holds_for_names(node: ast.AST, condition: Callable[[str], bool]) -> bool:
    """Whether it holds for each name in an expression, other than Python's builtins."""
    names = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
    return all(map(condition, names - vars(builtins).keys()))


def _dotted(node: ast.AST) -> list[str]:
    """The parts of `a.b.c`, or none for any other expression."""
    if isinstance(node, ast.Attribute) and (path := _dotted(node.value)):
        return [*path, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def _replace(source: str, edits: Mapping[ast.expr, str]) -> str:
    text = source.encode()  # The tree's columns count bytes.
    lengths = [len(line) for line in text.splitlines(keepends=True)]
    line_starts = dict(enumerate(itertools.accumulate(lengths, initial=0), start=1))
    for node in sorted(edits, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        assert node.end_lineno is not None and node.end_col_offset is not None  # as for every node that was parsed
        start = line_starts[node.lineno] + node.col_offset
        end = line_starts[node.end_lineno] + node.end_col_offset
        text = text[:start] + edits[node].encode() + text[end:]
    return text.decode()
