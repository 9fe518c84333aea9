"""Notes which `triton.jit` functions the front end compiles into a kernel. A branch that is not taken calls none."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from triton.compiler.code_generator import CodeGenerator

from triton_matrix_probe.compiler import originals, places

# The code of the functions that each specialisation calls. Configs that differ only in launch options share an entry.
_called: dict[tuple[Any, ...], set[Any]] = {}


@contextlib.contextmanager
def noted(source: Any) -> Iterator[None]:
    called = _called.setdefault(_specialisation(source), set())
    tritons_own = CodeGenerator.call_JitFunction

    def noting(generator: Any, function: Any, *arguments: Any, **keywords: Any) -> Any:
        called.add(originals.of(function).fn.__code__)
        return tritons_own(generator, function, *arguments, **keywords)

    with mock.patch.object(CodeGenerator, "call_JitFunction", noting):
        yield


def of(source: Any, root: str) -> list[str]:
    """As `Kernel.helpers` has them."""
    called = _called.get(_specialisation(source), ())
    own = (code for code in called if not places.is_machinery(code.co_filename))
    return sorted({f"{places.short(code.co_filename, root)}::{code.co_name}" for code in own})


def _specialisation(source: Any) -> tuple[Any, ...]:
    # Not Triton's hash of the source, which raises for a kernel that it refuses.
    return source.fn.fn, repr(source.signature), repr(source.constants)
