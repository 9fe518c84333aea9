"""Turns what pytest saw into a result. What the compile workers saw is added in `settling`."""

from __future__ import annotations

import doctest
import re
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pytest
from _pytest.doctest import MultipleDoctestFailures

from triton_matrix_probe import fake_cuda
from triton_matrix_probe.compiler import errors, places
from triton_matrix_probe.contract.failures import (
    DeviceFault,
    Failure,
    NeedsRealGpu,
    chain,
    describe,
    host_fault,
    one_line,
    read_output,
    shorten,
    tagged_failure,
)
from triton_matrix_probe.contract.host_link import Host
from triton_matrix_probe.contract.records import UNSUPPORTED_PREFIX, Kind, Result
from triton_matrix_probe.runner import inputs
from triton_matrix_probe.tiers.launches import interpreter_is_on

# These name a driver or a vendor's tools, so they hold in any exception of a chain, even in an assertion.
# Words that a suite's own assertion might use belong in `virtual.outcomes`.
_NEEDS_A_GPU = re.compile(
    r"Found no NVIDIA driver|No (CUDA|HIP) GPUs are available|not compiled with CUDA|no CUDA-capable device"
    r"|CUDA driver version is insufficient|cudaErrorInsufficientDriver"
    r"|libcu(da|blas|dart|dnn)\w*\.so|libamdhip64|libnvidia-ml|NVMLError"
    r"|nvidia-smi|rocm-smi|amd-smi|rocminfo|CUDA_HOME|ProcessGroupNCCL"
)
_ABOUT_LAYOUT = re.compile(r"torch\.Size|(shape|dtype|device|stride|layout)s?\b'? (do not match|mismatch|==|!=)")
_ABOUT_VALUES = re.compile(
    r"(?i)close|equal|mismatch|diff|err|tol|approx|tensor\(|array\(|\d\.\d|\bnan\b|\binf\b|isnan|finite"
    r"|\.(all|any|item|tolist|sum|max|min|abs|mean|norm)\("
)


@dataclass(frozen=True)
class Phase:
    """A test's setup, call or teardown."""

    report: Any
    error: BaseException | None


def error_of(phases: Sequence[Phase]) -> BaseException | None:
    return next((phase.error for phase in phases if phase.error is not None), None)


def of_phases(phases: Sequence[Phase], launches: int, host: Host, exploration: Any) -> Result:
    subtests = [phase for phase in phases if phase.report.when == "call"][:-1]
    phases = [phase for phase in phases if phase.report.failed or not any(phase is each for each in subtests)]
    failed = next((phase for phase in phases if phase.report.failed), None)
    skipped = next((phase for phase in phases if phase.report.skipped), None)
    error = failed.error if failed else error_of(phases)
    xfail = any(hasattr(phase.report, "wasxfail") for phase in phases) or (failed is not None and error is None)

    if failed:
        log = _log(failed.report.longreprtext, host)
        result = _of_error(error, launches, host) if error else Result("", "fail", "error", one_line(log))
        result = replace(result, log=shorten(f"{result.log}\n{log}".strip()))
    else:
        result = of_skip(skipped.report) if skipped else Result("", "pass")
    if exploration is not None and (result.status in ("pass", "fail") or xfail):
        doubt = _beyond_a_cpu(result, error, xfail, launches, host) or exploration.doubt(error, xfail)
        if doubt:
            result = replace(result, status="inconclusive", kind=None, message=one_line(doubt))
    return replace(result, launches=launches)


def of_skip(report: Any) -> Result:
    if hasattr(report, "wasxfail"):
        return Result("", "skip", message=one_line(f"failed, as its xfail mark expects. {report.wasxfail}"))
    reason = one_line(str(report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr))
    reason = reason.removeprefix("Skipped: ")
    if reason.startswith(UNSUPPORTED_PREFIX):
        return Result("", "unsupported", message=reason.removeprefix(UNSUPPORTED_PREFIX))
    return Result("", "skip", message=reason)


