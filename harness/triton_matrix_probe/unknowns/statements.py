"""The syntax of the statement that a frame is running: what it reads, changes and governs.

What anything is called plays no part. Where it matters what a name stands for, the frame is asked.
"""

from __future__ import annotations

import ast
import functools
import gc
import linecache
import math
from collections.abc import Iterator
from functools import cached_property
from types import FrameType
from typing import Any

# A variable and the attributes that follow it: ("self", "total").
Path = tuple[str, ...]

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_WITHS = (ast.With, ast.AsyncWith)
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


class Statement:
    """A simple statement, the header of a compound one, or a whole module."""

    def __init__(self, node: Any, parent: Statement | None = None) -> None:
        self.node, self.parent = node, parent
        self.decorators: list[Any] = getattr(node, "decorator_list", [])
        first = self.decorators[0] if self.decorators else node
        self.lines = range(getattr(first, "lineno", 0), getattr(node, "end_lineno", 1 << 30) + 1)

    @cached_property
    def children(self) -> list[Statement]:
        """A block on the header's own line cannot be told from it, so it is part of this statement."""
        is_function = isinstance(self.node, FUNCTIONS)
        return [Statement(each, self) for each in blocks(self.node) if is_function or each.lineno > self.lines[0]]

    @cached_property
    def function(self) -> Statement:
        """The function that it is in, or else the module."""
        if not self.parent:
            return self
        return self.parent if isinstance(self.parent.node, FUNCTIONS) else self.parent.function

    def within(self) -> Iterator[Statement]:
        for child in self.children:
            yield child
            if not isinstance(child.node, FUNCTIONS):
                yield from child.within()

    @cached_property
    def enclosing(self) -> list[Statement]:
        """Itself, and the compound statements of its function that it is in, innermost first."""
        return [self, *self.parent.enclosing] if self.parent and self.parent is not self.function else [self]

    @cached_property
    def nodes(self) -> list[Any]:
        """Its own syntax. A definition holds all that it mentions, so it has that of its body too."""
        apart = set() if self.defines else {each.node for each in self.children}

        def walk(node: ast.AST) -> Iterator[ast.AST]:
            yield node
            for child in ast.iter_child_nodes(node):
                if child not in apart:
                    yield from walk(child)

        return list(walk(self.node))

    def of_kind(self, *kinds: type) -> list[Any]:
        return [node for node in self.nodes if isinstance(node, kinds)]

    def body_has(self, *kinds: type) -> bool:
        return any(each.of_kind(*kinds) for each in self.within() if not isinstance(each.node, FUNCTIONS))

    # Where values go.

    @cached_property
    def defines(self) -> bool:
        return isinstance(self.node, (*FUNCTIONS, ast.ClassDef))

    @cached_property
    def reads(self) -> set[Path]:
        loaded = [node for node in self.of_kind(ast.Name, ast.Attribute) if isinstance(node.ctx, ast.Load)]
        updated = [node.target for node in self.of_kind(ast.AugAssign)]
        owners = {node.value for node in loaded if isinstance(node, ast.Attribute)}
        return set(filter(None, (path_of(node) for node in [*loaded, *updated] if node not in owners)))

    @cached_property
    def decorators_read(self) -> set[Path]:
        return {path for each in self.decorators for path in Statement(each).reads}

    @cached_property
    def counts(self) -> bool:
        """Whether a number in it may say how many rounds a loop has."""
        return any(path_of(node.func) == ("range",) for node in self.of_kind(ast.Call))

    @cached_property
    def renames(self) -> dict[str, str]:
        """What it imports under other names, by those names."""
        return {node.asname: node.name for node in self.of_kind(ast.alias) if node.asname}

    @cached_property
    def writes(self) -> set[str]:
        if self.defines:
            return {self.node.name}
        return {node.id for node in self.of_kind(ast.Name) if isinstance(node.ctx, ast.Store)}

    @cached_property
    def replaces(self) -> set[str]:
        """The variables of whose earlier values it leaves nothing."""
        return {node.id for node in getattr(self.node, "targets", ()) if isinstance(node, ast.Name)}

    @cached_property
    def stores_into(self) -> set[tuple[Path, str]]:
        """Each object, with the attribute that is set, or "" for an item."""
        if self.defines:
            return set()
        targets = [node for node in self.of_kind(ast.Attribute, ast.Subscript) if not isinstance(node.ctx, ast.Load)]
        owners = {node: path_of(node.value, through_items=True) for node in targets}
        return {(owner, getattr(node, "attr", "")) for node, owner in owners.items() if owner}

    @cached_property
    def receivers(self) -> set[Path]:
        """The objects whose methods it calls only for their effect."""
        values = [node.value for node in self.of_kind(ast.Expr)]
        values += [each for node in values if isinstance(node, (ast.BoolOp, ast.IfExp)) for each in ast.walk(node)]
        calls = [node.func for node in values if isinstance(node, ast.Call)]
        methods = [each for each in calls if isinstance(each, ast.Attribute)]
        return set(filter(None, (path_of(each.value, through_items=True) for each in methods)))

    @cached_property
    def governs(self) -> range:
        """The lines that run or not according to its value."""
        if not self.children or isinstance(self.node, (*FUNCTIONS, *_WITHS, ast.ClassDef, ast.Try, ast.Module)):
            return range(0)
        loops = [each for each in self.enclosing if isinstance(each.node, _LOOPS)]
        if self.body_has(ast.Return):
            return range([self, *loops][-1].lines.start, self.function.lines.stop)
        return loops[0].lines if loops and self.body_has(ast.Break, ast.Continue) else self.lines

    @cached_property
    def caught_by(self) -> list[range]:
        """The lines that run or not according to whether it raises."""
        tries = [each for each in self.enclosing[1:] if isinstance(each.node, ast.Try) and each.node.handlers]
        guarding = [each for each in tries if self.lines.start < each.node.handlers[0].lineno]
        return [range(self.lines.stop, each.lines.stop) for each in guarding]

    @cached_property
    def cut_short(self) -> list[range]:
        """The lines that do not run if it raises, and a `with` swallows that."""
        withs = [each for each in self.enclosing[1:] if isinstance(each.node, _WITHS)]
        return [range(self.lines.stop, each.lines.stop) for each in withs]

    @cached_property
    def inner_conditions(self) -> list[Statement]:
        """Those whose outcome does not show in which statement runs next."""
        if isinstance(self.node, (*FUNCTIONS, ast.ClassDef, ast.Module, ast.Assert)):
            return []
        found = [node.test for node in self.of_kind(ast.IfExp)]
        if isinstance(self.node, ast.If) and self.node.body[0].lineno == self.lines.start:
            found.append(self.node.test)
        if isinstance(self.node, ast.Expr) and isinstance(self.node.value, ast.BoolOp):
            found += self.node.value.values[:-1]
        found += [node.slice for node in self.of_kind(ast.Subscript) if isinstance(node.value, (ast.Tuple, ast.List))]
        if hasattr(self.node, "subject"):  # `match`
            found.append(self.node.subject)
        return [Statement(each) for each in found]

    @cached_property
    def calls(self) -> bool:
        return bool(self.of_kind(ast.Call))

    @cached_property
    def is_for(self) -> bool:
        return isinstance(self.node, ast.For)

    def enters(self, following: Statement | None) -> bool | None:
        """For an `if` or a `for`, whether this shows that its body runs."""
        if (
            not isinstance(self.node, (ast.If, ast.For))
            or not self.children
            or self.children[0].node is not self.node.body[0]
        ):
            return None
        return following is not None and self.children[0] in following.enclosing

    @cached_property
    def context(self) -> Statement:
        """The innermost `with` that it is or lies in, which may be waiting for an exception. Otherwise itself."""
        return next((each for each in self.enclosing if isinstance(each.node, _WITHS)), self)

    @cached_property
    def in_while(self) -> bool:
        return any(isinstance(each.node, ast.While) for each in self.enclosing)

    # About a function.

    @cached_property
    def gives_values(self) -> bool:
        returns = [each for each in self.within() if not isinstance(each.node, FUNCTIONS)]
        values = [node.value for each in returns for node in each.of_kind(ast.Return, ast.Yield, ast.YieldFrom)]
        return any(value and getattr(value, "value", True) is not None for value in values)

    # About its conditions.

    @cached_property
    def is_optional(self) -> bool:
        """An `if` that has no other side, and holds only calls and assertions."""
        one_sided = isinstance(self.node, ast.If) and not self.node.orelse
        return one_sided and all(isinstance(each, (ast.Assert, ast.Expr)) for each in self.node.body)

    @cached_property
    def adds_only(self) -> bool:
        """Whether a run that enters it launches all that one which passes it by would."""
        return self.is_optional or self.is_for

    @cached_property
    def orders(self) -> bool:
        """Whether it asks if a number is above or below another."""
        return bool(self.of_kind(*_ORDERINGS))

    @cached_property
    def constants(self) -> list[float]:
        negated = {node.operand for node in self.of_kind(ast.UnaryOp) if isinstance(node.op, ast.USub)}
        numbers = [node for node in self.of_kind(ast.Constant) if is_number(node.value)]
        return [-node.value if node in negated else node.value for node in numbers]


