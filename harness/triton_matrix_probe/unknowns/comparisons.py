"""Reads the numbers that a statement is about to compare or look up, without running any of the suite's code.

A length, a plain number and a table's key are compared in C, where nobody hears of it.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from types import BuiltinMethodType, FrameType
from typing import Any

import torch
import triton

from triton_matrix_probe.attempt.guess_log import Comparison
from triton_matrix_probe.unknowns.statements import Statement, is_number, path_of, value_of

# An operator and its negation part the numbers at the same place.
_TESTS = {
    **dict.fromkeys([ast.Eq, ast.NotEq], operator.eq),
    **dict.fromkeys([ast.Lt, ast.GtE], operator.lt),
    **dict.fromkeys([ast.LtE, ast.Gt], operator.le),
    **dict.fromkeys([ast.In, ast.NotIn], operator.contains),
}
# The gap at which each only just holds.
_EDGES = {ast.Lt: -1, ast.LtE: 0, ast.GtE: 0, ast.Gt: 1}
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_BUILTINS: dict[str, Any] = {"abs": abs, "int": int, "max": max, "min": min, "round": round}
_LENGTHS = ("len", "shape", "size", "numel", "nelement")
_LAYOUT = ("shape", "ndim", "size", "numel", "nelement", "stride")
_LOOKUP_METHODS = ("get", "pop", "setdefault")
_SEQUENCES = (tuple, list, torch.Size)
_MOST_KEYS = 64


class UnreadableError(Exception):
    """Its value cannot be had without running it."""


@dataclass(frozen=True)
class Question:
    """A comparison of `left` with `right`, or else a lookup of `left` in it."""

    left: ast.expr
    right: ast.expr
    test: Any
    is_index: bool = False  # the lookup is `right[left]`
    edge: int = 0  # the gap that counts as none

    @functools.cached_property
    def syntax(self) -> Statement:
        """The part that a guess would have to reach."""
        is_lookup = self.test is operator.contains
        both = ast.copy_location(ast.Tuple([self.left, self.right], ast.Load()), self.left)
        return Statement(self.left if is_lookup else both)

    @functools.cached_property
    def is_about_a_length(self) -> bool:
        words = {getattr(node, "attr", getattr(node, "id", "")) for node in self.syntax.nodes}
        return self.test is operator.eq and not words.isdisjoint(_LENGTHS)

    def gaps(self, frame: FrameType, has_asked: bool) -> dict[Comparison, float]:
        """A gap is NaN if the key of a lookup may be a guess that the statement `has_asked` for just now."""
        if self.test is not operator.contains:
            found = _gaps(_value(self.left, frame), _value(self.right, frame))
            return {Comparison((self, at), self.test): gap - self.edge for at, gap in found}
        table = _value(self.right, frame)
        keys = self._keys(table, frame)
        try:
            wanted = _value(self.left, frame)
        except UnreadableError:
            if not has_asked:
                raise
            wanted = math.nan
        # A list asks an unknown number whether it is equal. A hash or an index does not.
        is_heard = type(table) in _SEQUENCES and not self.is_index
        if keys and not is_heard and (_is_unknown(wanted) or (len(keys) > _MOST_KEYS and is_number(wanted))):
            return {Comparison(self, operator.eq): math.nan}
        return {Comparison((self, key, at), operator.eq): gap for key in keys for at, gap in _gaps(wanted, key)}

    def _keys(self, table: Any, frame: FrameType) -> list[Any]:
        if type(table) in _SEQUENCES and self.is_index:
            # A table is in a global. The lists that a function makes or is given are data.
            path = path_of(self.right)
            return list(range(len(table))) if path and path[0] not in frame.f_locals else []
        if type(table) in (*_SEQUENCES, set, frozenset) or isinstance(table, dict):
            return [key for key in table if is_number(key) or (type(key) is tuple and _holds_numbers(key))]
        return []


@functools.cache
def questions(statement: Statement) -> list[Question]:
    if statement.defines or isinstance(statement.node, ast.Module):
        return []
    links = [
        link
        for node in statement.of_kind(ast.Compare)
        for link in zip([node.left, *node.comparators], node.comparators, map(type, node.ops))
    ]
    found = [Question(left, right, _TESTS[op]) for left, right, op in links if op in _TESTS]
    edges = [Question(left, right, _is_at_the_edge, edge=_EDGES[op]) for left, right, op in links if op in _EDGES]
    if len(edges) > 1:  # Each half of `2 < n < 5` can go both ways, and yet miss what lies between.
        found += edges
    for node in statement.of_kind(ast.Subscript):
        if isinstance(node.ctx, ast.Load) and not isinstance(node.slice, ast.Slice):
            found.append(Question(node.slice, node.value, operator.contains, is_index=True))
    for node in statement.of_kind(ast.Call):
        if isinstance(node.func, ast.Attribute) and node.func.attr in _LOOKUP_METHODS and node.args:
            found.append(Question(node.args[0], node.func.value, operator.contains))
    return found


def bounds(statement: Statement, frame: FrameType) -> list[float]:
    """The numbers on either side of its comparisons, as far as they can be had beforehand."""
    found = []
    for node in statement.of_kind(ast.Compare):
        for side in (node.left, *node.comparators):
            with contextlib.suppress(UnreadableError):
                found.append(_value(side, frame))
    return list(filter(is_number, found))


def _is_at_the_edge(gap: float, edge: float) -> bool:
    """Unlike an equality of the suite's own, it is no loss if no guess gets there."""
    return gap == edge


