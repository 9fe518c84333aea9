"""The tests that a set of changes can affect, and why. In doubt, a test is affected."""

import os
import re
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path

from triton_matrix.plan.cells import Plan
from triton_matrix.selection import changes, imports
from triton_matrix.selection.changes import Changes

_PROSE = (".md", ".rst")
_LOADED_UNASKED = ("conftest.py", "setup.py", "sitecustomize.py")
# A test file is loaded by pytest, so code that imports by a computed name is taken not to load one.
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
# `-p NAME` among pytest's arguments, or a table of `pytest11` entry points.
_PLUGIN_MENTION = re.compile(r"(?<![\w-])-p\W*[\w.]+|pytest11[^\[]*")


class Impact:
    def __init__(self, plan: Plan, changed: Changes) -> None:
        self._plan = plan
        self._changed = changed
        self._imports = imports.Imports(changes.python_files(changed.top))
        self._reached = cache(self._imports.reached)
        self._reason = cache(self._reason_for)

    @cached_property
    def why_everything(self) -> str:
        """Why no test can be left out, or ""."""
        if not self._changed.base:
            return "it shares no history with HEAD, as in a shallow clone"
        for file in self._changed.files:
            if reason := self._why_any_test(file):
                return f"{self._changed.name(file)} {reason}"
        return ""

    @property
    def summary(self) -> str:
        heading = f"changed since {self._plan.changed_since}"
        if self.why_everything:
            return f"{heading}: running every test, because {self.why_everything}"
        count = len(self._changed.files)
        return f"{heading}: 1 file" if count == 1 else f"{heading}: {count} files"

    def reasons(self, files: Mapping[str, str]) -> dict[str, str]:
        """The affected tests among `files`, in their order, each with why."""
        if reason := self.why_everything or self._unimported_package(files):
            return dict.fromkeys(files, reason)
        return {test: reason for test, file in files.items() if (reason := self._reason(file))}

    def _why_any_test(self, file: Path) -> str:
        """Why a change to this file can affect tests that do not import it, or ""."""
        if file.suffix in _PROSE:
            return ""
        if not file.exists():
            return "was deleted"
        if file.suffix != ".py":
            return "is not Python, so any test may read it"
        if file.name in _LOADED_UNASKED:
            return "concerns them all"
        plugin = file.parent.name if file.stem == "__init__" else file.stem
        return "may be a pytest plugin" if plugin in self._plugin_words else ""

    @cached_property
    def _plugin_words(self) -> set[str]:
        settings = (imports.read(self._plan.root / name).decode(errors="replace") for name in imports.PYTEST_SETTINGS)
        variables = [os.environ, *(cell.variables for cell in self._plan.cells)]
        options = (each.get("PYTEST_ADDOPTS", "") for each in variables)
        text = "\n".join([" ".join(self._plan.pytest_args), *options, *settings])
        mentions = [*_PLUGIN_MENTION.findall(text), *(each.get("PYTEST_PLUGINS", "") for each in variables)]
        return set(re.findall(r"\w+", " ".join(mentions)))

    def _unimported_package(self, files: Mapping[str, str]) -> str:
        """A package that no test seems to import may be installed under another name, or loaded by a plugin."""
        tests = {Path(file).resolve() for file in set(files.values()) if file}
        for file in self._changed.files:
            packages = [init for folder in file.parents if (init := folder / "__init__.py").is_file()]
            if file.suffix == ".py" and packages and not any(packages[-1] in self._reached(test) for test in tests):
                return f"{self._changed.name(file)} is in a package that no test imports by its name"
        return ""

    def _reason_for(self, test_file: str) -> str:
        """How the nearest change can affect this file, or "" if none can."""
        if not test_file:
            return "it does not load"
        if not test_file.endswith(".py") and self._changed.files:
            return "a plugin collects it, which may use any code"
        path, name = Path(test_file).resolve(), self._changed.name
        reached = self._reached(path)
        loader = min(filter(self._imports.may_load_anything, reached), default=None)
        lister = min(filter(self._imports.lists_folders, reached), default=None)
        for changed in sorted(self._changed.files, key=lambda file: reached.get(file, len(reached))):
            if changed == path:
                return "it changed"
            if changed in reached:
                return f"it imports {name(changed)}"
            if changed.suffix in _PROSE:
                if loader or any(map(self._imports.reads_files, reached)):
                    return f"it may read {name(changed)}"
            elif lister:
                return f"{name(lister)} lists folders, and may find {name(changed)}"
            elif loader and not _TEST_FILE.fullmatch(changed.name):
                return f"{name(loader)} may load any code"
        return ""
