"""What kind of operator each of torch's is, worked out once from its schema and tags."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch

from triton_matrix_probe.fake_cuda import internals

Route = Literal["view", "part", "composite", "python", "reads values", "compute"]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MATMULS = _names("mm bmm addmm baddbmm addbmm mv addmv dot vdot")
_UNDECLARED_VIEWS = _names("_unsafe_view unsafe_split unsafe_split_with_sizes set_ resize_ resize_as_ is_same_size")
_BLANK = _names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
_READ_NO_VALUES = _BLANK | _names(
    "zeros_like ones_like full_like rand_like randn_like randint_like new_zeros new_ones new_full"
)
_OVERWRITE = _names("copy_ fill_ zero_ normal_ uniform_ random_ exponential_")
_MOVE_VALUES = _names(
    "_to_copy clone copy_ cat stack fill_ zero_ index index_select gather repeat flip constant_pad_nd index_put_"
    " zeros_like ones_like full_like new_zeros new_ones new_full zeros ones full arange eye scalar_tensor"
)
_PARTS = _names("values _values indices _indices crow_indices col_indices ccol_indices row_indices")
# Torch checks the devices in each kernel that it has for CUDA, but for these. The others have no kernel of their own.
_MIXES_DEVICES = re.compile(r"copy_$|bernoulli|is_set_to|_(foreach|fused|nested|validate)_|.*(ctc_loss|sparse)")
_ONE_DEVICE = _names("allclose stack embedding convolution index_put index_put_")
_SIZED_BY_INTEGERS = _names("one_hot embedding_dense_backward repeat_interleave")
_HINTS = {
    **dict.fromkeys(_names("eq le lt isclose"), True),
    **dict.fromkeys(_names("ne gt ge isnan isinf isposinf isneginf logical_xor sub"), False),
}


@dataclass(frozen=True, eq=False)
class Operator:
    func: Any
    call: Callable[..., Any]
    name: str
    route: Route
    cuda_registration: str = ""  # of a kernel that would replace torch's own
    is_built_from_others: bool = False  # by C++ code that serves every device
    written: tuple[tuple[int, str], ...] = ()  # position and name of each argument that it changes
    overwrites: bool = False  # without reading what was there
    reads_values: bool = True
    blank: bool = False  # leaves its result uninitialised
    exact: bool = False  # gives the same floating-point values on every device
    random: bool = False
    one_device: bool = False  # CUDA refuses to mix its arguments with CPU tensors
    takes_sizes: bool = False  # its result may be far larger than its tensor arguments
    hint: bool | None = None
    negates: bool = False

    def targets(self, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        return tensors_in([args[at] if at < len(args) else kwargs.get(name) for at, name in self.written])


_known: dict[int, Operator] = {}


def operator_for(func: Any) -> Operator:
    # By id, since an operator's hash is written in Python. The record keeps the operator alive.
    try:
        return _known[id(func)]
    except KeyError:
        return _known.setdefault(id(func), _describe(func))


def _describe(func: Any) -> Operator:
    if not internals.is_operator(func):
        return Operator(func, func, func.name(), "composite")
    schema = internals.schema(func)
    name = schema.name.rpartition("::")[2]
    written = [(at, each) for at, each in enumerate(schema.arguments) if each.alias_info and each.alias_info.is_write]
    if name == "native_batch_norm":  # whose schema does not own up to changing the running statistics
        written += [(at, each) for at, each in enumerate(schema.arguments) if each.name.startswith("running_")]
    route = _route(func, name)
    serves_every_device = internals.has_kernel(func, "CompositeExplicitAutograd")
    serves_every_device &= not internals.has_kernel(func, "CPU", "CUDA")
    return Operator(
        func=func,
        call=_implementation(func, name, schema.overload_name),
        name=name,
        route=route,
        is_built_from_others=route == "compute" and serves_every_device and name != "copy_",
        cuda_registration=internals.cuda_registration(func),
        written=tuple((at, each.name) for at, each in written),
        overwrites=name in _OVERWRITE or all(each.kwarg_only for _, each in written),
        reads_values=name not in _READ_NO_VALUES,
        blank=name in _BLANK,
        exact=name in _MOVE_VALUES,
        # Attention is tagged for its dropout, but is better deferred like any other arithmetic.
        random=torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name,
        one_device=_needs_one_device(func, name),
        takes_sizes=name in _SIZED_BY_INTEGERS or any(str(each.type) == "List[int]" for each in schema.arguments),
        hint=_HINTS.get(name),
        negates=name in ("logical_not", "bitwise_not"),
    )


def _needs_one_device(func: Any, name: str) -> bool:
    if func.namespace != "aten" or _MIXES_DEVICES.match(name):
        return False
    return name in _ONE_DEVICE or torch.Tag.pointwise in func.tags or internals.has_kernel(func, "CPU", "CUDA")


def _implementation(func: Any, name: str, overload: str) -> Callable[..., Any]:
    if name in MATMULS and "dtype" in overload:
        return _with_wider_result(name)
    # That one makes a tensor without a storage.
    return internals.entry_point(torch.ops.aten.zeros.default if name == "_efficientzerotensor" else func)


def _with_wider_result(name: str) -> Callable[..., Any]:
    """A matrix product with an `out_dtype`, which only CUDA has."""

    def product(*args: Any, out: Any = None, **scales: Any) -> Any:
        result = getattr(torch, name)(*(each.float() for each in args[:-1]), **scales).to(args[-1])
        return result if out is None else out.resize_(result.shape).copy_(result)

    return product


def _route(func: Any, name: str) -> Route:
    if internals.has_kernel(func, "CompositeImplicitAutograd") and not internals.has_kernel(func, "CPU"):
        return "composite"
    if func.namespace != "aten":
        if internals.has_python_kernel(func):
            return "python"
        return "view" if func.namespace in ("profiler", "prim", "c10d") else "compute"
    if name in _PARTS:
        return "part"
    if func.is_view or torch.Tag.inplace_view in func.tags or name in _UNDECLARED_VIEWS:
        return "view"
    if torch.Tag.dynamic_output_shape in func.tags or torch.Tag.data_dependent_output in func.tags:
        return "reads values"
    return "compute"


def tensors_in(values: Any) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, internals.Plain):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(value)
    return found
