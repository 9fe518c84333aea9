"""Every private name of torch that the virtual GPU relies on."""

from __future__ import annotations

import ctypes
import functools
import gc
import importlib
import inspect
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.utils._device
from torch.utils._python_dispatch import TorchDispatchMode

_C = torch._C
_Key = _C.DispatchKey
Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]

# The C class under torch.Tensor. Its methods are never replaced, so they tell the truth.
Plain = _C.TensorBase
Generator = _C.Generator
ORDINARY_TYPES = (torch.Tensor, torch.nn.Parameter)
without_dispatch = _C._DisableTorchDispatch
without_overrides = _C.DisableTorchFunction
modes_below = _C._len_torch_dispatch_stack  # inside a handler, which has taken its own mode off the stack
native_functions = _C._VariableFunctions
parse_to = _C._nn._parse_to

# Where torch's C++ code is told that a traced tensor is, if Python is told `cuda:0`. No real tensor is there.
TRACED_GPU = torch.device("cpu", 127)

_libraries: list[Any] = []  # a registration lasts as long as its library
_covering: list[Any] = []  # the library of Python shape functions, while it hides those in C++


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or dynamo would compile nothing while it is active."""
        return True


class _Interceptor(_Mode):
    run: Callable[..., Any]


_Interceptor.__torch_dispatch__ = lambda self, func, types, args=(), kwargs=None: self.run(func, args, kwargs or {})


def dispatch_mode(handler: Callable[..., Any]) -> Any:
    # Set after the class is made, or torch would wrap the handler in dynamo, which takes seconds to import.
    _Mode.__torch_dispatch__ = handler
    return _Mode()


def hand_over_higher_order_operators() -> None:
    """Older torches want each of them told about each mode."""
    if hasattr(TorchDispatchMode, "supports_higher_order_operators"):
        return
    kind = torch._ops.HigherOrderOperator
    dispatch = kind.dispatch

    def dispatch_to_mode(self: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
        if key != _Key.Python or type(torch.utils._python_dispatch._get_current_dispatch_mode()) is not _Mode:
            return dispatch(self, key, *args, **kwargs)
        with torch.utils._python_dispatch._pop_mode_temporarily() as mode:
            return mode.__torch_dispatch__(self, (), args, kwargs)

    kind.dispatch = dispatch_to_mode


def hide_dispatch_from_dynamo() -> None:
    """As `torch.compiler.disable` would, but without a frame of torch's between the suite and the handler."""
    handler, set_callback = _Mode.__torch_dispatch__, _C._dynamo.eval_frame.set_eval_frame

    def handle(*args: Any, **kwargs: Any) -> Any:
        callback = set_callback(None)
        try:
            return handler(*args, **kwargs)
        finally:
            set_callback(callback)

    _Mode.__torch_dispatch__ = handle


def enter_on_this_thread(mode: Any) -> None:
    _C._push_on_torch_dispatch_stack(mode)
    # CUDA tensors carry this key. It stays excluded, and so idle, until autocast is switched on.
    _C._dispatch_tls_set_dispatch_key_included(_Key.AutocastCUDA, True)


@contextmanager
def reentered(mode: Any) -> Iterator[None]:
    """Inside a handler, hands nested operators to `mode` too."""
    _C._push_on_torch_dispatch_stack(mode)
    try:
        yield
    finally:
        _C._pop_torch_dispatch_stack(None)


def intercepted(run: Callable[[Any, Any, dict[str, Any]], Any]) -> AbstractContextManager[None]:
    """While it lasts, `run` is given each operator and its arguments, ahead of any other mode."""
    mode = _Interceptor()
    mode.run = run
    return reentered(mode)


def reentered_if_absent(mode: Any) -> AbstractContextManager[None]:
    present = any(_C._get_dispatch_stack_at(at) is mode for at in range(modes_below()))
    return nullcontext() if present else reentered(mode)


def is_operator(func: Any) -> bool:
    return isinstance(func, torch._ops.OpOverload)


def schema(func: Any) -> Any:
    return func._schema


def entry_point(func: Any) -> Callable[..., Any]:
    """The operator without its Python wrapper."""
    return func._op  # type: ignore[no-any-return]


