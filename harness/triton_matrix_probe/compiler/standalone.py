"""Scripts that repeat one call of `triton.compile`, or one launch, and need nothing of the suite."""

from __future__ import annotations

import base64
import lzma
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.compiler import make_backend

from triton_matrix_probe.compiler.definitions import Definitions

# Besides those that Triton itself lists, these change what it accepts or generates.
_VARIABLES = ("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS", "TRITON_DEFAULT_FP_FUSION", "TRITON_F32_DEFAULT")
_STANDARD_MODULES = ("os", "sys", "types")
_RESERVED = (*_STANDARD_MODULES, "target", "compiled")
_ALWAYS_SHOWN = ("num_warps", "num_stages")
_ARGUMENT_INDENT = " " * 12  # of the source's arguments in _SCRIPT

_WITHOUT_SETUPTOOLS = """\
# This Triton imports setuptools without requiring it, and does not use it to compile.
sys.modules.setdefault("setuptools", types.ModuleType("setuptools"))"""

_WITHOUT_LINKER = """\
# This Triton asks ROCm's linker for its version before it compiles. Linking comes last, and can be left out.
os.environ.setdefault("TRITON_HIP_LLD_PATH", "/bin/true")"""

_SCRIPT = """\
{docstring}

{head}


{definitions}


if __name__ == "__main__":
    target = {target}
{before}\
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
{after}\
"""

_WITHOUT_GPU = "    triton.runtime.driver.set_active(types.SimpleNamespace(get_current_target=lambda: target))\n"
_REPORT = '    print("Compiled, with", compiled.metadata.shared, "bytes of shared memory.")\n'

_GPU_HELPERS = """\
def unpack(text):
    return torch.frombuffer(bytearray(lzma.decompress(base64.b64decode(text))), dtype=torch.uint8)


def view(storage, dtype, shape, strides, offset):
    return torch.empty(0, dtype=dtype, device="cuda").set_(storage.untyped_storage(), offset, shape, strides)"""

_CHECK = '''\
def check(storage, expected, dtype, share):
    """Rounding may move a result by this share of the largest."""
    actual, expected = storage.cpu().view(dtype), unpack(expected).view(dtype)
    if dtype.is_floating_point:
        actual, expected = actual.double(), expected.double()
    changed = expected[actual != expected].double().nan_to_num(0, 0, 0).abs()
    bound = share * changed.max().item() if len(changed) else 0
    torch.testing.assert_close(actual, expected, rtol=0, atol=bound, equal_nan=True)'''

_LAUNCH = """\
    if hasattr(triton, "set_allocator"):
        triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    storages = {storages}
    compiled[{grid}](
{arguments}    )
    torch.cuda.synchronize()
{checks}    print("The results are right.")
"""

# A script is stored with the results, so the memory that it holds must be small.
_MOST_RAW_BYTES, _MOST_PACKED_BYTES = 16 << 20, 1 << 20


@dataclass(frozen=True)
class Expected:
    """What a launch should leave in one storage."""

    content: Any
    dtype: Any
    rounding: float  # as a share of the largest element


@dataclass(frozen=True)
class LaunchParts:
    """The text with which a script makes a launch's memory, and checks it afterwards."""

    functions: str
    data: str
    storages: str  # an expression for the list of them, as bytes on the GPU
    checks: str


@dataclass(frozen=True)
class _View:
    storage: int | None  # None if it has no elements
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


def script(src: Any, target: Any, options: dict[str, Any]) -> str:
    """The script for `triton.compile(src, target=target, options=options)`, or "" if there can be none."""
    docstring = (
        f"Compiles {src.fn.__name__} for {target.backend} {target.arch}. "
        f"It needs only Triton {triton.__version__}, and no GPU."
    )
    return _or_nothing(lambda: _script(Definitions(_RESERVED), src, target, options, docstring, _WITHOUT_GPU, _REPORT))


