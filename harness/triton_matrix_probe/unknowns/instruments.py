"""Clocks and the profiler work, but they see nothing of a GPU, so what they tell a test is tainted.

Nor does captured output hold what a kernel would have printed.
"""

from __future__ import annotations

import functools
import sys
import time
import timeit
from collections.abc import Callable
from types import FrameType
from typing import Any

import pytest
import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt import timings
from triton_matrix_probe.unknowns import guesses
from triton_matrix_probe.unknowns.frames import is_the_suites

_CLOCKS = ("time", "perf_counter", "monotonic", "process_time")
_CALL_TESTS = ("_pytest.python", "_pytest.fixtures", "_pytest.unittest")
_PRINTS = "it may check what a kernel prints, and a virtual GPU runs none"
_TIME = "a clock, which sees nothing of a virtual GPU"


def _is_in_a_test(frame: FrameType | None) -> bool:
    """Libraries note the time as they are imported, and plugins between tests. No test checks those."""
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module in _CALL_TESTS or module.startswith(("importlib.", "pluggy.")):
            return module in _CALL_TESTS
        frame = frame.f_back
    return False


def _taint(what: str, caller: FrameType) -> None:
    if not attempt.current().tier.needs_device:
        guesses.note_reading(what, guesses.Asker([caller]))


def _read_clock(clock: Callable[[], Any], for_any_caller: bool) -> Any:
    caller = sys._getframe(1)
    if for_any_caller or is_the_suites(caller):
        timings.note_clock_reading()
        if _is_in_a_test(caller):
            _taint(_TIME, caller)
    return clock()


def _watched(clock: Callable[[], Any], for_any_caller: bool = False) -> Any:
    # Like the clock, and unlike a function, it does not become a method when a class holds it.
    return functools.update_wrapper(functools.partial(_read_clock, clock, for_any_caller), clock)


def _tainting(function: Callable[..., Any], what: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        _taint(what, sys._getframe(1))
        timings.note_given()
        return function(*args, **kwargs)

    return replacement


def _set_sync_debug_mode(debug_mode: Any) -> None:
    attempt.current().guess_log.unreliable = "it watches for waits on the GPU, and a virtual one makes nobody wait"


def note_missed_print() -> None:
    attempt.current().trace.missed_a_print = True
    attempt.current().guess_log.unreliable = _PRINTS  # for a suite that captures its output by its own means


def _doubting_output(read: Callable[..., Any]) -> Callable[..., Any]:
    """For want of a kernel's lines, a test may raise any error, or pass."""

    @functools.wraps(read)
    def method(capture: Any) -> Any:
        if attempt.current().trace.missed_a_print:
            guesses.note_refusal(_PRINTS)
        return read(capture)

    return method


def install() -> None:
    watch_timers()
    pytest.CaptureFixture.readouterr = _doubting_output(pytest.CaptureFixture.readouterr)  # type: ignore[method-assign]
    torch.cuda.set_sync_debug_mode = _set_sync_debug_mode


def watch_timers() -> None:
    """On a real GPU nothing is tainted, and only `timings` is told."""
    for name in [*_CLOCKS, *(f"{each}_ns" for each in _CLOCKS)]:
        setattr(time, name, _watched(getattr(time, name)))
    timeit.default_timer = _watched(timeit.default_timer, for_any_caller=True)
    timeit.Timer.timeit = _tainting(timeit.Timer.timeit, _TIME)  # type: ignore[method-assign]
    for profiler in (torch.profiler.profile, torch.autograd.profiler.profile):
        profiler.__init__ = _tainting(profiler.__init__, "the profiler, which sees nothing of a virtual GPU")
