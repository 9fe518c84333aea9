"""From a launch's arguments to Triton IR, through the front end of the Triton under test.

So types, constexprs and specialisation are those of compiled code, which Python's own semantics are not.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import triton.language as tl
from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError, make_backend
from triton.runtime import jit

from .errors import CannotInterpret

_TARGET = GPUTarget("cuda", 90, 32)
# This tier speaks for no GPU, so it allows what any of them does.
_PERMISSIONS = {
    "supported_fp8_dtypes": ("fp8e5", "fp8e5b16", "fp8e4nv", "fp8e4b8", "fp8e4b15"),
    "deprecated_fp8_dtypes": (),
    "deprecated_fp8_dot_operand_dtypes": (),
    "enable_fp_fusion": False,
}
# They tidy the IR and leave its loops, pointers and arithmetic as written.
_PASSES = ("inliner", "canonicalizer", "cse", "licm", "symbol_dce")


@dataclasses.dataclass(frozen=True)
class Call:
    """A launch's arguments, sorted as Triton sorts them."""

    bound: dict[str, Any]
    signature: dict[str, Any]
    constants: dict[Any, Any]
    options: dict[str, Any]
    arguments: list[tuple[str, Any]]  # What the IR's parameters stand for, with the name of each.


def bind(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    if getattr(fn, "is_gluon", bool)():
        raise CannotInterpret("Gluon kernels are written for one GPU's layouts and instructions")
    bound, types, *lists, extra = _binder(fn)(*args, **kwargs)
    debug = bool(extra.get("debug") or getattr(fn, "debug", False) or os.environ.get("TRITON_DEBUG") == "1")
    # Overflow checks are built even when nothing asserts them.
    options = {**extra, "debug": debug, "sanitize_overflow": debug and extra.get("sanitize_overflow", True)}
    sort = _sort_by_name if lists else _sort_by_path
    signature, constants, arguments = sort(fn, bound, types)
    return Call(bound, signature, constants, options, arguments)


def _binder(fn: Any) -> Any:
    """Triton's own function from arguments to their types."""
    if "_interpreter_binder" not in vars(fn):
        known = {"sig": fn.signature, "kparams": fn.params, "backend": _backend()}
        fn._interpreter_binder = _call_with_known(jit.create_function_from_signature, known)
    return fn._interpreter_binder


_Sorted = tuple[dict[str, Any], dict[Any, Any], list[tuple[str, Any]]]


def _sort_by_name(fn: Any, bound: dict[str, Any], types: Any) -> _Sorted:
    """Where arguments cannot be tuples, the binder lists the types of those that are not constexpr."""
    variable = [parameter for parameter in fn.params if not parameter.is_constexpr]
    kinds = {parameter.name: kind for parameter, kind in zip(variable, types)}
    ones = {each.name for each in variable if not each.do_not_specialize and _is_one(bound[each.name])}
    constants = {name: value for name, value in bound.items() if name not in kinds or name in ones or value is None}
    for name in filter(lambda name: callable(constants[name]), constants):
        raise TypeError(f"Callable constexpr at index {name} is not supported")
    signature = {name: kind for name, kind in kinds.items() if name not in constants}
    return signature, constants, [(name, bound[name]) for name in signature]


def _is_one(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value == 1


def _sort_by_path(_: Any, bound: dict[str, Any], types: Any) -> _Sorted:
    """Where they can, a constant is known by its path of indices."""
    signature = {name: kind for name, (kind, *_) in zip(bound, types)}
    names, constants, arguments = list(bound), {}, []
    for path, kind, value in _leaves((), tuple(signature.values()), tuple(bound.values())):
        if kind == "constexpr":
            constants[path] = value
        else:
            parts = (*value.shape, *value.strides) if kind.startswith("tensordesc") else ()
            arguments += [(names[path[0]], part) for part in (value, *parts)]
    return signature, constants, arguments


def _leaves(path: tuple[int, ...], kind: Any, value: Any) -> Iterator[tuple[tuple[int, ...], str, Any]]:
    if isinstance(kind, tuple):
        for index, inner in enumerate(kind):
            yield from _leaves((*path, index), inner, value[index])
    else:
        yield path, kind, value


def generic_ir(fn: Any, call: Call) -> str:
    """The kernel's IR. What the front end raises is the kernel's own failure, on any GPU."""
    options = _backend().parse_options({**call.options, **_PERMISSIONS})
    _refuse_unknown_options(call.options, options)
    _ = fn.cache_key  # Finding a kernel's dependencies is where Triton refuses some of them.
    try:
        return _generate(fn, call, options)
    except CompilationError:
        # In early Tritons one option decides whether dots take OCP's fp8 or FNUZ.
        if hasattr(options, "allow_fp8e4nv"):
            with contextlib.suppress(CompilationError):
                return _generate(fn, call, dataclasses.replace(options, allow_fp8e4nv=False))
        raise


def _generate(fn: Any, call: Call, options: Any) -> str:
    backend, context = _backend(), ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    known = {"target": _TARGET, "options": options, "context": context}
    codegen = _call_with_known(backend.get_codegen_implementation, known)
    known["codegen_fns"] = {**codegen, "min_dot_size": lambda *_: (1, 1, 1)}
    known["module_map"] = getattr(backend, "get_module_map", dict)()
    source = ASTSource(fn, call.signature, call.constants)
    builder = ir.builder(context)
    if str(builder.get_fp8e4nv_ty()) != str(builder.get_fp8e4b8_ty()):
        return _print(_call_with_known(source.make_ir, known), builder)
    # Early Tritons give OCP's e4m3 the IR type of FNUZ's, so only the front end knows which is meant.
    with mock.patch.object(tl.dtype, "to_ir", autospec=True, side_effect=tl.dtype.to_ir) as to_ir:
        text = _print(_call_with_known(source.make_ir, known), builder)
    used = {each.args[0].name for each in to_ir.call_args_list}
    if used >= {"fp8e4nv", "fp8e4b8"}:
        raise CannotInterpret("this Triton's IR cannot tell fp8e4nv from fp8e4b8, and the kernel uses both")
    return text.replace("f8E4M3FNUZ", "f8E4M3FN") if "fp8e4nv" in used else text


def _refuse_unknown_options(given: dict[str, Any], options: Any) -> None:
    from triton.backends.amd.compiler import HIPOptions

    for name in given.keys() - {"sanitize_overflow", *vars(options), *HIPOptions.__dataclass_fields__}:
        raise KeyError(f"Keyword argument {name} was specified but unrecognised")


def _print(module: Any, builder: Any) -> str:
    manager = ir.pass_manager(module.context)
    for name in _PASSES:
        getattr(passes.common, f"add_{name}")(manager)
    try:
        manager.run(module)
    except TypeError:  # Later Tritons want a name for the pipeline.
        manager.run(module, "interpreter")
    # The bindings have no switch for the generic form, but MLIR prints in it any module that does not verify.
    unfinished = builder.get_or_insert_function(
        module, "unfinished.", builder.get_function_ty([], []), "private", False
    )
    module.push_back(unfinished)
    unfinished.add_entry_block()
    return str(module.str())


@functools.cache
def _backend() -> Any:
    return make_backend(_TARGET)


def _call_with_known(function: Callable[..., Any], known: dict[str, Any]) -> Any:
    """Passes whichever of the known values this Triton's function asks for."""
    return function(**{name: known[name] for name in inspect.signature(function).parameters})