def of_loading(name: str, error: BaseException, host: Host) -> Result:
    """For a test file or conftest file that raised `error`, which pytest may have wrapped."""
    cause = next((link for link in chain(error) if not type(link).__module__.startswith("_pytest")), error)
    result = _of_error(cause, 0, host)
    lines = traceback.format_exception(type(cause), cause, cause.__traceback__)
    log = "".join(line for line in lines if not re.search(r"/_pytest/|/pluggy/|<frozen |/importlib/", line))
    kind: Kind | None = result.kind if result.kind in (None, "crash", "timeout") else "import"
    result = replace(result, test=name, log=shorten(_log(log, host)), kind=kind)
    doubt = _needs_a_gpu(cause) or fake_cuda.needs_hardware(cause)
    if host.orders.evidence != "hardware" and result.status == "fail" and doubt:
        return replace(result, status="inconclusive", kind=None, message=doubt)
    return result


def of_failure(failure: Failure) -> Result:
    if failure.kind == "host":
        return Result("", "not-run", message=f"this machine failed, not the kernel: {failure.message}", log=failure.log)
    return Result("", "fail", failure.kind, failure.message, failure.log)


def _of_error(error: BaseException, launches: int, host: Host) -> Result:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not places.is_machinery(frame.filename)]
    frames = [frame for frame in frames if not re.search(r"/_pytest/|/pluggy/|/ast\.py$|^<", frame.filename)]
    location = f"{places.short(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
    failure = tagged_failure(error) or next(
        filter(None, map(errors.failure_of, chain(error, while_handling=False))), None
    )
    if fault := host_fault(describe(error)):
        failure = Failure("host", fault)
    if failure:
        return replace(of_failure(failure), location=location)
    if isinstance(error, DeviceFault):
        return Result("", "fail", "device-fault", one_line(str(error)), location=location)
    asserted = any(isinstance(link, (AssertionError, pytest.fail.Exception)) for link in chain(error))
    checked = launches and host.orders.evidence != "compiled" and asserted
    text = f"{str(error).strip().partition(chr(10))[0]} {frames[-1].line if frames else ''}"
    about_values = checked and _ABOUT_VALUES.search(text) and not _ABOUT_LAYOUT.search(text)
    return Result("", "fail", "mismatch" if about_values else "error", describe(error), location=location)


def _beyond_a_cpu(result: Result, error: BaseException | None, xfail: bool, launches: int, host: Host) -> str:
    """Why a machine without the GPU cannot know how this test ends, or ""."""
    if interpreter_is_on():
        return "the suite sets TRITON_INTERPRET itself, so its kernels were not compiled"
    if "python" in inputs.children or ("script" in inputs.children and result.kind == "error"):
        return "it starts another process, which has no virtual GPU"
    if reason := error and _needs_a_gpu(error):
        return reason
    printed_wrong = isinstance(error, (doctest.DocTestFailure, MultipleDoctestFailures))
    if printed_wrong and launches and host.orders.evidence == "compiled":
        return "the doctest's output may show values that no kernel computed"
    if xfail and error is None and launches:
        return "it is marked xfail and did not fail, but a real GPU may yet fail it"
    if host.orders.evidence == "interpreted" and launches and str(error).startswith("DID NOT RAISE"):
        return "it expects an error, which may be one that only a GPU's compiler raises"
    return ""


def _needs_a_gpu(error: BaseException) -> str:
    for link in chain(error):
        if isinstance(link, NeedsRealGpu):
            return str(link)
        if _NEEDS_A_GPU.search(describe(link)):
            return f"it needs a real GPU's driver or tools: {describe(link)}"
    return ""


def _log(report: str, host: Host) -> str:
    printed = read_output(host.output).strip()
    return f"{report}\n\nPrinted:\n{printed}" if printed else report
