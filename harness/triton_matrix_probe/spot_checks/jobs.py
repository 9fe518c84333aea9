"""A spot check as a worker gets it."""

from __future__ import annotations

from pathlib import Path

from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend

from triton_matrix_probe.compiler import back_end, binaries, pipeline
from triton_matrix_probe.contract.messages import Job
from triton_matrix_probe.contract.spot_checks import Checked
from triton_matrix_probe.interpreter import lowering
from triton_matrix_probe.spot_checks import checking, launches
from triton_matrix_probe.spot_checks.compiled import Compiled


def do(job: Job) -> Checked:
    asked = job.spot_check
    assert asked is not None
    ptx = binaries.assembly_in(Path(asked.binary_path).read_bytes())
    launch = launches.restore(asked.launch, Path(asked.contents))
    return checking.check(readable_ir(job), Compiled(ptx, asked.warps, asked.shared_bytes), launch)


def readable_ir(job: Job) -> str:
    """As the front end left it, so that the passes of the first stage are checked too."""
    module, _ = back_end.parse(job, pipeline.new_context(make_backend(GPUTarget(*job.target))))
    # Early Tritons give NVIDIA's e4m3 the IR type of AMD's.
    return lowering.tidy_text(module).replace("f8E4M3FNUZ", "f8E4M3FN")
