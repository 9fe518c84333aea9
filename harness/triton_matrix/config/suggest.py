"""Answers a mistyped value with the nearest valid one."""

from collections.abc import Iterable
from difflib import SequenceMatcher

from triton_matrix.config.errors import UsageError


def nearest(text: str, valid: Iterable[str]) -> str:
    """The valid value most like `text`, the first among equals; "" if there is none.

    >>> nearest("Virtaul", ["hardware", "virtual"])
    'virtual'
    """
    return max(valid, key=lambda value: _likeness(text, value), default="")


def resembles(text: str, value: str) -> bool:
    """Whether `text` is so near `value` that it must be a slip."""
    return _likeness(text, value) > 0.85


def unknown(what: str, text: str, valid: Iterable[str]) -> UsageError:
    """The error to raise for a `text` that is not among the `valid` values.

    >>> print(unknown("tier", "virtaul", ["hardware", "virtual"]))
    unknown tier 'virtaul'; did you mean 'virtual'?
    """
    best = nearest(text, valid)
    return UsageError(f"unknown {what} {text!r}; " + (f"did you mean {best!r}?" if best else "there are none"))


def _likeness(text: str, value: str) -> float:
    return SequenceMatcher(None, text.lower(), value.lower()).ratio()
