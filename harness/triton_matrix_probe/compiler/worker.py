"""A compile worker: it takes one job at a time from the host, and may die of any."""

from __future__ import annotations

import base64
import os
import resource
import sys
import tempfile
import traceback
from dataclasses import replace

from triton_matrix_probe.compiler import back_end
from triton_matrix_probe.compiler.pipeline import CannotDrive
from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.channel import Channel
from triton_matrix_probe.contract.failures import Failure, host_fault, one_line, read_output, shorten, telling_line

_MOST_GROWTH_KIB = 600 << 10


def main(channel: Channel, output: str) -> None:
    tempfile.tempdir = os.path.dirname(output)  # what a crash leaves behind goes with the run's scratch directory
    os.nice(5)  # runners feed the workers, and one may be holding a GPU
    at_birth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    while True:
        job = channel.receive()
        assert isinstance(job, messages.Job)
        os.truncate(output, 0)
        done = _compile(job, output)
        # The allocator keeps what a heavy compile took, and the machine may need it for another.
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - at_birth
        channel.send(replace(done, retiring=grown > _MOST_GROWTH_KIB))


def _compile(job: messages.Job, output: str) -> messages.JobDone:
    try:
        built, binary = back_end.compile_job(job)
    except Exception as error:
        sys.stdout.flush()
        return messages.JobDone(_failure(error, read_output(output)))
    return messages.JobDone(built, base64.b64encode(binary).decode())


def _failure(error: Exception, printed: str) -> Failure:
    described = f"{type(error).__name__}: {error}"
    log = "\n".join([described, printed, traceback.format_exc()])
    if isinstance(error, (OSError, CannotDrive)) or host_fault(log):
        return Failure("host", host_fault(log) or one_line(described), shorten(log))
    return Failure(
        "compile",
        message=telling_line(log) or one_line(described),
        log=shorten(log),
        exception=f"{type(error).__module__}:{type(error).__name__}",
        arguments=[shorten(str(getattr(error, "error_message", None) or error))],
    )
