"""What the exception that ended an attempt has to do with guesses, and with the absence of a GPU."""

from __future__ import annotations

import re
import traceback
from dataclasses import dataclass
from typing import Any

import triton

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.guess_log import GuessLog, Path, Site
from triton_matrix_probe.contract.failures import DeviceFault, NeedsRealGpu, tagged_failure
from triton_matrix_probe.unknowns import checks_in_source, guesses, uses_in_source

# What torch, and extensions built for it, say when they find out that the GPU is not there.
# Unlike those in `verdicts`, they do not excuse a failed assertion: "must be a CUDA tensor" may be the suite's own.
_NEEDS_HARDWARE = re.compile(
    r"not linked with support for cuda|CUDA_ERROR_(NO_DEVICE|NOT_INIT)|Cannot access accelerator|without ATen_cuda"
    r"|attribute '_cuda_\w+|dummy base class|Unsupported dtype Half"
    r"|must be (on CUDA|a CUDA tensor)|\.is_cuda\(\) to be true"
)
# How a test can watch the compiler or the device at work.
_OBSERVERS = re.compile(
    r"torch\.(_dynamo|_inductor|profiler|utils\.benchmark)|set_sync_debug_mode|OutOfMemoryError"
    r"|perf_counter|time\.(time|monotonic)\b|timeit"
)
# Modules that trace or transform a program. They see through the virtual GPU, so their errors prove nothing.
_TRACERS = re.compile(
    r"torch\.(_dynamo\.(?!eval_frame|external_utils)|_inductor|_subclasses|_?export|fx|_higher_order_ops|profiler"
    r"|_functorch\._?aot|testing\._internal\.optests)"
)
_MISSING_EXCEPTION = re.compile(r"^DID NOT (RAISE|WARN)|^\w+ not (raised|triggered)")
_DEVICE_ERRORS = re.compile(r"\b(RuntimeError|AcceleratorError|(Base)?Exception)\b")


@dataclass(frozen=True)
class Outcome:
    log: GuessLog
    failure: Any  # what tells one failure from another; None for a pass
    by_triton: bool = False
    culprits: tuple[Site, ...] = ()  # guesses whose answers the failing line used
    awaited_exception: bool = False


def outcome_of(log: GuessLog, error: BaseException | None) -> Outcome:
    if error is None:
        return Outcome(log, None)
    by_triton = _is_about_a_kernel(error)
    message = re.sub(r"0x[0-9a-f]+", "", str(error))
    failure = (type(error), message.partition("\n")[0] if by_triton else message, _path(error))
    if by_triton:
        return Outcome(log, failure, by_triton=True)
    culprits = tuple(site for site, guess in log.guesses.items() if _rests_on(error, guess.paths))
    missing = _MISSING_EXCEPTION.search(str(error))
    if not missing or not _path(error):
        return Outcome(log, failure, culprits=culprits)
    if any(name in str(error) for name in _names_under(triton.TritonError)):
        return Outcome(log, failure)  # the compiler's verdict, which values do not change
    launching = [checks_in_source.line_at(*each) for each in log.launching_lines]
    # A kernel that runs can raise too: it may fail a device assertion, or touch memory that is not its own.
    by_kernel = _DEVICE_ERRORS.search(str(error)) and uses_in_source.asks_itself(_path(error)[-1], launching)
    return Outcome(
        log, failure, awaited_exception=bool(culprits or (by_kernel and not attempt.current().tier.computes_values))
    )


def _is_about_a_kernel(error: BaseException) -> bool:
    """Whether Triton raised it, or we did in the name of its compiler or of the device."""
    modules = [type(error).__module__, *_modules(error)[-1:]]
    by_triton = any(module.partition(".")[0] == triton.__name__ for module in modules)
    return by_triton or tagged_failure(error) is not None or isinstance(error, (DeviceFault, NeedsRealGpu))


def _names_under(kind: type) -> list[str]:
    below: list[type] = kind.__subclasses__()
    return [kind.__name__, *(name for each in below for name in _names_under(each))]


def _modules(error: BaseException) -> list[str]:
    return [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]


def _path(error: BaseException) -> Path:
    frames = traceback.walk_tb(error.__traceback__)
    return tuple(
        checks_in_source.line_at(frame.f_code, number) for frame, number in frames if guesses.is_the_suites(frame)
    )


def _rests_on(error: BaseException, asked: set[Path]) -> bool:
    """Whether the calls that ended in this error used what was asked for during those same calls."""
    failing = _path(error)
    for depth, line in enumerate(failing):
        paths = [path for path in asked if len(path) > depth and path[:depth] == failing[:depth]]
        asking = {path[depth] for path in paths}
        if depth + 1 == len(failing):
            directly = uses_in_source.asks_itself(line, asking)
        else:  # for the arguments of the call that failed
            callee = failing[depth + 1].function
            directly = any(
                path[depth] is line and callee not in [each.function for each in path[depth + 1 :]] for path in paths
            )
        if asking and (directly or uses_in_source.uses_answers(line, asking)):
            return True
    return False


def lack(log: GuessLog, error: BaseException | None) -> str:
    """What a virtual GPU lacks to judge this attempt, whatever is guessed."""
    if log.undecidable or error is None:
        return log.undecidable
    if reason := needs_hardware(error):
        return reason
    if any(map(_TRACERS.match, _modules(error))):
        return f"{type(error).__name__} while torch traced the program, which a virtual GPU does not support"
    return ""


def needs_hardware(error: BaseException) -> str:
    if not isinstance(error, AssertionError) and _NEEDS_HARDWARE.search(str(error)):
        return f"it needs a real GPU: {str(error).strip().splitlines()[0]}"
    return ""


def doubt_about_check(log: GuessLog, error: BaseException) -> str:
    """Why a check that failed without any guess may yet pass on a real GPU."""
    if isinstance(error, Exception) and not isinstance(error, AssertionError):  # pytest.fail raises no Exception
        return ""
    if log.unreliable:
        return log.unreliable
    if _rests_on(error, log.estimates):
        return f"{type(error).__name__} on values that a GPU would compute differently"
    for (frame, number), module in zip(traceback.walk_tb(error.__traceback__), _modules(error)):
        own = guesses.is_the_suites(frame) and not module.startswith(("torch.", "numpy.", "triton."))
        if own and (found := _OBSERVERS.search(checks_in_source.text_around(frame.f_code, number))):
            return f"a check failed in code that uses {found[0]}, which sees nothing of a virtual GPU"
    return ""