def has_kernel(func: Any, *keys: str) -> bool:
    name = func.name()
    return _C._dispatch_has_kernel(name) and any(_C._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys)


def checks_every_device(func: Any) -> bool:
    """Whether the code that torch generates around its CUDA kernel refuses even a CPU tensor without dimensions."""
    declaration = _declarations().get(func.name().removeprefix("aten::"), "")
    has_own = re.search(r"^  structured_delegate:|^    [\w, ]*\bCUDA\b[\w, ]*:", declaration, re.MULTILINE)
    return bool(has_own) and "device_check: NoCheck" not in declaration


@functools.cache
def _declarations() -> dict[str, str]:
    """Of each operator, in the file from which this torch was generated. Empty if it does not come with that."""
    path = Path(torch.__file__).parents[1] / "torchgen/packaged/ATen/native/native_functions.yaml"
    entries = path.read_text("utf-8").split("\n- func: ")[1:] if path.exists() else []
    return {entry.partition("(")[0]: entry for entry in entries}


def has_python_kernel(func: Any) -> bool:
    prefix = func.name().replace("::", "/")
    keys = ("CUDA", "CPU", "CompositeExplicitAutograd", "")
    return any(f"{prefix}/{key}" in torch.library._impls for key in keys)


def cuda_registration(func: Any) -> str:
    """What `torch.library` calls a CUDA kernel for this operator."""
    return f"{func.name().replace('::', '/')}/CUDA"


def is_registered(registration: str) -> bool:
    return registration in torch.library._impls


def any_of_torchs_is_replaced() -> bool:
    """Whether a CUDA kernel is registered for one of torch's own operators."""
    return any(each.startswith("aten/") and each.endswith("/CUDA") for each in torch.library._impls)


def find_operator(namespace: str, name: Any) -> Any:
    """What `Library.impl` takes `name` for, or None if it has yet to be defined."""
    if is_operator(name):
        return name
    packet, _, overload = name.rpartition("::")[2].partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet, None), overload or "default", None)


def add_cpu_autograd_kernel(library: Any, func: Any, kernel: Callable[..., Any]) -> None:
    """It goes when the library does, and is given the dispatch keys first."""
    if not has_kernel(func, "AutogradCPU"):
        library.m.impl(func.name(), "AutogradCPU", kernel, True)


def take_over_composite(func: Any, run: Callable[[Any, dict[str, Any]], Any]) -> Callable[[], None]:
    """Autograd takes such an operator apart before any mode sees it. Returns the function that hands it back."""

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        return run(args, kwargs)

    library = torch.library.Library(func.namespace, "IMPL")
    add_cpu_autograd_kernel(library, func, kernel)
    return library._destroy  # type: ignore[no-any-return]


def call_cuda_autograd(func: Any, args: Any, kwargs: Any) -> Any:
    keys = _C.DispatchKeySet(_Key.AutogradCUDA) | _C.DispatchKeySet(_Key.CUDA)
    return func.redispatch(keys, *args, **kwargs)


def call_shared_autograd(func: Any, keys: Any, args: Any, kwargs: Any) -> Any:
    """What the CPU's autograd would do without a kernel of its own."""
    if has_kernel(func, "Autograd"):
        return func._op_dk(_Key.Autograd, *args, **kwargs)
    if has_kernel(func, "CompositeImplicitAutograd"):
        return decompose(func, args, kwargs)
    return func.redispatch(keys & _C._after_autograd_keyset, *args, **kwargs)


