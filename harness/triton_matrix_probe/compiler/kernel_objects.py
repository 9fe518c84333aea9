"""Has Triton make its own object for a kernel that a worker has compiled."""

from __future__ import annotations

import functools
import json
import os
import tempfile
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any

from triton.compiler import compiler

_LONGEST_NAME = 150


def make(source: Any, metadata: dict[str, Any], binary: bytes, scratch: str, keep_files: bool) -> Any:
    """Triton reads it from files."""
    extension = compiler.make_backend(metadata["target"]).binary_ext
    contents = {"json": json.dumps(metadata, default=vars).encode(), extension: binary}
    name = source.name[:_LONGEST_NAME]
    files = _written(name, contents, scratch)
    kernel = compiler.CompiledKernel(source, files, metadata["hash"])
    if not keep_files:
        for path in files.values():
            os.unlink(path)
    elif hasattr(kernel, "metadata_group"):
        kernel.metadata_group = _Files(files, [*files], lambda: {**_written(name, kernel.asm, scratch), **files})
    return kernel


def _written(name: str, contents: Mapping[str, str | bytes], scratch: str) -> dict[str, str]:
    files = {}
    for suffix, content in contents.items():
        descriptor, path = tempfile.mkstemp(f".{suffix}", dir=scratch)
        with open(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        files[f"{name}.{suffix}"] = path
    return files


class Forms(UserDict[str, Any]):
    """A kernel's `asm`. Only the binary is at hand. For the rest, Triton compiles again what is known to be safe."""

    def __init__(self, at_hand: dict[str, Any], stages: list[str], compile_again: Callable[[], Any]) -> None:
        self._at_hand = at_hand
        self._stages = stages
        self._compile_again = compile_again

    @functools.cached_property
    def data(self) -> Any:  # type: ignore[override]
        return self._compile_again()

    def __getitem__(self, name: str) -> Any:
        return self._at_hand[name] if name in self._at_hand else self.data[name]

    def __contains__(self, name: object) -> bool:
        return name in self._stages or (name == "source" and name in self.data)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _Files(Forms):
    """A kernel's `metadata_group`. The files of its other forms are written when one is asked for."""

    def __contains__(self, name: object) -> bool:
        return name in self._at_hand or name in self.data
