"""Numbers that nothing computed. Arithmetic keeps them unknown, and a truth test is answered by a guess."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from triton_matrix_probe.attempt.guess_log import Guess
from triton_matrix_probe.unknowns import checks, guesses, statements

# What a comparison likely gives if the kernels are right: results are equal, and errors are small.
COMPARISON_HINTS = {"eq": True, "le": True, "lt": True, "ne": False, "ge": False, "gt": False}
_BINARY = "add sub mul truediv floordiv mod pow lshift rshift and or xor"


class Uncomputed:
    """A number or an array that nothing computed."""


class Unknown(Uncomputed):
    """Code written in C sees the guessed number underneath."""

    hint = False

    def __bool__(self) -> bool:
        return guesses.truth_of(self, self.hint)

    def __repr__(self) -> str:
        return "<unknown>"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def item(self) -> Unknown:
        return self


class UnknownFloat(Unknown, float):
    __hash__ = float.__hash__

    def __float__(self) -> float:
        return float(guesses.number(float, plain=True))

    def __int__(self) -> int:
        return int(guesses.number(int, plain=True))


class UnknownInt(Unknown, int):
    __hash__ = int.__hash__

    def __int__(self) -> int:
        return int(guesses.number(int, plain=True, likely=[guessed(self)]))

    def __float__(self) -> float:
        return float(guesses.number(float, plain=True, likely=[guessed(self)]))


class UnknownBool(UnknownInt):
    @property
    def hint(self) -> bool:  # type: ignore[override]
        return bool(int.__int__(self))

    def __hash__(self) -> int:
        guesses.give_up("a lookup depends on values that no kernel computed")  # a dict would not ask

    def all(self) -> UnknownBool:
        return self

    any = all

    def __int__(self) -> int:
        return int(bool(self))

    def __float__(self) -> float:
        return float(bool(self))


class UnknownList(list[Any]):
    """The elements of a tensor. They all come of one guess, which has no say in how many they are."""

    def __init__(self, items: Iterable[Any] = (), origins: Sequence[Guess] = ()) -> None:
        super().__init__(items)
        self.origins = origins

    def __eq__(self, other: object) -> Any:
        if isinstance(other, list) and len(self) != len(other):
            guesses.shapes_differ(*self.origins, *getattr(other, "origins", ()))
        return super().__eq__(other)

    def __reduce__(self) -> Any:
        return list, (list(self),)


def unknown_truth(hint: bool) -> Any:
    who = guesses.asker()
    if any(checks.needs_real_bools(statements.running(each).function) for each in who.frames[:2]):
        return guesses.decide(hint, who)
    return guesses.choose([UnknownBool(hint)], who)


def guessed(value: Any) -> Any:
    """The plain number under an unknown one."""
    if isinstance(value, UnknownBool):
        return value.hint
    if isinstance(value, UnknownInt):
        return int.__int__(value)
    return float.__float__(value) if isinstance(value, UnknownFloat) else value


def unknown(value: Any) -> Any:
    if isinstance(value, bool):
        return UnknownBool(value)
    return UnknownInt(value) if isinstance(value, numbers.Integral) else UnknownFloat(value.real)


def _arithmetic(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not all(isinstance(each, numbers.Real) for each in operands):
            return NotImplemented
        try:
            return unknown(function(*map(guessed, operands[::-1] if reflected else operands)))
        except ArithmeticError:
            return operands[0]

    return method


def _comparison(hint: bool) -> Callable[..., Any]:
    def method(self: Unknown, other: Any) -> Any:
        if other is None or isinstance(other, (str, list, tuple)) or math.prod(getattr(other, "shape", ())) != 1:
            return NotImplemented
        if isinstance(self, UnknownBool) and isinstance(other, bool):
            # The hint is True for `==` and False for `!=`, so this is whether the comparison asks for a true value.
            asks_for_true = other == hint
            return bool(self) == asks_for_true
        return UnknownBool(hint)

    return method


for _name, _hint in COMPARISON_HINTS.items():
    setattr(Unknown, f"__{_name}__", _comparison(_hint))
for _name in _BINARY.split():
    setattr(Unknown, f"__{_name}__", _arithmetic(getattr(operator, f"__{_name}__")))
    setattr(Unknown, f"__r{_name}__", _arithmetic(getattr(operator, f"__{_name}__"), reflected=True))
for _function in (abs, round, operator.neg, operator.pos, operator.invert, math.ceil, math.floor, math.trunc):
    setattr(Unknown, f"__{_function.__name__}__", _arithmetic(_function))


def teach_math() -> None:
    """Makes `math.isclose` of an unknown number unknown."""
    real = math.isclose

    def isclose(*args: Any, **kwargs: Any) -> Any:
        return UnknownBool(True) if any(isinstance(each, Unknown) for each in args) else real(*args, **kwargs)

    math.isclose = isclose