def _holds_numbers(key: tuple[Any, ...]) -> bool:
    return any(map(is_number, key))


def _is_unknown(value: Any) -> bool:
    if type(value) in _SEQUENCES:
        return any(map(_is_unknown, value))
    return math.isnan(value) if type(value) is float else _is_ours(value)


def _is_ours(value: Any) -> bool:
    """An unknown number, or a list or an array of them."""
    return str(type(value).__module__).startswith(str(__package__))


def _gaps(left: Any, right: Any) -> Iterator[tuple[int, float]]:
    """By position, where both are shapes or keys of several parts."""
    are_sequences = type(left) in _SEQUENCES and type(right) in _SEQUENCES
    pairs = zip(left[:_MOST_KEYS], right) if are_sequences else [(left, right)]
    return ((at, one - other) for at, (one, other) in enumerate(pairs) if is_number(one) and is_number(other))


def _value(node: ast.expr, frame: FrameType) -> Any:
    try:
        return _evaluated(node, frame)
    except (LookupError, AttributeError, ArithmeticError, TypeError, ValueError, RuntimeError) as error:
        raise UnreadableError from error


def _evaluated(node: ast.expr, frame: FrameType) -> Any:
    if isinstance(node, ast.Name):
        return value_of(frame, (node.id,))
    if isinstance(node, ast.Attribute):
        return _attribute(_evaluated(node.value, frame), node.attr)
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, (ast.Tuple, ast.List)):
        return tuple(_evaluated(each, frame) for each in node.elts)
    if isinstance(node, ast.Set):
        return {_plain(each, frame) for each in node.elts}
    if isinstance(node, ast.Dict):
        return dict.fromkeys(_plain(each, frame) for each in node.keys if each)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -_number(node.operand, frame)
    if isinstance(node, ast.BinOp):
        return _ARITHMETIC[type(node.op)](_number(node.left, frame), _number(node.right, frame))
    if isinstance(node, ast.Subscript) and type(owner := _evaluated(node.value, frame)) in (*_SEQUENCES, dict):
        return owner[_plain(node.slice, frame)]
    if isinstance(node, ast.Call) and not node.keywords:
        return _called(node, frame)
    raise UnreadableError


def _attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, torch.Tensor) and name in _LAYOUT:
        return getattr(owner, name)
    value = inspect.getattr_static(owner, name)
    if inspect.ismemberdescriptor(value):  # a slot
        return getattr(owner, name)
    return value  # or else a property itself, which is no number


def _called(call: ast.Call, frame: FrameType) -> Any:
    function = _evaluated(call.func, frame)
    name = call.func.id if isinstance(call.func, ast.Name) and function is None else ""
    if name == "len":
        sized = _evaluated(call.args[0], frame)
        if type(sized) in (*_SEQUENCES, dict, set, range) or isinstance(sized, torch.Tensor) or _is_ours(sized):
            return len(sized)
    is_a_tensors = type(function) is BuiltinMethodType and isinstance(function.__self__, torch.Tensor)
    if name in _BUILTINS or is_a_tensors or _is_tritons_arithmetic(function):
        return _BUILTINS.get(name, function)(*(_number(each, frame) for each in call.args))
    raise UnreadableError


def _is_tritons_arithmetic(function: Any) -> bool:
    return function is triton.cdiv or function is triton.next_power_of_2


def _plain(node: ast.expr, frame: FrameType) -> Any:
    """Hashing an unknown value would ask for a guess."""
    value = _evaluated(node, frame)
    if _is_unknown(value):
        raise UnreadableError
    return value


def _number(node: ast.expr, frame: FrameType) -> float:
    value: float = _evaluated(node, frame)
    if not is_number(value):
        raise UnreadableError
    return value
