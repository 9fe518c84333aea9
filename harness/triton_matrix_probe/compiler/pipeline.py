"""Triton's compile pipeline, taken apart so that its halves can run in different processes."""

from __future__ import annotations

import functools
import inspect
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars, ir

from triton_matrix_probe import contract
from triton_matrix_probe.contract.digests import digest, digest_of_file, stamp

Stage = Callable[[Any, dict[str, Any]], Any]

_COMPILER_VARIABLE = re.compile(
    r"(TRITON|MLIR|LLVM|AMDGCN|NVPTX|PTXAS|ALLOW_LHS|DISABLE_(LLVM|PTXAS|MMA|FAST)|ENABLE_(MMA|LHS|TMA|PIPE))"
)
_IRRELEVANT_VARIABLE = re.compile(r"TRITON_(MATRIX|CACHE|HOME|INTERPRET|PRINT_AUTOTUNING|DUMP_DIR)")


class CannotDrive(Exception):
    """This Triton's internals are not what the probe knows. That is never a verdict on a kernel."""


def call(function: Callable[..., Any], **available: Any) -> Any:
    """Passes those arguments that this Triton's version of the function has."""
    parameters = _parameters(getattr(function, "__func__", function))
    missing = [name for name, required in parameters.items() if required and name not in available]
    if missing:
        raise CannotDrive(f"Triton's {function.__qualname__} wants an argument that is new to us: {missing[0]}")
    return function(**{name: available[name] for name in parameters if name in available})


@functools.cache
def _parameters(function: Callable[..., Any]) -> dict[str, bool]:
    return {
        name: parameter.default is parameter.empty
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self" and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


def new_context(backend: Any) -> Any:
    context = ir.context()
    if hasattr(context, "disable_multithreading"):
        context.disable_multithreading()
    ir.load_dialects(context)
    backend.load_dialects(context)
    return context


def stages_from(first: str, backend: Any, options: Any, language: Any) -> list[tuple[str, Stage]]:
    stages: dict[str, Stage] = {}
    call(backend.add_stages, stages=stages, options=options, language=language)
    return list(stages.items())[list(stages).index(first) :]


def first_metadata(target: Any, options: Any) -> dict[str, Any]:
    """What Triton knows of a kernel before any stage has run."""
    extra = get_cache_invalidating_env_vars()
    return {"hash": "", "target": target, **vars(options), **extra, "triton_version": triton.__version__}


def watched(options: Any, on_read: Callable[[str], None]) -> Any:
    """A copy of `options` that reports the name of each field that is read."""
    base: type = type(options)
    copy: Any = object.__new__(_watching_class(base))
    object.__getattribute__(copy, "__dict__").update(vars(options))
    object.__setattr__(copy, "_on_read", on_read)
    return copy


@functools.cache
def _watching_class(base: type) -> type:
    def read(self: Any, name: str) -> Any:
        fields = object.__getattribute__(self, "__dict__")
        on_read = object.__getattribute__(self, "_on_read")
        if name in fields:
            on_read(name)
        elif name == "__dict__":  # whoever has that may read any
            for field in list(fields):
                on_read(field)
        return object.__getattribute__(self, name)

    # Compared by identity, so that a memoised function of the options is run again, and its reads are seen.
    members = {"__slots__": ("_on_read",), "__getattribute__": read, "__hash__": object.__hash__}
    return type(base.__name__, (base,), {**members, "__eq__": object.__eq__})


def portable(options: Any) -> list[tuple[str, Any]]:
    """The options as part of a key: the same wherever this Triton is installed."""
    fields = dict(vars(options))
    fields["extern_libs"] = sorted((name, _file_identity(path)) for name, path in dict(options.extern_libs).items())
    return sorted(fields.items())


def _file_identity(path: str) -> str:
    package = os.path.dirname(triton.__file__)
    return path[len(package) :] if path.startswith(package) else f"{path} {stamp(path)}"


def compiler_variables() -> dict[str, str]:
    """The environment variables that a compile may read."""
    names = {name for name in os.environ if _COMPILER_VARIABLE.match(name) and not _IRRELEVANT_VARIABLE.match(name)}
    names |= set(get_cache_invalidating_env_vars())
    return {name: os.environ[name] for name in sorted(names) if name in os.environ}


@functools.cache
def own_code() -> str:
    """A digest of all of ours that a worker runs, as part of a key."""
    folders = [Path(__file__).parent, Path(contract.__file__).parent]
    return digest([digest_of_file(file) for folder in folders for file in sorted(folder.rglob("*.py"))])


def tool_identities(variables: Mapping[str, str]) -> list[tuple[str, str]]:
    """The variables as part of a key. One that names a tool stands for that file."""
    return [(name, _file_identity(value) if value.startswith("/") else value) for name, value in variables.items()]
