"""Reads what Triton hands to its compiler, in terms that are the same for every version."""

from __future__ import annotations

import functools
import linecache
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

_ALWAYS_SHOWN = ("num_warps", "num_stages")
_SHOWN_IF_SET = ("num_ctas", "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack", "enable_fp_fusion", "debug")


def constants(source: Any) -> dict[str, Any]:
    """Constexprs, and arguments that were specialised to 1 or None."""
    names = source.fn.arg_names
    found = {}
    for key, value in source.constants.items():
        if isinstance(key, tuple):
            found[names[key[0]] + "".join(f"[{index}]" for index in key[1:])] = value
        else:
            found[key if isinstance(key, str) else names[key]] = value
    return found


def named_arguments(source: Any, launched_with: Sequence[Any]) -> dict[str, Any]:
    """Older launchers are given only the arguments that are not constexprs."""
    parameters = source.fn.params
    if len(launched_with) == len(parameters):
        return dict(zip(source.fn.arg_names, launched_with))
    variable = [parameter.name for parameter in parameters if not parameter.is_constexpr]
    return {**constants(source), **dict(zip(variable, launched_with))}


def ir_arguments(source: Any, arguments: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """What the IR's parameters stand for, with a name for each: no constants, and tuples and descriptors in parts."""
    found = []
    for index, name in enumerate(source.fn.arg_names):
        # A parameter is known by its name, its index or its path of indices, depending on the Triton.
        kind = source.signature.get(name, source.signature.get(index))
        if kind is None or name in source.constants or index in source.constants:
            continue
        for path, leaf, value in _leaves((index,), kind, arguments[name]):
            if path not in source.constants and leaf != "constexpr":
                parts = (*value.shape, *value.strides) if leaf.startswith("tensordesc") else ()
                found += [(name, part) for part in (value, *parts)]
    return found


def _leaves(path: tuple[int, ...], kind: Any, value: Any) -> Iterator[tuple[tuple[int, ...], str, Any]]:
    if isinstance(kind, tuple):
        for index, inner in enumerate(kind):
            yield from _leaves((*path, index), inner, value[index])
    else:
        yield path, kind, value


def tensors_among(arguments: Sequence[Any]) -> list[Any]:
    """In the order of the kernel's pointers."""
    found = []
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            found.append(argument)
        elif isinstance(argument, tuple):
            found += tensors_among(argument)
        elif isinstance(base := getattr(argument, "base", None), torch.Tensor):  # a descriptor, or a reinterpretation
            found.append(base)
    return found


def config(source: Any, options: Any, defaults: Any) -> dict[str, Any]:
    fixed = {parameter.name for parameter in source.fn.params if parameter.is_constexpr}
    shown = {name: _scalar(value) for name, value in constants(source).items() if name in fixed}
    for name in _ALWAYS_SHOWN + _SHOWN_IF_SET:
        value = getattr(options, name, None)
        if name in _ALWAYS_SHOWN or (value or None) != (getattr(defaults, name, None) or None):
            shown[name] = _scalar(value)
    return shown


def signature(source: Any) -> str:
    """Such as `x:*fp16:16, stride=1, n:i32`, where `:16` marks a multiple of 16."""
    known = constants(source)
    aligned = _multiples_of_16(source.attrs)
    parts = []
    for parameter in source.fn.params:
        name = parameter.name
        if name in known and not parameter.is_constexpr:
            parts.append(f"{name}={_scalar(known[name])}")
        elif not parameter.is_constexpr:
            kind = source.signature.get(name, source.signature.get(parameter.num))
            parts.append(f"{name}:{kind}:16" if parameter.num in aligned else f"{name}:{kind}")
    return ", ".join(parts)


def _multiples_of_16(attributes: Any) -> set[int]:
    if isinstance(attributes, dict):
        return {path[0] for path, facts in attributes.items() if ["tt.divisibility", 16] in map(list, facts)}
    return set(getattr(attributes, "divisibility_16", None) or getattr(attributes, "divisible_by_16", ()))


def _scalar(value: Any) -> Any:
    value = getattr(value, "value", value)
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", str(value))


@functools.cache
def definition(function: Any) -> tuple[str, int]:
    """The file and line of a Python function's `def`, below its decorators."""
    file, first = function.__code__.co_filename, function.__code__.co_firstlineno
    lines = enumerate(linecache.getlines(file)[first - 1 :], first)
    return file, next((number for number, line in lines if re.match(r"\s*def\s", line)), first)
