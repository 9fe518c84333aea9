"""Lets Dynamo, the first stage of `torch.compile`, take the virtual GPU for a part of torch.

It takes seconds to import, so nothing here happens until the suite has done that.
"""

from __future__ import annotations

import functools
import gc
import inspect
import re
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch

import triton_matrix_probe
from triton_matrix_probe import attempt
from triton_matrix_probe.contract.failures import Failure, chain, describe, tagged_failure
from triton_matrix_probe.contract.records import Result
from triton_matrix_probe.fake_cuda import attention, cuda, imports, internals

# How a tracer names what it has met of the virtual GPU: our code, an unknown number, the CPU beneath, or no driver.
_SEEN_THROUGH = re.compile(
    rf"{triton_matrix_probe.__name__}|Unknown(Int|Float|Bool)|{internals.TRACED_GPU}|_for_cpu|ackend doesn't support"
    r"|Found no NVIDIA driver|No (CUDA|HIP) GPUs are available|not compiled with CUDA"
)
# Inductor checks each operator's result against the traced one. Older torches do not say which operator it was.
_OTHER_STRIDES = re.compile(r"expected size \d+==\d+, stride (?!.*Error in op: torch\.ops\.(?!aten\.))", re.DOTALL)
_HIDDEN = "__dynamo_disable"  # where torch keeps the form of a function that Dynamo does not trace
_TRACERS = ("torch._dynamo.", "torch._inductor.", "torch._subclasses.", "torch.fx.")


def install() -> None:
    _defer_switches()
    if not _is_imported():
        for rule in _shape_rules_hidden_from_dynamo():
            vars(rule)[_HIDDEN] = rule
    imports.after_import({"torch._dynamo.utils": _take_properties_for_constants, "torch._dynamo": _adapt})


def doubt(error: BaseException) -> str:
    """Why `torch.compile` may not raise this with a real GPU, or ""."""
    if "InvalidCxxCompiler" in f"{type(error).__name__} {error}":
        return "torch.compile needs a C++ compiler for the CPU's part, and this machine has none"
    if not attempt.current().tier.compiles and re.search(r"OutOfResources|out of resource", str(error)):
        return "Inductor's kernel does not fit the GPU that the interpreter shows it, but may fit another"
    if isinstance(error, AssertionError) and _OTHER_STRIDES.match(str(error)):
        return f"an operator of torch may lay out its result differently on a GPU: {describe(error)}"
    if tagged_failure(error):
        return ""
    for link in chain(error):
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(link.__traceback__)]
        compiled = any(module.startswith(_TRACERS) for module in [type(link).__module__, *modules])
        if compiled and _SEEN_THROUGH.search(str(link)):
            return f"torch.compile met what a virtual GPU does differently: {describe(error)}"
    return ""


def quotes(result: Result, failure: Failure) -> bool:
    """Whether a test failed of this. `torch.compile` raises an error of its own, which only quotes Triton's."""
    wrapped = result.kind == "error" and result.message.startswith(("InductorError", "BackendCompilerFailed"))
    return wrapped and f"{failure.exception.partition(':')[2]}: " in result.log


def _take_properties_for_constants(utils: Any) -> None:
    if any(kind.__name__ == "_CudaDeviceProperties" for kind in utils.common_constant_types):
        utils.common_constant_types.add(cuda.Properties)


@functools.cache
def _shape_rules_hidden_from_dynamo() -> set[Any]:
    """torch imports Dynamo on the first call of each, only to tell it to keep out. Until then, none needs hiding."""
    rules = set()
    waiting = list(filter(inspect.isfunction, torch._decomp.decomposition_table.values()))
    seen = set(waiting)
    for function in waiting:  # which grows by what each decorator wraps
        wrapped = set(filter(inspect.isfunction, gc.get_referents(*function.__closure__ or ())))
        if function.__code__.co_filename == torch._compile.__file__:
            rules |= wrapped
        waiting += wrapped - seen
        seen |= wrapped
    return rules


def _adapt(dynamo: Any) -> None:
    for rule in _shape_rules_hidden_from_dynamo():
        vars(rule).pop(_HIDDEN, None)
    dynamo.trace_rules.add(triton_matrix_probe.__name__)  # as torch's own code is, ours is not traced
    internals.hide_dispatch_from_dynamo()
    dynamo.convert_frame._compile = attention.doubting_compiles(unfollowed(dynamo.convert_frame._compile))
    graph = dynamo.output_graph.OutputGraph
    graph.call_user_compiler = attention.doubting_graphs(graph.call_user_compiler)
    _teach_is_cpu(dynamo.variables)
    _guard_on_devices(dynamo.guards.GuardBuilder, dynamo.source.AttrSource)


def unfollowed(compile_graph: Callable[..., Any]) -> Callable[..., Any]:
    """No guess flows through a compile, and following one line by line through sympy would take minutes."""

    @functools.wraps(compile_graph)
    def function(*args: Any, **kwargs: Any) -> Any:
        follower = sys.gettrace()
        sys.settrace(None)
        try:
            return compile_graph(*args, **kwargs)
        finally:
            sys.settrace(follower)

    return function


def _teach_is_cpu(variables: Any) -> None:
    """Dynamo reads it only if it is written in C."""

    def is_cpu(tensor: Any, translator: Any) -> Any:
        return tensor.device and variables.ConstantVariable.create(tensor.device.type == "cpu")

    variables.TensorVariable.method_attr_is_cpu = is_cpu


def _guard_on_devices(builder: Any, attribute: Any) -> None:
    """Code that was compiled for the GPU must not be reused for the CPU. Dynamo's own check sees no difference."""
    match_tensor = builder.TENSOR_MATCH

    @functools.wraps(match_tensor)
    def match_device_too(self: Any, guard: Any, *args: Any, **kwargs: Any) -> None:
        match_tensor(self, guard, *args, **kwargs)
        self.CONSTANT_MATCH(attribute(guard.originating_source, "is_cuda").make_guard(builder.CONSTANT_MATCH))

    builder.TENSOR_MATCH = match_device_too


def _is_imported() -> bool:
    return "torch._dynamo" in sys.modules


def _defer_switches() -> None:
    """Libraries that never compile anything call these, and each would import Dynamo."""
    real_disable, real_reset = torch.compiler.disable, torch.compiler.reset

    @functools.wraps(real_disable)
    def disable(fn: Any = None, *args: Any, **kwargs: Any) -> Any:
        if _is_imported() or not (fn is None or inspect.isfunction(fn)):
            return real_disable(fn, *args, **kwargs)
        inspect.signature(real_disable).bind(fn, *args, **kwargs)
        if fn is None:
            return lambda fn: disable(fn, *args, **kwargs)
        disabled = functools.cache(lambda: real_disable(fn, *args, **kwargs))

        @functools.wraps(fn)
        def function(*args: Any, **kwargs: Any) -> Any:
            return (disabled() if _is_imported() else fn)(*args, **kwargs)

        vars(function)["_torchdynamo_disable"] = True
        return function

    @functools.wraps(real_reset)
    def reset() -> None:
        if _is_imported():
            real_reset()

    torch.compiler.disable, torch.compiler.reset = disable, reset
