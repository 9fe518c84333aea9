"""Notes which `triton.jit` functions the front end compiles into a kernel. A branch that is not taken calls none."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from triton.compiler.code_generator import CodeGenerator

from triton_matrix_probe.compiler import originals, places

# The file and name of what each specialisation calls. Configs that differ only in launch options share an entry.
_called: dict[tuple[Any, ...], set[tuple[str, str]]] = {}


def called_by(source: Any) -> set[tuple[str, str]]:
    """So far. What is added to it counts as called."""
    return _called.setdefault(_specialisation(source), set())


@contextlib.contextmanager
def noted(source: Any) -> Iterator[None]:
    called = called_by(source)
    tritons_own = CodeGenerator.call_JitFunction

    def noting(generator: Any, function: Any, *arguments: Any, **keywords: Any) -> Any:
        code = originals.of(function).fn.__code__
        called.add((code.co_filename, code.co_name))
        return tritons_own(generator, function, *arguments, **keywords)

    with mock.patch.object(CodeGenerator, "call_JitFunction", noting):
        yield


def of(source: Any, root: str) -> list[str]:
    """As `Kernel.helpers` has them."""
    own = [(path, name) for path, name in called_by(source) if not places.is_machinery(path)]
    return sorted({f"{places.short(path, root)}::{name}" for path, name in own})


def _specialisation(source: Any) -> tuple[Any, ...]:
    # Not Triton's hash of the source, which raises for a kernel that it refuses.
    return source.fn.fn, repr(source.signature), repr(source.constants)
