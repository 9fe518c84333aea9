"""Tells the tier's executor of each call of Triton's launcher, by whatever route a library gets there."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from triton.compiler import compiler
from triton.compiler.compiler import CompiledKernel

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.trace import Use
from triton_matrix_probe.compiler import errors, pending_kernel
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.failures import tagged_failure
from triton_matrix_probe.fake_cuda import driver
from triton_matrix_probe.tiers.executor import BaseExecutor, LauncherCall

# The grid's three sizes, the stream, the function, two kinds of metadata and two hooks.
_BEFORE_THE_KERNELS_ARGUMENTS = 9
_HOOKS = ("launch_enter_hook", "launch_exit_hook", "kernel_load_start_hook", "kernel_load_end_hook")

# Those of a provisional kernel's metadata that a launcher has gone by.
fields_read: set[str] = set()

_inside_launcher: ContextVar[bool] = ContextVar("inside_launcher", default=False)
_early: dict[int, tuple[PendingKernel, BaseExecutor]] = {}  # by the `id` of the kernel's handle


def install(executor: BaseExecutor) -> None:
    for launcher in driver.backend_classes("Launcher"):
        _watch(launcher, executor)
    CompiledKernel._init_handles = _load_and_note


def has_hooks() -> bool:
    """Whether the suite watches loads or launches. Newer Tritons hold an empty chain where there is no hook."""
    owner = compiler.knobs.runtime if hasattr(compiler, "knobs") else CompiledKernel
    hooks = [getattr(owner, name, None) for name in _HOOKS]
    return any(getattr(hook, "calls", None) != [] for hook in hooks if hook is not None)


def let_run_ahead(kernel: PendingKernel, executor: BaseExecutor) -> None:
    _early[id(kernel.handle)] = kernel, executor
    kernel.handle.__class__ = _EarlyKernel


def kernel_behind(handle: Any) -> PendingKernel | None:
    """This does not wait."""
    if type(handle) is _EarlyKernel:
        return _early[id(handle)][0]
    return pending_kernel.with_metadata(handle.metadata) if type(handle) is CompiledKernel else None


class _EarlyKernel(CompiledKernel):
    """Can be launched before its compile has ended. Reading anything of it waits, and leaves Triton's own object."""

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return CompiledKernel
        if name == "result":  # Triton asks every kernel whether it is a future.
            raise AttributeError(name)
        if sys._getframe(1).f_globals.get("__name__") == "triton.runtime.jit":  # It only hands these to `run`.
            if name in ("function", "packed_metadata"):
                return None
            if name == "launch_metadata":
                return lambda *_: None
            if name == "run":
                return lambda *args: self[args[:3]](*args[_BEFORE_THE_KERNELS_ARGUMENTS:], stream=args[3])
        kernel, _ = _early[id(self)]
        real = kernel.real()
        if kernel.was_launched:  # which has loaded it, on a real GPU
            with contextlib.suppress(Exception):  # That launch answers for a refusal.
                pending_kernel.tritons_own_load(real)
        return getattr(real, name)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        kernel, executor = _early[id(self)]

        def launch(*arguments: Any, stream: Any = None) -> None:
            kernel.was_launched = True
            executor.launch_early(kernel, (grid[0], grid[1], grid[2]), stream, arguments)

        return launch

    def __del__(self) -> None:
        """Nothing is loaded."""


class _NotingReads:
    def __init__(self, metadata: Any) -> None:
        self._metadata = metadata

    def __getattr__(self, name: str) -> Any:
        fields_read.add(name)
        return getattr(self._metadata, name)


@functools.wraps(pending_kernel.tritons_own_load)
def _load_and_note(self: Any) -> None:
    kernel = pending_kernel.with_metadata(self.metadata) if self.module is None else None
    if kernel is None or kernel.is_provisional(self.metadata):
        pending_kernel.tritons_own_load(self)
        return
    try:
        pending_kernel.tritons_own_load(self)
    except Exception as error:
        kernel.note_load(tagged_failure(error) or errors.launch_failure(error))
        attempt.current().trace.note_raised(Use(kernel, launched=True))
        raise
    kernel.note_load(None)


def _watch(launcher_class: Any, executor: BaseExecutor) -> None:
    construct, call = launcher_class.__init__, launcher_class.__call__
    kernels: weakref.WeakKeyDictionary[Any, PendingKernel | None] = weakref.WeakKeyDictionary()

    def tell(call: LauncherCall) -> None:
        token = _inside_launcher.set(True)
        try:
            executor.launch(call)
        finally:
            _inside_launcher.reset(token)

    def construct_and_watch(launcher: Any, source: Any, metadata: Any) -> None:
        kernel = kernels[launcher] = pending_kernel.with_metadata(metadata)
        construct(launcher, source, _NotingReads(metadata) if kernel and kernel.is_provisional(metadata) else metadata)
        if not hasattr(launcher, "launch"):
            return
        in_c, packs_arguments = launcher.launch, hasattr(launcher, "arg_annotations")

        @functools.wraps(in_c)
        def launch(*args: Any) -> None:
            """A library's fast path calls this itself. What comes before the kernel's arguments differs by release."""
            if _inside_launcher.get():
                in_c(*args)
                return
            packed = packs_arguments and args and isinstance(args[-1], (tuple, list))
            arguments = args[-1] if packed else args[len(args) - len(source.signature) :]
            tell(LauncherCall(kernel, arguments, lambda: in_c(*args), args[:3]))

        launcher.launch = launch

    def call_and_tell(launcher: Any, *args: Any, **kwargs: Any) -> None:
        arguments = args[_BEFORE_THE_KERNELS_ARGUMENTS:]
        tell(LauncherCall(kernels.get(launcher), arguments, lambda: call(launcher, *args, **kwargs), args[:3]))

    launcher_class.__init__, launcher_class.__call__ = construct_and_watch, call_and_tell
