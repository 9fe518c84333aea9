"""Inductor launches most kernels without Triton's launcher, through C++ code of its own that needs a real driver.

Its Python half still runs, since that reads a compiled kernel and so breaks when Triton changes. The load and the
launch then go through Triton.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def install(directory: str, heuristics: Any) -> None:
    result = getattr(heuristics, "StaticTritonCompileResult", None)
    if result is None:
        return
    make_static = result.can_statically_launch
    heuristics.triton_cache_dir = lambda device: directory

    def can_statically_launch(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        # It gives up unless the binary is where Triton's cache would have it.
        folder = Path(directory, heuristics.triton_hash_to_path_key(kernel.hash))
        os.makedirs(folder, exist_ok=True)
        extension = "cubin" if "cubin" in kernel.asm else "hsaco"
        (folder / f"{kernel.src.fn.__name__}.{extension}").write_bytes(kernel.asm[extension])

        static = make_static(kernel, *args, **kwargs)
        if static is not None:
            static.load_kernel = functools.partial(_load, static, kernel)
            static.run = functools.partial(_launch, static, kernel)
        return static

    result.can_statically_launch = staticmethod(can_statically_launch)


def _load(static: Any, kernel: Any, device: Any) -> None:
    kernel._init_handles()
    static.n_regs, static.n_spills = kernel.n_regs, kernel.n_spills


def _launch(static: Any, kernel: Any, x: int, y: int, z: int, stream: int, *variables: Any) -> None:
    kernel[x, y, z](*_with_constants(static, kernel.src, iter(variables)), stream=stream)


def _with_constants(static: Any, source: Any, variables: Iterator[Any]) -> Iterator[Any]:
    """Triton's launcher has a place for each name in the signature, though it ignores the constants'."""
    given = {
        name: next(variables, None) for at, name in enumerate(static.arg_names) if at not in static.full_constexprs
    }
    for name in source.signature:
        yield given.get(name, 1)
