"""Tells the statements and functions that only check a value from those that it steers."""

from __future__ import annotations

import ast
import dis
import functools
from collections.abc import Iterator, Sequence
from types import FrameType, FunctionType, MethodType
from typing import Any

from triton_matrix_probe.unknowns.statements import FUNCTIONS, Statement, blocks, path_of, value_of


@functools.cache
def only_checks(function: Statement) -> bool:
    """It can raise, gives nothing, and has no `kernel[grid](...)`."""
    launches = any(isinstance(call.func, ast.Subscript) for call in function.of_kind(ast.Call))
    can_raise = isinstance(function.node, FUNCTIONS) and function.body_has(ast.Assert, ast.Raise)
    return can_raise and not function.gives_values and not launches


@functools.cache
def needs_real_bools(function: Statement) -> bool:
    """It has an `is True` or `is False`, which nothing else can satisfy."""
    comparisons = function.of_kind(ast.Compare) if isinstance(function.node, FUNCTIONS) else []
    return any(isinstance(each.ops[0], (ast.Is, ast.IsNot)) and _is_bool(each.comparators[0]) for each in comparisons)


def passing_outcome(statement: Statement, frame: FrameType) -> bool | None:
    """For an `assert`, or an `if` that ends by raising on one side: the outcome that lets the test go on."""
    node = statement.node
    if isinstance(node, ast.Assert):
        return True
    if not isinstance(node, ast.If) or not statement.parent:
        return None
    if raises(node.body, frame):
        return False
    following = [each for each in blocks(statement.parent.node) if each.lineno >= statement.lines.stop]
    leaves_early = isinstance(node.body[-1], (ast.Return, ast.Continue))
    straight = not any(isinstance(inner, ast.Return) for each in following for inner in ast.walk(each))
    return True if raises(node.orelse or (following if leaves_early and straight else []), frame) else None


def is_check(statement: Statement, frame: FrameType) -> bool:
    return passing_outcome(statement, frame) is not None


def wanted(statement: Statement, outcome: bool) -> bool | None:
    """The answer that gives its condition this outcome, if one answer suits all the condition's parts."""
    answers = set(_wanted(statement.node.test, outcome))
    return answers.pop() if len(answers) == 1 else None


def raises(block: Sequence[ast.AST], frame: FrameType) -> bool:
    """Whether it ends in a `raise`, an `assert False`, or a call of a function that has no way to return."""
    last = block[-1] if block else None
    if isinstance(last, ast.Assert):
        return isinstance(last.test, ast.Constant) and not last.test.value
    if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call) and (path := path_of(last.value.func)):
        callee = value_of(frame, path)
        function = callee if type(callee) in (FunctionType, MethodType) else type(callee).__call__
        return hasattr(function, "__code__") and not _can_return(function.__code__)
    return isinstance(last, ast.Raise)


@functools.cache
def _can_return(code: Any) -> bool:
    return any(each.opname.startswith("RETURN") for each in dis.get_instructions(code))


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
