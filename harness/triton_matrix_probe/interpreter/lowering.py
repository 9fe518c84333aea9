"""From a kernel's source to Triton IR, through the front end of the Triton under test.

So types, constexprs and specialisation are those of compiled code, which Python's own semantics are not.
"""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any
from unittest import mock

import triton.language as tl
from triton._C.libtriton import ir, passes
from triton.compiler import make_backend

from triton_matrix_probe.compiler import front_end, pipeline
from triton_matrix_probe.interpreter.errors import CannotInterpret

# This tier speaks for no GPU, so it allows what any of them does.
_PERMISSIONS = {
    "supported_fp8_dtypes": ("fp8e5", "fp8e5b16", "fp8e4nv", "fp8e4b8", "fp8e4b15"),
    "deprecated_fp8_dtypes": (),
    "deprecated_fp8_dot_operand_dtypes": (),
}
# They tidy the IR and leave its loops, pointers and arithmetic as written.
_PASSES = ("inliner", "canonicalizer", "cse", "licm", "symbol_dce")


class Rejected(Exception):
    """Carries an error of the front end. Unlike the interpreter's own errors, that is the kernel's failure."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def generic_ir(source: Any, target: Any, options: Any) -> str:
    """The kernel's IR, in MLIR's generic form."""
    if front_end.is_gluon(source.fn):
        raise CannotInterpret("Gluon kernels are written for one GPU's layouts and instructions")
    changes: dict[str, Any] = dict(_PERMISSIONS)
    if not options.debug:
        changes["sanitize_overflow"] = False  # These checks are built even when nothing asserts them.
    known_to_this_triton = {name: value for name, value in changes.items() if name in vars(options)}
    options = dataclasses.replace(options, **known_to_this_triton)
    try:
        return _generate(source, target, options)
    except Rejected:
        # In early Tritons one option decides whether dots take OCP's fp8 or FNUZ.
        if hasattr(options, "allow_fp8e4nv"):
            with contextlib.suppress(Rejected):
                return _generate(source, target, dataclasses.replace(options, allow_fp8e4nv=not options.allow_fp8e4nv))
        raise


def _generate(source: Any, target: Any, options: Any) -> str:
    backend = make_backend(target)
    context = pipeline.new_context(backend)
    builder = ir.builder(context)
    if str(builder.get_fp8e4nv_ty()) != str(builder.get_fp8e4b8_ty()):
        return tidy_text(_make_ir(source, backend, context, options))
    # Early Tritons give OCP's e4m3 the IR type of FNUZ's, so only the front end knows which is meant.
    used, to_ir = set(), tl.dtype.to_ir

    def noting_to_ir(dtype: Any, builder: Any) -> Any:
        used.add(dtype.name)
        return to_ir(dtype, builder)

    with mock.patch.object(tl.dtype, "to_ir", noting_to_ir):
        text = tidy_text(_make_ir(source, backend, context, options))
    if used >= {"fp8e4nv", "fp8e4b8"}:
        raise CannotInterpret("this Triton's IR cannot tell fp8e4nv from fp8e4b8, and the kernel uses both")
    return text.replace("f8E4M3FNUZ", "f8E4M3FN") if "fp8e4nv" in used else text


def _make_ir(source: Any, backend: Any, context: Any, options: Any) -> Any:
    try:
        _ = source.fn.cache_key  # Finding a kernel's dependencies is where Triton refuses some of them.
        return front_end.make_ir(source, backend, context, options, min_dot_size=lambda *_: (1, 1, 1))
    except Exception as error:
        raise Rejected(error) from None


def tidy_text(module: Any) -> str:
    """Of a module as the front end leaves it, in the form that `Kernel` takes."""
    manager = ir.pass_manager(module.context)
    for name in _PASSES:
        getattr(passes.common, f"add_{name}")(manager)
    try:
        manager.run(module)
    except TypeError:  # Later Tritons want a name for the pipeline.
        manager.run(module, "interpreter")
    return front_end.generic_form(module)