def running(frame: FrameType, line: int | None = None) -> Statement:
    return _at(frame.f_code.co_filename, line or frame.f_lineno or 0)


@functools.cache
def _at(filename: str, line: int) -> Statement:
    statement = _module(filename)
    while inner := next((each for each in statement.children if line in each.lines), None):
        statement = inner
    return statement


@functools.cache
def _module(filename: str) -> Statement:
    collects = gc.isenabled()
    gc.disable()  # Python 3.11's parser fails if a finaliser lets another thread parse in its midst.
    try:
        return Statement(ast.parse("".join(linecache.getlines(filename))))
    except SyntaxError:  # the file is not what was compiled
        return Statement(ast.Module([], []))
    finally:
        if collects:
            gc.enable()


def blocks(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif not isinstance(child, ast.expr):  # an `except` or a `case`
            yield from blocks(child)


def path_of(node: ast.AST, through_items: bool = False) -> Path:
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute) and (owner := path_of(node.value)):
        return (*owner, node.attr)
    return path_of(node.value, True) if through_items and isinstance(node, (ast.Subscript, ast.Attribute)) else ()


def value_of(frame: FrameType, path: Path) -> Any:
    """None if there is no such thing yet."""
    variables = frame.f_locals
    value = variables[path[0]] if path[0] in variables else frame.f_globals.get(path[0])
    try:
        return functools.reduce(getattr, path[1:], value)
    except Exception:  # a property may raise anything
        return None


def is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))
