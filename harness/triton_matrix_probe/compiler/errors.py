"""Turns Triton's exceptions into failures, and back."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Iterator

from triton.compiler.errors import CompilationError
from triton.runtime import autotuner
from triton.runtime.errors import OutOfResources

from triton_matrix_probe.compiler.pipeline import CannotDrive
from triton_matrix_probe.contract.failures import (
    Failure,
    chain,
    describe,
    host_fault_in_compile,
    one_line,
    shorten,
    tag,
    telling_line,
)

AUTOTUNER_DROPS_WHAT_PTXAS_REFUSES = hasattr(autotuner, "PTXASError")

_LAUNCH_TOO_LARGE = re.compile(r"Triton Error \[\w+\].*(invalid (configuration )?argument|too many resources)")
# MLIR's passes, which may print an error and recover, put a location first.
_LLVM_ERROR = re.compile(rb"(?:<inline asm>:[\d:]+ )?(error: .*)")


class CompilerDied(Exception):
    """Ends a test that needs a kernel whose compile aborted, hung or could not be run."""


def failure_of(error: BaseException) -> Failure | None:
    """None unless this is one of Triton's own ways to refuse a kernel."""
    if isinstance(error, OutOfResources):
        return _failure("resources", str(error), error, error.required, error.limit, error.name)
    if isinstance(error, RuntimeError) and _LAUNCH_TOO_LARGE.search(str(error)):
        return _failure("resources", str(error), error, str(error))
    if isinstance(error, CompilationError):
        return compile_failure(error, "")
    return None


def compile_failure(error: BaseException, printed: str) -> Failure:
    """For anything that a compile in this process raised."""
    innermost = chain(error)[-1]
    log = "".join(traceback.format_exception(type(error), error, error.__traceback__, limit=0)) + printed
    fault = host_fault_in_compile(error, printed)
    if fault or isinstance(error, CannotDrive):
        return Failure("host", fault or str(error), shorten(log))
    if isinstance(error, CompilerDied):
        return Failure("compile", one_line(str(error)), shorten(log))
    message = getattr(innermost, "error_message", None) or describe(innermost)
    if isinstance(innermost, RuntimeError):  # from MLIR, which prints the reason
        message = telling_line(printed) or message
    return Failure("compile", one_line(message), shorten(log), _name(error), [message])


@contextlib.contextmanager
def raising_what_llvm_prints(output: str) -> Iterator[None]:
    """Around a compile in this process. LLVM reports an error, leaves the instruction out, and goes on."""
    start = os.path.getsize(output)
    yield
    with open(output, "rb") as printed:
        printed.seek(start)
        if found := next(filter(None, map(_LLVM_ERROR.match, printed)), None):
            raise CompilerDied(found[1].decode(errors="replace"))


def launch_failure(error: Exception) -> Failure:
    return failure_of(error) or _failure("error", describe(error), error, str(error))


def line_in_kernel(error: BaseException) -> int:
    """How far below its `def` a kernel's source was refused."""
    return int(getattr(getattr(error, "node", None), "lineno", 1)) - 1


def exception_for(failure: Failure) -> BaseException:
    module, _, name = failure.exception.partition(":")
    kind = getattr(sys.modules.get(module), name, RuntimeError) if failure.catchable else CompilerDied
    try:
        return tag(kind(*failure.arguments or [failure.message]), failure)
    except TypeError:
        return tag(RuntimeError(failure.message), failure)


def autotuner_drops(failure: Failure) -> bool:
    name = failure.exception.partition(":")[2]
    always = ("OutOfResources", "CompileTimeAssertionFailure")
    return name in always or (name == "PTXASError" and AUTOTUNER_DROPS_WHAT_PTXAS_REFUSES)


def _failure(kind: str, message: str, error: BaseException, *arguments: object) -> Failure:
    return Failure(kind, one_line(message), "", _name(error), arguments)  # type: ignore[arg-type]


def _name(error: BaseException) -> str:
    return f"{type(error).__module__}:{type(error).__name__}"
