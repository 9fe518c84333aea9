"""Turns what pytest saw into a result. The tier's executor then adds its doubts, and what the compile workers saw."""

from __future__ import annotations

import re
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pytest

from triton_matrix_probe.attempt import Attempt, Observation
from triton_matrix_probe.compiler import errors, places
from triton_matrix_probe.contract.failures import (
    DeviceFault,
    Failure,
    Race,
    chain,
    describe,
    host_fault_behind,
    one_line,
    read_output,
    result_of,
    shorten,
    tagged_failure,
)
from triton_matrix_probe.contract.records import UNSUPPORTED_PREFIX, Kind, Result

_ABOUT_LAYOUT = re.compile(r"torch\.Size|(shape|dtype|device|stride|layout)s?\b'? (do not match|mismatch|==|!=)")
_ABOUT_VALUES = re.compile(
    r"(?i)close|equal|mismatch|diff|err|tol|approx|tensor\(|array\(|\d\.\d|\bnan\b|\binf\b|isnan|finite"
    r"|\.(all|any|item|tolist|sum|max|min|abs|mean|norm)\("
)
_NO_SUCH_GPU = re.compile(r"(?i)invalid device (ordinal|id)")
# Frames that tell a reader nothing of where the suite went wrong.
_RUNS_THE_TEST = re.compile(r"/_pytest/|/pluggy/|/(ast|contextlib)\.py$|^<")
_RUNS_THE_IMPORT = re.compile(r"/_pytest/|/pluggy/|<frozen |/importlib/")


@dataclass(frozen=True)
class Phase:
    """A test's setup, call or teardown."""

    report: Any
    error: BaseException | None


def of_phases(phases: Sequence[Phase], this: Attempt, output: str) -> Observation:
    """`output` is the file that the attempt printed to."""
    phases = _without_harmless_subtests(phases)
    failed = next((phase for phase in phases if phase.report.failed), None)
    skipped = next((phase for phase in phases if phase.report.skipped), None)
    expected_to_fail = any(hasattr(phase.report, "wasxfail") for phase in phases)

    if failed is None:
        error = next((phase.error for phase in phases if phase.error is not None), None)
        result = of_skip(skipped.report) if skipped else Result("", "pass")
    else:
        error, log = failed.error, _with_printed(failed.report.longreprtext, output)
        if error is None:  # a strict xfail that passed
            expected_to_fail = True
            result = Result("", "fail", "error", one_line(log))
        else:
            result = of_error(error, this, output)
        result = replace(result, log=shorten(f"{result.log}\n{log}".strip()))
    return Observation(replace(result, launches=this.trace.launches), error, expected_to_fail)


def of_skip(report: Any) -> Result:
    if hasattr(report, "wasxfail"):
        return Result("", "skip", message=one_line(f"failed, as its xfail mark expects. {report.wasxfail}"))
    reason = one_line(str(report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr))
    reason = reason.removeprefix("Skipped: ")
    if reason.startswith(UNSUPPORTED_PREFIX):
        return Result("", "unsupported", message=reason.removeprefix(UNSUPPORTED_PREFIX))
    return Result("", "skip", message=reason)


def of_import(error: BaseException, this: Attempt, output: str) -> Result:
    """For a test file or conftest file that raised `error`."""
    result = of_error(error, this, output)
    if result.status == "fail" and result.kind not in ("crash", "timeout"):
        result = replace(result, kind="import")
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    log = "".join(line for line in lines if not _RUNS_THE_IMPORT.search(line))
    return replace(result, log=shorten(_with_printed(log, output)))


def is_about_a_kernel(error: BaseException | None) -> bool:
    """Whether it stands for a kernel that was refused or that faulted, whatever values and other processes did."""
    return error is not None and (isinstance(error, DeviceFault) or _failure_behind(error, "") is not None)


def _without_harmless_subtests(phases: Sequence[Phase]) -> list[Phase]:
    """Subtests report as calls, ahead of the test's own. One that skips itself does not skip the test."""
    subtests = [phase for phase in phases if phase.report.when == "call"][:-1]
    return [phase for phase in phases if phase.report.failed or not any(phase is each for each in subtests)]


def of_error(error: BaseException, this: Attempt, output: str) -> Result:
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not places.is_machinery(frame.filename) and not _RUNS_THE_TEST.search(frame.filename)
    ]
    location, source_line = "", ""
    if frames:
        location = places.location(frames[-1].filename, frames[-1].lineno or 0, this.root)
        source_line = frames[-1].line or ""

    if failure := _failure_behind(error, read_output(output)):
        return replace(result_of(failure), location=location)
    if any(_NO_SUCH_GPU.search(describe(link)) for link in chain(error)):
        return Result("", "inconclusive", message="it needs a second GPU, and a suite sees one", location=location)
    if isinstance(error, DeviceFault):
        kind: Kind = "race" if isinstance(error, Race) else "device-fault"
        return Result("", "fail", kind, one_line(str(error)), location=location)
    if this.tier.computes_values and this.trace.launches and _is_check_of_values(error, source_line):
        return Result("", "fail", "mismatch", describe(error), location=location)
    return Result("", "fail", "error", describe(error), location=location)


def _failure_behind(error: BaseException, printed: str) -> Failure | None:
    """The fault of the machine or the refusal of a kernel that `error` stands for, if it does."""
    if fault := host_fault_behind(error, printed):
        return Failure("host", fault)
    if failure := tagged_failure(error):
        return failure
    for link in chain(error, while_handling=False):
        if failure := errors.failure_of(link):
            return failure
    return None


def _is_check_of_values(error: BaseException, source_line: str) -> bool:
    # Helpers catch a failed assertion, and raise something else.
    asserted = any(isinstance(link, (AssertionError, pytest.fail.Exception)) for link in chain(error))
    first_line = str(error).strip().partition("\n")[0]
    text = f"{first_line} {source_line}"
    return asserted and bool(_ABOUT_VALUES.search(text)) and not _ABOUT_LAYOUT.search(text)


def _with_printed(report: str, output: str) -> str:
    printed = read_output(output).strip()
    return f"{report}\n\nPrinted:\n{printed}" if printed else report