def gpu_script(
    src: Any,
    target: Any,
    options: dict[str, Any],
    grid: Sequence[int],
    arguments: Sequence[Any],
    inputs: Mapping[int, Any],
    expected: Mapping[int, Expected],
) -> str:
    """One that also launches the kernel and checks its results. Storages are given by their addresses."""

    def write() -> str:
        contents = [*inputs.values(), *(each.content for each in expected.values())]
        if sum(map(len, contents)) > _MOST_RAW_BYTES:
            return ""
        packed = [pack(each) for each in contents]
        checks = [
            f"    check(storages[{list(inputs).index(address)}], EXPECTED[{index}], {each.dtype}, {each.rounding})\n"
            for index, (address, each) in enumerate(expected.items())
        ]
        data = f"INPUTS = [\n{''.join(packed[: len(inputs)])}]\nEXPECTED = [\n{''.join(packed[len(inputs) :])}]"
        views = with_views(arguments, lambda tensor: list(inputs).index(tensor.untyped_storage().data_ptr()))
        storages = "[unpack(text).cuda() for text in INPUTS]"
        return launch_script(src, target, options, grid, views, LaunchParts(_CHECK, data, storages, "".join(checks)))

    return _or_nothing(write)


def launch_script(
    src: Any, target: Any, options: dict[str, Any], grid: Sequence[int], views: Sequence[Any], parts: LaunchParts
) -> str:
    """`views` are the launch's arguments, as `with_views` gives them."""
    docstring = (
        f"Launches {src.fn.__name__}, and compares its results with what its source means. "
        f"It needs Triton {triton.__version__}, torch and an sm_{target.arch} GPU."
    )

    def write() -> str:
        definitions = _WithViews()
        listed = "".join(f"        {definitions.expression(argument)},\n" for argument in views)
        launch = _LAUNCH.format(storages=parts.storages, grid=tuple(grid), arguments=listed, checks=parts.checks)
        definitions.name(src.fn)
        definitions.statements += [_GPU_HELPERS, parts.functions, parts.data]
        definitions.imports |= {"import base64", "import lzma", "import torch"}
        return _script(definitions, src, target, options, docstring, "", launch)

    return _or_nothing(write) if len(parts.data) <= _MOST_PACKED_BYTES else ""


def pack(content: Any) -> str:
    """A line of a list in a script, for its `unpack`."""
    return f'    "{base64.b64encode(lzma.compress(content, preset=1)).decode()}",\n'


def with_views(arguments: Sequence[Any], place_of: Callable[[Any], int]) -> list[Any]:
    """With a record in place of each tensor, so that they hold no memory. `place_of` numbers a tensor's storage."""

    def described(value: Any) -> Any:
        if isinstance(value, tuple):
            return getattr(type(value), "_make", tuple)(map(described, value))
        if not hasattr(value, "untyped_storage"):
            return value
        storage = place_of(value) if value.numel() else None
        return _View(storage, value.dtype, tuple(value.shape), value.stride(), value.storage_offset())

    return [described(argument) for argument in arguments]


class _WithViews(Definitions):
    def __init__(self) -> None:
        own_names = ("unpack", "repeat", "view", "check", "storages", "INPUTS", "SIZES", "EXPECTED")
        super().__init__((*_RESERVED, "base64", "lzma", "torch", *own_names))

    def expression(self, value: Any) -> str:
        if not isinstance(value, _View):
            return super().expression(value)
        if value.storage is None:
            return f'torch.empty({value.shape}, dtype={value.dtype}, device="cuda")'
        return f"view(storages[{value.storage}], {value.dtype}, {value.shape}, {value.strides}, {value.offset})"


def _or_nothing(write: Callable[[], str]) -> str:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return write()
    except Exception:  # A reproducer is an extra: the failure is reported without it.
        return ""


def _script(
    definitions: Definitions, src: Any, target: Any, options: dict[str, Any], docstring: str, before: str, after: str
) -> str:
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
    boilerplate = "\n".join([*setup, before])
    standard = [f"import {name}" for name in _STANDARD_MODULES if f"{name}." in boilerplate]
    text = _SCRIPT.format(
        docstring=f'"""{docstring}"""',
        head="\n\n".join("\n".join(lines) for lines in (standard, setup, imports) if lines),
        definitions="\n\n\n".join(definitions.statements),
        before=before,
        after=after,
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
