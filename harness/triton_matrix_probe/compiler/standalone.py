"""A script that repeats one call of `triton.compile`, and needs nothing but that Triton."""

from __future__ import annotations

import os
import warnings
from typing import Any

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.compiler import make_backend

from triton_matrix_probe.compiler.definitions import Definitions

# Besides those that Triton itself lists, these change what it accepts or generates.
_VARIABLES = ("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS", "TRITON_DEFAULT_FP_FUSION", "TRITON_F32_DEFAULT")
_STANDARD_MODULES = ("os", "sys", "types")
_ALWAYS_SHOWN = ("num_warps", "num_stages")
_ARGUMENT_INDENT = " " * 12  # of the source's arguments in _SCRIPT

_WITHOUT_SETUPTOOLS = """\
# This Triton imports setuptools without requiring it, and does not use it to compile.
sys.modules.setdefault("setuptools", types.ModuleType("setuptools"))"""

_WITHOUT_LINKER = """\
# This Triton asks ROCm's linker for its version before it compiles. Linking comes last, and can be left out.
os.environ.setdefault("TRITON_HIP_LLD_PATH", "/bin/true")"""

_SCRIPT = '''\
"""Compiles {name} for {backend} {arch}. It needs only Triton {version}, and no GPU."""

{head}


{definitions}


if __name__ == "__main__":
    target = {target}
    triton.runtime.driver.set_active(types.SimpleNamespace(get_current_target=lambda: target))
    compiled = triton.compile(
        {source_class}(
            {kernel},
            # The signature, the constants, and what is known of the other arguments.
            {signature},
            {constants},
            {attributes},
        ),
        target=target,
        options={options},
    )
    print("Compiled, with", compiled.metadata.shared, "bytes of shared memory.")
'''


def script(src: Any, target: Any, options: dict[str, Any]) -> str:
    """The script for `triton.compile(src, target=target, options=options)`, or "" if there can be none."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _script(src, target, options)
    except Exception:  # A reproducer is an extra: the failure is reported without it.
        return ""


def _script(src: Any, target: Any, options: dict[str, Any]) -> str:
    definitions = Definitions(reserved=(*_STANDARD_MODULES, "target", "compiled"))
    parts = {
        "kernel": definitions.name(src.fn),
        "source_class": definitions.name(type(src)),
        "target": definitions.expression(target),
        "signature": _table(definitions, src.signature),
        "constants": _table(definitions, {_parameter(src.fn, key): value for key, value in src.constants.items()}),
        "attributes": _attributes(definitions, src.attrs),
        "options": definitions.expression(_chosen(target, options)),
    }
    imports = sorted(definitions.imports, key=lambda line: (line.startswith("from"), line))
    setup = _setup(make_backend(target))
    boilerplate = "\n".join([*setup, _SCRIPT])
    standard = [f"import {name}" for name in _STANDARD_MODULES if f"{name}." in boilerplate]
    text = _SCRIPT.format(
        name=src.fn.__name__,
        backend=target.backend,
        arch=target.arch,
        version=triton.__version__,
        head="\n\n".join("\n".join(lines) for lines in (standard, setup, imports) if lines),
        definitions="\n\n\n".join(definitions.statements),
        **parts,
    )
    compile(text, "<reproducer>", "exec")
    return text


def _setup(backend: Any) -> list[str]:
    """What must happen before Triton is imported."""
    names = sorted({*get_cache_invalidating_env_vars(), *_VARIABLES}.intersection(os.environ))
    lines = [f"os.environ[{name!r}] = {os.environ[name]!r}" for name in names]
    if hasattr(backend, "path_to_rocm_lld"):
        lines.append(_WITHOUT_LINKER)
    if hasattr(triton.runtime.build, "setuptools"):
        lines.append(_WITHOUT_SETUPTOOLS)
    return lines


def _parameter(fn: Any, key: Any) -> Any:
    """A parameter's name reads better than its path of indices."""
    return fn.arg_names[key[0]] if isinstance(key, tuple) and len(key) == 1 else key


def _table(definitions: Definitions, table: dict[Any, Any]) -> str:
    """A dict on one line if it fits, and otherwise with an entry on each."""
    entries = [f"{definitions.expression(key)}: {definitions.expression(value)}" for key, value in table.items()]
    if len(line := ", ".join(entries)) < 100:
        return "{" + line + "}"
    lines = ["{", *(f"    {entry}," for entry in entries), "}"]
    return f"\n{_ARGUMENT_INDENT}".join(lines)


def _attributes(definitions: Definitions, attributes: Any) -> str:
    if isinstance(attributes, dict):
        return _table(definitions, {path: known for path, known in attributes.items() if known})
    # A back end's subclass cannot be imported, but the base finds it by name.
    *_subclasses, base, _object = type(attributes).__mro__
    return f"{definitions.name(base)}.from_dict({definitions.expression(attributes.to_dict())})"


def _chosen(target: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The options that are not the target's defaults, some of which are paths on this machine."""
    defaults = vars(make_backend(target).parse_options({}))
    return {
        name: value
        for name, value in options.items()
        if name in _ALWAYS_SHOWN or (name in defaults and value not in (None, defaults[name]))
    }
