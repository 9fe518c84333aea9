"""Follows a guessed value through the variables of the function that got it, by reading the source."""

from __future__ import annotations

import ast
import contextlib
import functools
import math
import re
from collections.abc import Collection, Iterable, Iterator
from types import FrameType

from triton_matrix_probe.unknowns.checks_in_source import Line, own_nodes, raises, spans

_ROUNDINGS = {"int", "round", "math.ceil", "math.floor"}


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
    if not raises([line.statement]):
        return [line.statement]
    around = [each for each in own_nodes(line.function) if isinstance(each, (ast.If, ast.For, ast.While))]
    return [line.statement, *(each for each in around if spans(each, line.statement.lineno))]


def _after_catching(line: Line, asking: Collection[Line]) -> list[ast.AST]:
    """The statements near `line` that run or not according to whether one of the lines `asking` raised."""
    assert line.function
    found: list[ast.AST] = []
    for block in (each for each in own_nodes(line.function) if isinstance(each, ast.Try) and each.handlers):
        body = [node for each in block.body for node in ast.walk(each)]
        if any(each.statement in body for each in asking):
            found += [node for each in (*block.handlers, *block.orelse) for node in ast.walk(each)]
            found += [each for each in body if raises([each])]
    return [each for each in found if isinstance(each, ast.stmt)]


def asks_itself(line: Line, asking: Collection[Line]) -> bool:
    """Whether one of the lines `asking` is this one, decides that it runs, or lies in its `with` block."""
    if not line.statement or not asking:
        return False
    within = list(ast.walk(line.statement)) if isinstance(line.statement, ast.With) else _deciding(line)
    return any(each.statement in within for each in asking) or line.statement in _after_catching(line, asking)


def _derived(function: ast.AST, origins: Iterable[ast.AST]) -> set[str]:
    derived = {name for each in origins for name in _changed(each)}
    statements = [each for each in own_nodes(function) if isinstance(each, ast.stmt)]
    while more := {name for each in statements if _variables(each) & derived for name in _changed(each)} - derived:
        derived |= more
    return derived


def uses_answers(line: Line, asking: Collection[Line]) -> bool:
    """Whether this line reads a variable that was computed, in its function, from what the lines `asking` got."""
    if not line.statement or not line.function:
        return False
    nearby = [*(each.statement for each in asking if each.function is line.function), *_after_catching(line, asking)]
    derived = _derived(line.function, [each for each in nearby if each and each is not line.statement])
    return any(_variables(each) & derived for each in _deciding(line))


def _users(line: Line) -> list[ast.stmt]:
    """This line, and the others of its function that use what it got."""
    if not line.statement or not line.function:
        return []
    derived = _derived(line.function, [line.statement])
    statements = [each for each in own_nodes(line.function) if isinstance(each, ast.stmt)]
    return [each for each in statements if each is line.statement or _variables(each) & derived]


def _conditions(line: Line, checks: bool) -> list[ast.expr]:
    return [
        node.test
        for each in _users(line)
        if checks or not (isinstance(each, ast.Assert) or (isinstance(each, ast.If) and raises(each.body)))
        for node in [each, *_header(each)]
        if isinstance(node, (ast.Assert, ast.If, ast.IfExp, ast.While))
    ]


@functools.cache
def feeds_a_branch(line: Line) -> bool:
    """Whether a float that this line got decides a branch, or is made into a size."""
    rounded = any(_ROUNDINGS & _variables(each) for each in _users(line) if not isinstance(each, ast.Assert))
    return rounded or bool(_conditions(line, checks=False))


def bounds(line: Line, frame: FrameType) -> Iterator[float]:
    """The numbers with which an `int(...)` or a `float(...)` on this line is first compared."""
    for expression in _compared_with(line):
        with contextlib.suppress(Exception):  # its variables may not be set yet
            value = eval(expression, frame.f_globals, frame.f_locals)
            if type(value) in (int, float) and math.isfinite(value):
                yield value


@functools.cache
def _compared_with(line: Line) -> list[str]:
    if not line.statement or not {"int", "float"} & _variables(line.statement):
        return []
    own = _changed(line.statement)
    for node in (node for test in _conditions(line, checks=True) for node in ast.walk(test)):
        sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
        texts = [ast.unparse(each) for each in sides]
        if any(text in own or text.startswith(("int(", "float(")) for text in texts):
            # Without a call or an index in it, evaluating it once more changes nothing.
            return [text for text in texts if text not in own and not re.search(r"[\w)\]][(\[]|:=", text)]
    return []
