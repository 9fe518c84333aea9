"""What the exception that ended an attempt has to do with guesses, and with the absence of a GPU."""

from __future__ import annotations

import re
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import triton

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.guess_log import Doubt, Guess, GuessLog
from triton_matrix_probe.contract.failures import DeviceFault, NeedsRealGpu, tagged_failure
from triton_matrix_probe.unknowns import checks, comparisons, disk, flow, following, holders, statements
from triton_matrix_probe.unknowns.frames import is_the_suites

# What torch, and extensions built for it, say when they find out that the GPU is not there.
# Unlike those in `verdicts`, they do not excuse a failed assertion: "must be a CUDA tensor" may be the suite's own.
_NEEDS_HARDWARE = re.compile(
    r"not linked with support for cuda|CUDA_ERROR_(NO_DEVICE|NOT_INIT)|Cannot access accelerator|without ATen_cuda"
    r"|attribute '_cuda_\w+|dummy base class|hasPrimaryContext expects|Unsupported dtype Half"
    r"|must be (on CUDA|a CUDA tensor)|\.is_cuda\(\) to be true"
    r"|flash_attention_for_cpu"  # which has only one derivative, where a GPU may take the plain way
    r"|raw Tensor object is already associated"  # a subclass made in native code, which fails under any dispatch mode
)
# Modules that record or check a program. They may see through the virtual GPU, so their errors prove nothing.
_TRACERS = re.compile(r"torch\.(_?export|profiler|testing\._internal\.optests)")
_FOLLOWERS = frozenset(module.__name__ for module in (checks, comparisons, disk, flow, following, holders, statements))
_MISSING_EXCEPTION = re.compile(r"^DID NOT (RAISE|WARN)|^\w+ not (raised|triggered)")
_DEVICE_ERRORS = re.compile(r"\b(RuntimeError|AcceleratorError|(Base)?Exception)\b")
_NEW_IN_EACH_ATTEMPT = re.compile(r"0x[0-9a-f]+|/tmp/\w+")  # addresses and temporary folders
_QUOTES_AN_UNKNOWN = re.compile(r""".*?('[^'\n]*|"[^"\n]*)<unk""")  # in its first line; pytest may cut the word short
_OTHER_SHAPE = re.compile(r"torch\.Size\(\[([\d, ]+)\]\) != torch\.Size\(\[([\d, ]+)\]\)")
_OTHER_SIZE = re.compile(r"size of tensor a \((\d+)\) must match the size of tensor b \((\d+)\)")
_OUT_OF_MEMORY = "OutOfMemoryError"


@dataclass(frozen=True, eq=False)
class Outcome:
    log: GuessLog
    failure: Any = None  # what tells one failure from another; None for a pass
    name: str = ""  # of the exception's class
    place: Any = None  # the suite's lines that it came through
    constants: Sequence[float] = ()  # in the last of those
    sizes: Sequence[int] = ()  # those that torch says do not go together
    by_triton: bool = False
    is_check: bool = False
    culprits: tuple[Guess, ...] = ()  # the guesses that reached the failure, the latest first
    led_by: tuple[Guess, ...] = ()  # those of them that chose the way to it
    wrong_guess: bool = False  # the failure says only that the culprits should have been answered otherwise
    doubt: Doubt | None = None  # that no other guess can lift


def outcome_of(log: GuessLog, error: BaseException | None) -> Outcome:
    if error is None:
        return Outcome(log, doubt=log.undecidable)
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if is_the_suites(frame)]
    place = tuple((frame.f_code, line) for frame, line in frames)
    message = _NEW_IN_EACH_ATTEMPT.sub("", str(error))
    by_triton = _is_about_a_kernel(error)
    # pytest.fail raises no Exception.
    is_check = not by_triton and (isinstance(error, AssertionError) or not isinstance(error, Exception))
    is_missing = bool(frames and _MISSING_EXCEPTION.search(message))
    # Values do not change the compiler's verdict.
    awaits_values = is_missing and not any(name in message for name in _names_under(triton.TritonError))
    reach = flow.reach_of(error.__traceback__, awaits_values)
    # An estimate or a time is near enough to the real one for all but a check of it.
    near_enough = reach.all if by_triton else frozenset() if is_check else reach.all - reach.control
    guilty = {each for each in reach.all | log.unfollowed if not (each.reading and each in near_enough)}
    order = list(log.guesses.values())
    culprits = tuple(sorted(guilty, key=lambda each: (-order.index(each) if each in order else 1, each.location)))
    only_raises = bool(frames) and checks.raises([statements.running(*frames[-1]).node], frames[-1][0])
    doubt = log.undecidable or _lack(error)
    if awaits_values:  # what a GPU may refuse may be just what it waits for
        doubt = doubt or log.unproven
    if awaits_values and not doubt and (culprits or _gpu_might_raise(log, message, *frames[-1])):
        doubt = Doubt("whether the expected exception is raised depends on values that no kernel computed")
    return Outcome(
        log,
        failure=(type(error), message.partition("\n")[0], *log.arguments)
        if by_triton
        else (type(error), message, place),
        name=type(error).__name__,
        place=place,
        constants=statements.running(*frames[-1]).constants if frames else (),
        sizes=_mismatched_sizes(message),
        by_triton=by_triton,
        is_check=is_check,
        culprits=culprits,
        led_by=tuple(each for each in culprits if each in reach.control),
        wrong_guess=bool(culprits) and not by_triton and (only_raises or not guilty <= reach.control - reach.values),
        doubt=doubt,
    )


def _mismatched_sizes(message: str) -> list[int]:
    match = _OTHER_SHAPE.search(message) or _OTHER_SIZE.search(message)
    axes = zip(*(shape.split(",") for shape in match.groups())) if match else ()
    return [int(size) for sizes in axes if len(set(sizes)) > 1 for size in sizes]


def _gpu_might_raise(log: GuessLog, message: str, frame: FrameType, line: int) -> bool:
    """A real one can run out of memory, and a kernel that runs can fail an assertion or touch what is not its own."""
    block = statements.running(frame, line).context.lines
    launched = any(code is frame.f_code and number in block for code, number in log.launching_lines)
    by_kernel = launched and _DEVICE_ERRORS.search(message) and not attempt.current().tier.computes_values
    return bool(by_kernel) or _OUT_OF_MEMORY in message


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


def _lack(error: BaseException) -> Doubt | None:
    """What a virtual GPU lacks to judge this error, whatever is guessed."""
    if reason := needs_hardware(error):
        return Doubt(reason)
    if _QUOTES_AN_UNKNOWN.match(str(error)):
        return Doubt(f"{type(error).__name__} on the text of values that no kernel computed")
    if not _FOLLOWERS.isdisjoint(_modules(error)):
        return Doubt(f"{type(error).__name__} in triton-matrix, as it followed a guess through the suite's code")
    if any(map(_TRACERS.match, _modules(error))):
        return Doubt(f"{type(error).__name__} while torch traced the program, which a virtual GPU may disturb")
    return None


def needs_hardware(error: BaseException) -> str:
    if not isinstance(error, AssertionError) and _NEEDS_HARDWARE.search(str(error)):
        return f"it needs a real GPU: {str(error).strip().splitlines()[0]}"
    return ""
