"""Tells the host the parameters of each test, so that it can take a sample of them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any


def of(items: Mapping[str, Any]) -> dict[str, list[int]]:
    """For each test that is not marked to be skipped, a number for each of its parameters with its value."""
    numbers: dict[Hashable, int] = {}
    cases = {}
    for name, item in items.items():
        if not _is_marked_to_skip(item):
            parameters = item.callspec.params if hasattr(item, "callspec") else {}
            cases[name] = [_number(parameter, value, numbers) for parameter, value in parameters.items()]
    return cases


def _number(parameter: str, value: object, numbers: dict[Hashable, int]) -> int:
    try:
        return numbers.setdefault((parameter, type(value), value), len(numbers))
    except Exception:  # It cannot be hashed or compared. The cases that share such a value share the object.
        return numbers.setdefault((parameter, id(value)), len(numbers))


def _is_marked_to_skip(item: Any) -> bool:
    conditions = [condition for mark in item.iter_markers("skipif") for condition in mark.args]
    return item.get_closest_marker("skip") is not None or any(condition is True for condition in conditions)
