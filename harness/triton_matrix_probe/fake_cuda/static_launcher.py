"""Inductor launches most kernels without Triton's launcher, through C++ code of its own that needs a real driver.

Its Python half still runs, since that reads a compiled kernel and so breaks when Triton changes. The load and the
launch then go through Triton.
"""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from triton_matrix_probe.compiler import binaries, pending_kernel
from triton_matrix_probe.unknowns import guesses

_HIDDEN_PARAMETER = re.compile(r"has_\w+_scratch")

# Inductor's objects hold only a key to these, since its caches copy and pickle them.
_kernels: dict[str, Any] = {}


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
            static.virtual_kernel = secrets.token_hex()
            _kernels[static.virtual_kernel] = kernel
            type(static).load_kernel, type(static).run = _load, _launch
        return static

    result.can_statically_launch = staticmethod(can_statically_launch)


def _kernel_of(static: Any) -> Any:
    if getattr(static, "virtual_kernel", "") not in _kernels:
        guesses.give_up("Inductor would launch a binary that another process has compiled")
    return _kernels[static.virtual_kernel]


def _load(static: Any, device: Any) -> None:
    kernel = _kernel_of(static)
    kernel._init_handles()
    _check_parameters(static, kernel)
    static.n_regs, static.n_spills = kernel.n_regs, kernel.n_spills


def _check_parameters(static: Any, kernel: Any) -> None:
    """Releases of Triton add parameters of their own to each kernel, and Inductor passes only those that it knows."""
    pending = pending_kernel.with_metadata(kernel.metadata)
    if pending is None or "cubin" not in kernel.asm:
        return
    hidden = [name for name, value in vars(static).items() if _HIDDEN_PARAMETER.fullmatch(name) and value]
    passed, wanted = len(static.arg_tys) + len(hidden), len(binaries.parameter_sizes(pending.assembly()))
    if passed < wanted:
        guesses.give_up(f"Inductor's own launcher would pass {passed} parameters to a kernel that has {wanted}")


def _launch(static: Any, x: int, y: int, z: int, stream: int, *variables: Any) -> None:
    kernel = _kernel_of(static)
    kernel[x, y, z](*_with_constants(static, kernel.src, iter(variables)), stream=stream)


def _with_constants(static: Any, source: Any, variables: Iterator[Any]) -> Iterator[Any]:
    """Triton's launcher has a place for each name in the signature, though it ignores the constants'."""
    given = {
        name: next(variables, None) for at, name in enumerate(static.arg_names) if at not in static.full_constexprs
    }
    for name in source.signature:
        yield given.get(name, 1)