def replace_native_cuda_kernels(run: Callable[[Any, Any, Any], Any]) -> None:
    """A kernel that replaces one of torch's may fall back on it, through `torch.library.get_kernel`."""
    handle = getattr(_C, "_SafeKernelFunction", None)
    if handle is None:
        return
    call_boxed = handle.call_boxed

    def call(self: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        if not keys.has(_Key.CUDA) or ".cpp:" not in repr(self):
            return call_boxed(self, keys, *args, **kwargs)
        schema = self.op_handle.schema()
        func = find_operator(schema.name.partition("::")[0], f"{schema.name}.{schema.overload_name}")
        with torch.utils._python_dispatch._pop_mode_temporarily():
            return run(func, args, kwargs)

    handle.call_boxed = call


def call_backend(func: Any, key: str, args: Any, kwargs: Any) -> Any:
    if _C._should_allow_numbers_as_tensors(func.overloadpacket.__name__):  # `redispatch` would refuse `x + 1`
        return func._op_dk(getattr(_Key, key), *args, **kwargs)
    return func.redispatch(_C.DispatchKeySet(getattr(_Key, key)), *args, **kwargs)


def call_explicit_composite(func: Any, args: Any, kwargs: Any) -> Any:
    return func._op_dk(_Key.CompositeExplicitAutograd, *args, **kwargs)


def decompose(func: Any, args: Any, kwargs: Any) -> Any:
    if not is_operator(func):  # one that takes functions, such as flex_attention
        return _higher_order_kernel(func)(*args, **kwargs)
    return func._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)


def _higher_order_kernel(func: Any) -> Any:
    keys = (_Key.BackendSelect, _Key.CompositeExplicitAutograd, _Key.CUDA)
    kernel = next(func.py_kernels[key] for key in keys if key in func.py_kernels)
    names = inspect.unwrap(kernel).__globals__
    if "_get_current_dispatch_mode" in names:  # with which it asserts that there is none
        names["_get_current_dispatch_mode"] = _current_mode_unless_ours
    return kernel


def _current_mode_unless_ours() -> Any:
    mode = torch.utils._python_dispatch._get_current_dispatch_mode()
    return None if type(mode) is _Mode else mode


def python_meta_kernel(func: Any) -> Callable[..., Any] | None:
    return func.py_kernels.get(_Key.Meta)  # type: ignore[no-any-return]


def prefer_native_meta_kernels() -> None:
    """Uncovers the C++ shape functions that torch hides behind Python ones.

    They are the code that CUDA operators run to lay out their results, are 50 times as fast, and do not import dynamo.
    """
    _take_over_meta_kernels()
    while _covering:
        _covering.pop()._destroy()


def prefer_python_meta_kernels() -> None:
    """Covers them again, for a tracer: only the Python ones take symbolic sizes."""
    if not _covering:
        _covering.append(_meta_library(_take_over_meta_kernels()))


@functools.cache
def _take_over_meta_kernels() -> list[Any]:
    """Returns the operators that have a shape function of each kind, and leaves them with that in C++."""
    registrations = importlib.import_module("torch._meta_registrations")
    torchs = registrations._meta_lib_dont_use_me_use_register_meta
    operators = [find_operator("aten", key.split("/")[1]) for key in sorted(torchs._op_impls)]
    torchs._destroy()
    native_keys = ("Meta", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    native = [func for func in operators if has_kernel(func, *native_keys)]
    _libraries.append(_meta_library([func for func in operators if not has_kernel(func, *native_keys)]))
    return native


def _meta_library(operators: list[Any]) -> Any:
    library = torch.library.Library("aten", "IMPL", "Meta")
    for func in operators:
        if kernel := python_meta_kernel(func):
            library.m.impl(func.name(), "Meta", kernel)
    return library


def replace_autocast_kernels(kernel_for: Callable[[Any], Callable[..., Any]]) -> None:
    library = torch.library.Library("aten", "IMPL", "AutocastCUDA")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is being replaced
        for name in _C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"):
            if name.startswith("aten::"):
                func = find_operator("aten", name)
                library.impl(func, kernel_for(func))


def identity(generator: Any) -> int:
    return int(generator._cdata)


def without_autocast() -> Any:
    return _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_Key.AutocastCUDA))


def backward_pass() -> int | None:
    """The number of the one that is running."""
    number: int = _C._current_graph_task_id()
    return None if number == -1 else number


def wrap_custom_forwards(wrap: Wrap) -> None:
    """The native `apply` of a `torch.autograd.Function`. Earlier torches call it from one that is written in Python."""
    classes, native = torch.autograd.function, vars(_C._FunctionBase)["apply"]
    owner = classes.Function if vars(classes.Function)["apply"] is native else classes._SingleLevelFunction
    owner.apply = classmethod(wrap(native))


