"""Walks the lists, tuples and dicts in which arguments and results come."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def replaced(value: Any, kind: type | tuple[type, ...], change: Callable[[Any], Any]) -> Any:
    """A copy of an operator's arguments or results, with `change` applied to everything of one kind."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, (list, tuple)):
        items = [replaced(item, kind, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {name: replaced(item, kind, change) for name, item in value.items()}
    return value
