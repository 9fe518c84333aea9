"""Changes a module when it is imported, so that those who never import it do not wait for it."""

from __future__ import annotations

import importlib.machinery
import sys
from collections.abc import Callable
from typing import Any

Change = Callable[[Any], None]


class _Finder:
    def __init__(self) -> None:
        self.changes: dict[str, Change] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.changes:
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_change(module: Any) -> None:
            execute(module)
            self.changes[name](module)

        spec.loader.exec_module = execute_and_change
        return spec


_finder = _Finder()


def after_import(changes: dict[str, Change]) -> None:
    """By the module's name. One that is already imported is changed at once, and one that does not exist never."""
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.changes.update(changes)
    for name, change in changes.items():
        if name in sys.modules:
            change(sys.modules[name])