def holds_its_own_values(value: Any) -> bool:
    """Whether it is a tensor, and of no subclass that may only wrap others."""
    return isinstance(value, torch.Tensor) and type(value).__torch_dispatch__ is _C._disabled_torch_dispatch_impl


def is_made_by(function: Any, tensor: Any) -> bool:
    return type(tensor.grad_fn) is function._backward_cls


def wrap_custom_backwards(wrap: Wrap) -> None:
    """The methods through which torch calls the `backward` of a `torch.autograd.Function`."""
    node = torch.autograd.function.BackwardCFunction
    for name in {"apply", "apply_boxed"} & vars(node).keys():
        setattr(node, name, wrap(getattr(node, name)))


def backward_changes_thread() -> bool:
    """Not if it is nested, traced or transformed, or if the suite has forbidden it."""
    transformed = _C._functorch.peek_interpreter_stack() is not None
    return _C._is_multithreading_enabled() and backward_pass() is None and not (is_tracing() or transformed)


def is_tracing() -> bool:
    return _C._get_dispatch_mode(_C._TorchDispatchModeKey.FAKE) is not None


def inductor_is_asking() -> bool:
    """Whether the code that called into the virtual GPU is Inductor's."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    caller = next((name for name in modules if not name.startswith((f"{__package__}.", "torch.cuda"))), "")
    return bool(caller.startswith("torch._inductor."))


def is_tracers(tensor: Any) -> bool:
    return isinstance(tensor, torch._subclasses.FakeTensor)


def run_backward_through(run: Callable[[Callable[[], Any], Any, Any], Any]) -> None:
    """`run` is given a function that makes the pass, the tensors that it starts from, and their gradients."""

    class Engine(_C._ImperativeEngine):  # type: ignore[name-defined]
        def run_backward(self, tensors: Any, *args: Any, **kwargs: Any) -> Any:
            gradients = args[0] if args else kwargs["grad_tensors"]
            return run(functools.partial(super().run_backward, tensors, *args, **kwargs), tensors, gradients)

    torch.autograd.Variable._execution_engine = Engine()


def thread_state() -> AbstractContextManager[None]:
    """What torch hands from this thread to that of a backward pass, to be entered there."""
    keys = _C._dispatch_tls_local_include_set(), _C._dispatch_tls_local_exclude_set()
    dispatch_modes = [_C._get_dispatch_stack_at(at) for at in range(modes_below())]
    function_modes = torch.overrides._get_current_function_mode_stack()
    autocast_dtypes = {device: torch.get_autocast_dtype(device) for device in ("cpu", "cuda")}
    context = _C._get_obj_in_tls("context") if _C._is_key_in_tls("context") else None

    @contextmanager
    def entered() -> Iterator[None]:
        for device, dtype in autocast_dtypes.items():
            torch.set_autocast_dtype(device, dtype)
        if context is not None:
            _C._stash_obj_in_tls("context", context)
        with ExitStack() as undo:
            for mode in dispatch_modes[modes_below() :]:  # each thread starts with ours
                undo.enter_context(reentered(mode))
            for mode in function_modes:
                _C._push_on_torch_function_stack(mode)
                undo.callback(_C._pop_torch_function_stack)
            undo.enter_context(_C._ForceDispatchKeyGuard(*keys))
            yield

    return entered()


def unwrapped(tensor: Any) -> Any:
    """The tensor inside one of torch.func's wrappers, or None."""
    functorch = _C._functorch
    return functorch.get_unwrapped(tensor) if functorch.is_functorch_wrapped_tensor(tensor) else None


def is_batch_of_gradients(tensor: Any) -> bool:
    """Such as a vectorised `jacobian` makes. It has no storage, and does not tell what it wraps."""
    return bool(_C._functorch.is_legacy_batchedtensor(tensor))


def default_device() -> Any:
    """What `torch.set_default_device` or `with torch.device(...)` chose, or None."""
    modes = reversed(torch.overrides._get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, torch.utils._device.DeviceContext)), None)


def factories() -> list[str]:
    """The names in `torch` that take the default device. Call it before replacing any, since torch remembers them."""
    found = torch.utils._device._device_constructors()
    return sorted(each.__name__ for each in found if each is vars(torch).get(str(each.__name__), False))


