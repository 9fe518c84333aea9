"""A compile worker: it takes one job at a time from the host, and may die of any."""

from __future__ import annotations

import base64
import os
import re
import resource
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import replace

from triton_matrix_probe.compiler import back_end
from triton_matrix_probe.compiler.pipeline import CannotDrive
from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.channel import Channel
from triton_matrix_probe.contract.failures import (
    Failure,
    host_fault,
    host_fault_in_compile,
    one_line,
    read_output,
    shorten,
    telling_line,
)
from triton_matrix_probe.contract.spot_checks import Checked

_MOST_GROWTH_KIB = 600 << 10
_ERROR = re.compile(r"^(?:\S.*?: )?error: .*", re.MULTILINE)


def main(check: Callable[[messages.Job], Checked], channel: Channel, output: str) -> None:
    tempfile.tempdir = os.path.dirname(output)  # what a crash leaves behind goes with the run's scratch directory
    os.nice(5)  # runners feed the workers, and one may be holding a GPU
    at_birth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    while True:
        job = channel.receive()
        assert isinstance(job, messages.Job)
        os.truncate(output, 0)
        done = _check(check, job) if job.spot_check else _compile(job, output)
        # The allocator keeps what a heavy compile took, and the machine may need it for another.
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - at_birth
        channel.send(replace(done, retiring=grown > _MOST_GROWTH_KIB))


def _check(check: Callable[[messages.Job], Checked], job: messages.Job) -> messages.JobDone:
    try:
        return messages.JobDone(check(job))
    except Exception as error:  # It says nothing of the kernel, and is not kept.
        return messages.JobDone(Failure("host", one_line(repr(error)), shorten(traceback.format_exc())))


def _compile(job: messages.Job, output: str) -> messages.JobDone:
    try:
        built, binary = back_end.compile_job(job)
    except Exception as error:
        sys.stdout.flush()
        return messages.JobDone(_failure(error, read_output(output)))
    printed = read_output(output)  # LLVM reports an error, leaves the instruction out, and goes on
    if error_line := _ERROR.search(printed):
        fault = host_fault(printed)
        message = fault or telling_line(error_line[0]) or one_line(error_line[0])
        return messages.JobDone(Failure("host" if fault else "compile", message, shorten(printed)))
    return messages.JobDone(built, base64.b64encode(binary).decode())


def _failure(error: Exception, printed: str) -> Failure:
    described = f"{type(error).__name__}: {error}"
    log = vars(error).get("source_lines", "") + "\n".join([described, printed, traceback.format_exc()])
    fault = host_fault_in_compile(error, printed)
    if fault or isinstance(error, (OSError, CannotDrive)):
        return Failure("host", fault or one_line(described), shorten(log))
    return Failure(
        "compile",
        message=telling_line(log) or one_line(described),
        log=shorten(log),
        exception=f"{type(error).__module__}:{type(error).__name__}",
        arguments=[shorten(str(getattr(error, "error_message", None) or error))],
    )
