"""What the source of a running line says about a value that it asks for."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_ENDS_A_TEST = ("fail", "skip", "xfail", "exit")


@dataclass(frozen=True, eq=False)
class Line:
    statement: ast.stmt | None = None
    function: ast.AST | None = None
    # An `assert`, or an `if` that does nothing but raise on one side.
    checks: bool = False
    # The answer that lets the check pass, where one answer suits all its conditions.
    wanted: bool | None = None
    # Its function returns nothing, can raise, and has no launch in it.
    in_checker: bool = False
    in_while: bool = False
    # Its function has an `is True` or `is False`, which only a real bool can satisfy.
    needs_real_bools: bool = False


@functools.cache
def _module(filename: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(filename)))
    except SyntaxError:  # the file is not what was compiled
        return ast.Module([], [])


def line_at(code: CodeType, number: int) -> Line:
    return _line_at(code.co_filename, number)


@functools.cache
def _line_at(filename: str, number: int) -> Line:
    path: list[ast.AST] = [_module(filename)]
    while inner := next((each for each in _blocks(path[-1]) if _spans(each, number)), None):
        path.append(inner)
    statement = path[-1]
    if not isinstance(statement, ast.stmt):
        return Line()
    function = next((each for each in reversed(path) if isinstance(each, _FUNCTIONS)), path[0])
    passing = _passing_outcome(statement, path[-2])
    wanted = set() if passing is None else set(_wanted(statement.test, passing))  # type: ignore[attr-defined]
    return Line(
        statement=statement,
        function=function,
        checks=passing is not None,
        wanted=wanted.pop() if len(wanted) == 1 else None,
        in_checker=isinstance(function, _FUNCTIONS) and _only_checks(function),
        needs_real_bools=_compares_bools_by_identity(function),
        in_while=any(isinstance(each, ast.While) for each in path[path.index(function) :]),
    )


def _blocks(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif not isinstance(child, ast.expr):  # an `except` or a `case`
            yield from _blocks(child)


def _spans(node: ast.AST, number: int) -> bool:
    return bool(node.lineno <= number <= node.end_lineno)  # type: ignore[attr-defined]


def _passing_outcome(statement: ast.stmt, parent: ast.AST) -> bool | None:
    if isinstance(statement, ast.Assert):
        return True
    if not isinstance(statement, ast.If):
        return None
    if _raises(statement.body):
        return False
    following = [each for each in _blocks(parent) if each.lineno > statement.end_lineno]  # type: ignore[attr-defined]
    leaves_early = isinstance(statement.body[-1], (ast.Return, ast.Continue))
    straight = not any(isinstance(node, ast.Return) for each in following for node in ast.walk(each))
    return True if _raises(statement.orelse or (following if leaves_early and straight else [])) else None


def _raises(block: list[ast.stmt] | list[ast.AST]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.Assert):
        return isinstance(last.test, ast.Constant) and not last.test.value
    if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call):
        return ast.unparse(last.value.func).rpartition(".")[2].lstrip("_") in _ENDS_A_TEST
    return isinstance(last, ast.Raise)


def _wanted(test: ast.expr, outcome: bool) -> Iterator[bool]:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _wanted(test.operand, not outcome)
    elif isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from _wanted(value, outcome)
    elif isinstance(test, ast.Compare) and _is_bool(test.comparators[0]):
        same = isinstance(test.ops[0], (ast.Is, ast.Eq)) == ast.literal_eval(test.comparators[0])
        yield from _wanted(test.left, outcome == same)
    else:
        yield outcome


def _is_bool(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, bool)


@functools.cache
def _compares_bools_by_identity(function: ast.AST) -> bool:
    comparisons = [node for node in _own_nodes(function) if isinstance(node, ast.Compare)]
    return any(isinstance(each.ops[0], (ast.Is, ast.IsNot)) and _is_bool(each.comparators[0]) for each in comparisons)


def bounds(line: Line, frame: FrameType) -> Iterator[float]:
    """The numbers that a check compares an `int(...)` or a `float(...)` with."""
    for comparison in _header(line.statement) if line.statement and line.checks else ():
        sides = [comparison.left, *comparison.comparators] if isinstance(comparison, ast.Compare) else []
        others = [each for each in sides if not ast.unparse(each).startswith(("int(", "float("))]
        for side in others if len(others) < len(sides) else ():
            # Without a call in it, evaluating it a second time changes nothing.
            if not any(isinstance(node, (ast.Call, ast.NamedExpr)) for node in ast.walk(side)):
                with contextlib.suppress(Exception):
                    value = eval(ast.unparse(side), frame.f_globals, frame.f_locals)
                    if type(value) in (int, float):
                        yield value


@functools.cache
def _only_checks(function: ast.AST) -> bool:
    nodes = list(_own_nodes(function))
    returns = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
    calls = [node.func for node in nodes if isinstance(node, ast.Call)]
    if any(not isinstance(value, ast.Constant) for value in returns) or any(
        isinstance(each, ast.Subscript) for each in calls
    ):
        return False
    return any(isinstance(node, ast.Assert) or _raises([node]) for node in nodes) or any(
        "assert" in ast.unparse(each).lower() for each in calls
    )


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _FUNCTIONS):
            yield child
            yield from _own_nodes(child)


def _header(statement: ast.AST) -> list[ast.AST]:
    """A statement's own expressions, without the blocks under it."""
    return [
        node
        for child in ast.iter_child_nodes(statement)
        if isinstance(child, (ast.expr, ast.withitem))
        for node in ast.walk(child)
    ]


def _variables(statement: ast.AST) -> set[str]:
    nodes = [statement.test, *ast.walk(statement.test)] if isinstance(statement, ast.Assert) else _header(statement)
    return {ast.unparse(node) for node in nodes if isinstance(node, (ast.Name, ast.Attribute))}


def _changed(statement: ast.AST) -> set[str]:
    changed = set()
    for node in _header(statement):
        if isinstance(getattr(node, "ctx", None), ast.Store) and not isinstance(node, (ast.Tuple, ast.List)):
            changed.add(ast.unparse(node.value if isinstance(node, ast.Subscript) else node))
        elif isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "add", "update"):
            changed.add(ast.unparse(node.value))
    return changed


def _deciding(line: Line) -> list[ast.AST]:
    """The statement, and for a `raise` or its like the conditions that lead to it."""
    assert line.statement and line.function
    if not _raises([line.statement]):
        return [line.statement]
    around = [each for each in _own_nodes(line.function) if isinstance(each, (ast.If, ast.For, ast.While))]
    return [line.statement, *(each for each in around if _spans(each, line.statement.lineno))]


def asks_itself(line: Line, asking: Iterable[Line]) -> bool:
    """Whether one of the lines `asking` is this one, decides that it runs, or lies in its `with` block."""
    if not line.statement:
        return False
    within = list(ast.walk(line.statement)) if isinstance(line.statement, ast.With) else _deciding(line)
    return any(each.statement in within for each in asking)


def uses_answers(line: Line, asking: Iterable[Line]) -> bool:
    """Whether this line reads a variable that was computed, in its function, from what the lines `asking` got."""
    if not line.statement or not line.function:
        return False
    derived = {
        name
        for each in asking
        if each.statement and each.function is line.function and each.statement is not line.statement
        for name in _changed(each.statement)
    }
    statements = [each for each in _own_nodes(line.function) if isinstance(each, ast.stmt)]
    while more := {name for each in statements if _variables(each) & derived for name in _changed(each)} - derived:
        derived |= more
    return any(_variables(each) & derived for each in _deciding(line))
