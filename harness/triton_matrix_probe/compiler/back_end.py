"""The half of a compile that may abort, and so runs in a worker."""

from __future__ import annotations

import base64
import json
import os
import pickle
import resource
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from triton._C.libtriton import ir
from triton.backends import compiler as backends
from triton.compiler import compiler

from triton_matrix_probe.compiler import binaries, pipeline
from triton_matrix_probe.compiler.pipeline import CannotDrive, Job
from triton_matrix_probe.contract.digests import digest

__all__ = ["Built", "CannotDrive", "Job", "compile_job"]

# Where there is nothing to pipeline, configs that differ in this option alone lower to the same IR.
_DEPTH = "num_stages"


@dataclass(frozen=True)
class Built:
    metadata: dict[str, Any]  # only what the stages wrote
    binary: bytes
    registers: int | None
    spills: int | None
    seconds: float


def compile_job(
    job: Job, wanted: Callable[[tuple[str, str], float], bool], on_depth_read: Callable[[], None]
) -> Built | None:
    """Before each late stage, asks whether the rest is `wanted`: another job may have come by the same input.

    It offers two keys, without and with the pipeline depth. The first holds unless `on_depth_read` is called later.
    """
    started = _cpu_seconds()
    for name in pipeline.compiler_variables():
        del os.environ[name]
    os.environ.update(job.variables)
    target = backends.GPUTarget(*job.target)
    backend = compiler.make_backend(target)
    options = backend.parse_options(pickle.loads(base64.b64decode(job.options)))
    watched = pipeline.watched(options, lambda name: on_depth_read() if name == _DEPTH else None)
    stages = pipeline.stages_from(job.first_stage, backend, watched, job.language and backends.Language[job.language])
    context = pipeline.new_context(backend)
    module, stages_done = _parse(job, context)
    initial = pipeline.first_metadata(target, options)
    metadata = dict(initial)

    late = False
    for name, stage in stages[stages_done:]:
        if late:
            text = module if isinstance(module, str) else pipeline.without_locations(module)
            inputs = (pipeline.portable(options, leave_out=_DEPTH), _written(metadata, initial))
            shared = digest(job.toolchain, job.target, name, text, *inputs)
            if not wanted((shared, digest(shared, getattr(options, _DEPTH))), _cpu_seconds() - started):
                return None
        last_input, module = module, stage(module, metadata)
        late = late or name == "ttgir"
    if not isinstance(module, bytes) or "shared" not in metadata:
        raise CannotDrive("this Triton's last stage does not give a binary and its shared memory")
    registers, spills = binaries.registers_and_spills(target.backend, module, last_input)
    return Built(_written(metadata, initial), module, registers, spills, round(_cpu_seconds() - started, 3))


def _parse(job: Job, context: Any) -> tuple[Any, int]:
    """The earliest of the job's sources that parses, and how many stages it has been through."""
    for stages_done, text in enumerate(job.sources):
        with tempfile.NamedTemporaryFile("w", suffix=".mlir", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            try:
                module = ir.parse_mlir_module(file.name, context)
            except RuntimeError:
                os.ftruncate(2, 0)  # the parser's complaint is not the kernel's fault
                continue
        module.context = context
        return module, stages_done
    raise CannotDrive("this Triton cannot read back the IR that it printed")


def _written(metadata: dict[str, Any], initial: dict[str, Any]) -> dict[str, Any]:
    changed = {name: value for name, value in metadata.items() if name not in initial or initial[name] != value}
    plain: dict[str, Any] = json.loads(json.dumps(changed, default=vars))
    return plain


def _cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)