def disable_torchscript() -> None:
    """But for the rules of forward differentiation, which torch writes in it when they are first needed."""
    switch, load = torch.jit._state, torch.autograd.forward_ad._maybe_load_decompositions

    def load_with_torchscript() -> None:
        switch.enable()
        try:
            load()
        finally:
            switch.disable()

    switch.disable()
    torch.autograd.forward_ad._maybe_load_decompositions = load_with_torchscript


def differentiates_forwards() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


def stream_and_event_bases() -> tuple[Any, Any]:
    """The classes from which dynamo insists that a device's streams and events derive."""
    old = sys.modules.get("torch._streambase")
    if old and not issubclass(torch.cuda.Event, torch.Event) and issubclass(torch.cuda.Event, old._EventBase):
        return old._StreamBase, old._EventBase
    return torch.Stream, torch.Event


def start_cuda(exchange_device: Callable[[int], int], raw_stream: Callable[..., int]) -> None:
    """Makes torch.cuda believe that it has met its driver."""
    torch.cuda._initialized = True
    for name in ("_exchange_device", "_maybe_exchange_device"):  # Dynamo refuses one function under two names.
        setattr(torch.cuda, name, lambda index: exchange_device(index))
    torch.cuda._sleep = lambda cycles: None
    _C._cuda_getCurrentRawStream = raw_stream
    _C._get_accelerator = lambda check=False: torch.device("cuda")
    _C._cuda_getDevice = lambda: 0
    _C._cuda_getDeviceCount = lambda: 1
    for name in ("_cuda_synchronize", "_cuda_clearCublasWorkspaces", "_host_emptyCache"):
        setattr(_C, name, lambda: None)


def replace_memory_fraction(read: Callable[[int], float], write: Callable[[float, int], None]) -> None:
    _C._cuda_getMemoryFraction, _C._cuda_setMemoryFraction = read, write


def property_names() -> set[str] | None:
    """What this build of torch tells of a GPU. None for a build without CUDA, which stands in for any."""
    real = getattr(_C, "_CudaDeviceProperties", None)
    return real and {name for name in dir(real) if not name.startswith("_")}


def replace_parse_to(parse: Callable[..., Any]) -> None:
    """`Module.to` asks this function which device its arguments name."""
    _C._nn._parse_to = parse


def new_stream(kind: type, device: Any) -> Any:
    return torch.Stream.__new__(kind, device=device) if issubclass(kind, torch.Stream) else object.__new__(kind)


def replace_plain_attention_switch(allow: Callable[[bool], None], is_allowed: Callable[[], bool]) -> None:
    _C._set_sdp_use_math, _C._get_math_sdp_enabled = allow, is_allowed


def wrap_attention_questions(wrap: Wrap) -> None:
    for kernel in ("flash", "mem_efficient", "cudnn"):
        name = f"_can_use_{kernel}_attention"
        if hasattr(_C, name):
            setattr(_C, name, wrap(getattr(_C, name)))


def replace_dlpack(exporting: Wrap, importing: Wrap) -> None:
    for name in {"_to_dlpack", "_to_dlpack_versioned"} & vars(_C).keys():
        setattr(_C, name, exporting(getattr(_C, name)))
    torch.to_dlpack = torch.utils.dlpack.to_dlpack = _C._to_dlpack
    _C._from_dlpack = torch.utils.dlpack._from_dlpack = importing(_C._from_dlpack)


def replace_sequence_packers(wrap: Wrap) -> None:
    for name in ("_pack_padded_sequence", "_pad_packed_sequence"):
        setattr(torch._VF, name, wrap(getattr(native_functions, name)))


def replace_recurrent_layers(wrap: Wrap) -> None:
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        setattr(torch._VF, name, wrap(getattr(native_functions, name)))


def narrow_legacy_types(is_excluded: Callable[[Any], bool]) -> None:
    """No tensor that `is_excluded` is then a `torch.FloatTensor` or its like. Python cannot assign to their class."""
    metaclass = type(torch.FloatTensor)
    (members,) = gc.get_referents(vars(metaclass))
    is_instance = members["__instancecheck__"]
    members["__instancecheck__"] = lambda kind, value: is_instance(kind, value) and not is_excluded(value)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(metaclass))
