"""Hears the warnings that Triton and torch issue, whatever the suite's filters then do with them.

Python shows each warning to its filters in turn: the text to a filter's pattern, and then the category to its class.
So the first filter is one of ours, which takes note and never matches. The suite sees no difference.
"""

from __future__ import annotations

import functools
import re
import sys
import threading
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

from triton_matrix_probe.contract.failures import one_line

_LIBRARIES = ("triton", "torch")
# These only issue the warning of a function that is marked as deprecated.
_DECORATORS = ("typing_extensions", "warnings", "_py_warnings")
# torch's C++ code has no frame, but signs its warnings.
_SIGNATURE = re.compile(r"\s*\(Triggered internally at [^)]*\)")
_MOST_IN_A_RESULT = 20

_heard: dict[str, None] = {}
_latest = threading.local()


class _Pattern:
    pattern = "(?!)"  # for libraries that copy the filters to their workers

    def match(self, text: str) -> bool:
        _latest.text = text
        return True


class _Listener(type):
    def __subclasscheck__(cls, category: type) -> bool:
        text, _latest.text = getattr(_latest, "text", ""), ""
        # A ResourceWarning comes from the garbage collector, in the midst of anyone's code.
        if not text or category is ResourceWarning:
            return False
        module = _issuer(sys._getframe(1))
        is_theirs = _SIGNATURE.search(text) or module.partition(".")[0] in _LIBRARIES
        if is_theirs and not any(each.hides(text, category, module) for each in _own_filters()):
            first_line = _SIGNATURE.sub("", text).strip().partition("\n")[0]
            add(one_line(f"{category.__name__}: {first_line}"))
        return False


class _NoCategory(Warning, metaclass=_Listener):
    pass


class _OwnFilter(tuple[Any, ...]):
    """One that Triton, torch or we have set, for what is no concern of the suite's."""

    def hides(self, text: str, category: type, module: str) -> bool:
        action, texts, categories, modules, _ = self
        matches = all(pattern is None or pattern.match(word) for pattern, word in ((texts, text), (modules, module)))
        return action == "ignore" and issubclass(category, categories) and matches


_FILTER = ("default", _Pattern(), _NoCategory, None, 0)


def listen() -> None:
    """Call this before torch and Triton are imported."""
    for name in ("filterwarnings", "simplefilter", "resetwarnings"):
        setattr(warnings, name, _keeping_ours_first(getattr(warnings, name)))
    _put_ours_first()


def add(warning: str) -> None:
    _heard[warning] = None


def take() -> list[str]:
    """Those since the last call. What does not fit in one result is kept for the next."""
    taken = list(_heard)[:_MOST_IN_A_RESULT]
    for warning in taken:
        del _heard[warning]
    return taken


def _own_filters() -> list[_OwnFilter]:
    return [each for each in warnings.filters if isinstance(each, _OwnFilter)]


def _issuer(frame: FrameType) -> str:
    """A module, by the code that issued the warning, and not by the line that its `stacklevel` points at."""
    module = frame.f_globals.get("__name__", "")
    if module in _DECORATORS:
        module = getattr(frame.f_locals.get("arg"), "__module__", "")
    return str(module)


def _keeping_ours_first(change: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(change)
    def changed(*args: Any, **kwargs: Any) -> None:
        # Triton's front end comes here twice for each node of a kernel, so this searches no list that it need not.
        filters: Any = warnings.filters
        first, count = filters[0] if filters else None, len(filters)
        change(*args, **kwargs)
        was_put_first = bool(filters) and filters[0] is not first
        was_added = was_put_first or len(filters) > count
        if was_added and _issuer(sys._getframe(1)).partition(".")[0] in (*_LIBRARIES, "triton_matrix_probe"):
            position = 0 if was_put_first else -1
            filters[position] = _OwnFilter(filters[position])
        _put_ours_first()

    return changed


def _put_ours_first() -> None:
    filters: Any = warnings.filters
    if _FILTER in filters:
        filters.remove(_FILTER)
    filters.insert(0, _FILTER)
