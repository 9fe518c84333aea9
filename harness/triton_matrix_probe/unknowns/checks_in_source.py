"""What the source of a running line says about a value that it asks for."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_ENDS_A_TEST = ("fail", "skip", "xfail", "exit")


@dataclass(frozen=True, eq=False)
class Line:
    statement: ast.stmt | None = None
    function: ast.AST | None = None
    # An `assert`, or an `if` that does nothing but raise on one side.
    checks: bool = False
    # An `if` around nothing but checks, so that a run which enters it does all that the other would.
    optional: bool = False
    # The answer that lets the check pass or the optional part run, where one answer suits all its conditions.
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
    while inner := next((each for each in _blocks(path[-1]) if spans(each, number)), None):
        path.append(inner)
    statement = path[-1]
    if not isinstance(statement, ast.stmt):
        return Line()
    function = next((each for each in reversed(path) if isinstance(each, _FUNCTIONS)), path[0])
    passing = _passing_outcome(statement, path[-2])
    optional = passing is None and _is_optional(statement)
    outcome = optional or passing
    wanted = set() if outcome is None else set(_wanted(statement.test, outcome))  # type: ignore[attr-defined]
    return Line(
        statement=statement,
        function=function,
        checks=passing is not None,
        optional=optional and len(wanted) == 1,
        wanted=wanted.pop() if len(wanted) == 1 else None,
        in_checker=isinstance(function, _FUNCTIONS) and _only_checks(function),
        needs_real_bools=_compares_bools_by_identity(function),
        in_while=any(isinstance(each, ast.While) for each in path[path.index(function) :]),
    )


def text_around(code: CodeType, number: int) -> str:
    """The source of the function that a line is in, and of those of its file that it names."""
    function = line_at(code, number).function
    if not isinstance(function, _FUNCTIONS):
        return ""
    names = {getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(function)}
    named = [
        each for each in ast.walk(_module(code.co_filename)) if isinstance(each, _FUNCTIONS) and each.name in names
    ]
    return "\n".join(map(ast.unparse, [function, *named]))


def _blocks(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif not isinstance(child, ast.expr):  # an `except` or a `case`
            yield from _blocks(child)


def spans(node: ast.AST, number: int) -> bool:
    return bool(node.lineno <= number <= node.end_lineno)  # type: ignore[attr-defined]


def _passing_outcome(statement: ast.stmt, parent: ast.AST) -> bool | None:
    if isinstance(statement, ast.Assert):
        return True
    if not isinstance(statement, ast.If):
        return None
    if raises(statement.body):
        return False
    following = [each for each in _blocks(parent) if each.lineno > statement.end_lineno]  # type: ignore[attr-defined]
    leaves_early = isinstance(statement.body[-1], (ast.Return, ast.Continue))
    straight = not any(isinstance(node, ast.Return) for each in following for node in ast.walk(each))
    return True if raises(statement.orelse or (following if leaves_early and straight else [])) else None


def _is_optional(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.If) or statement.orelse:
        return False
    calls = [ast.unparse(each).partition("(")[0].lower() for each in statement.body if isinstance(each, ast.Expr)]
    asserts = [each for each in statement.body if isinstance(each, ast.Assert)]
    return len(asserts) + sum("assert" in each or "check" in each for each in calls) == len(statement.body)


def raises(block: list[ast.stmt] | list[ast.AST]) -> bool:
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
    comparisons = [node for node in own_nodes(function) if isinstance(node, ast.Compare)]
    return any(isinstance(each.ops[0], (ast.Is, ast.IsNot)) and _is_bool(each.comparators[0]) for each in comparisons)


@functools.cache
def _only_checks(function: ast.AST) -> bool:
    nodes = list(own_nodes(function))
    returns = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
    calls = [node.func for node in nodes if isinstance(node, ast.Call)]
    if any(not isinstance(value, ast.Constant) for value in returns) or any(
        isinstance(each, ast.Subscript) for each in calls
    ):
        return False
    return any(isinstance(node, ast.Assert) or raises([node]) for node in nodes) or any(
        "assert" in ast.unparse(each).lower() for each in calls
    )


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _FUNCTIONS):
            yield child
            yield from own_nodes(child)
