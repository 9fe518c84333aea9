"""Python imports this as it starts, in each process that a test starts, since its folder is on PYTHONPATH.

That may be any Python. It costs next to nothing until the process imports a library that can reach a GPU.
"""

from __future__ import annotations

import importlib.util
import os
import sys

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_HERE = os.path.dirname(__file__)
_PROBE = os.path.dirname(os.path.dirname(os.path.dirname(_HERE)))
_SCRATCH = os.environ.get("TRITON_MATRIX_RUNNER")
_IS_THE_RUNNERS_PYTHON = os.environ.get("TRITON_MATRIX_PREFIX") == os.path.realpath(sys.prefix)


class _Watcher:
    """Joins the test once the first of these imports has ended."""

    _LIBRARIES = ("torch", "triton", "pynvml")
    _searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._LIBRARIES or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_join(module: ModuleType) -> None:
            is_first = self in sys.meta_path
            if is_first:
                sys.meta_path.remove(self)
            execute(module)
            if is_first:
                _join()

        spec.loader.exec_module = execute_and_join  # type: ignore[method-assign]
        return spec


def _join() -> None:
    if not _SCRATCH or not os.path.isdir(_SCRATCH):
        return
    if not _IS_THE_RUNNERS_PYTHON:
        with open(os.path.join(_SCRATCH, "journal"), "a") as journal:
            journal.write('{"unseen": "it starts another Python, which has no virtual GPU"}\n')
        return
    spec = importlib.util.spec_from_file_location(os.path.basename(_PROBE), os.path.join(_PROBE, "__init__.py"))
    assert spec is not None
    sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    importlib.import_module(f"{spec.name}.runner.processes.child").join(_SCRATCH)


def _import_the_one_that_this_hides() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    this = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


sys.meta_path.insert(0, _Watcher())
_import_the_one_that_this_hides()
