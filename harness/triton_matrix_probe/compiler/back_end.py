"""The half of a compile that may abort, and so runs in a worker."""

from __future__ import annotations

import base64
import json
import os
import pickle
import resource
import tempfile
from pathlib import Path
from typing import Any

from triton._C.libtriton import ir
from triton.backends import compiler as backends
from triton.compiler import compiler

from triton_matrix_probe.compiler import binaries, lines, pipeline, reassembly
from triton_matrix_probe.compiler.pipeline import CannotDrive
from triton_matrix_probe.contract.digests import digest_of_bytes
from triton_matrix_probe.contract.messages import Built, Job

# A pass of these may print an error and leave the code as it was, which is no failure once the stage has ended.
_OPTIMISING_STAGES = ("ttir", "glir", "ttgir")


def compile_job(job: Job) -> tuple[Built, bytes]:
    """Returns the binary too, with its assembly."""
    started = _cpu_seconds()
    for name in pipeline.compiler_variables():
        del os.environ[name]
    os.environ.update(job.variables)
    target = backends.GPUTarget(*job.target)
    backend = compiler.make_backend(target)
    options = backend.parse_options(pickle.loads(base64.b64decode(job.options)))
    if job.reassembly:
        return reassembly.of_stored(job.sources[0], options, job.reassembly)
    language = backends.Language[job.language] if job.language else None
    stages = pipeline.stages_from(job.first_stage, backend, options, language)
    initial = pipeline.first_metadata(target, options)
    metadata = dict(initial)
    module: Any
    if job.goes_on_from:
        module, stages_done = binaries.assembly_in(Path(job.sources[0]).read_bytes()), len(stages) - 1
        metadata.update(job.goes_on_from.metadata)
        started -= job.goes_on_from.seconds
    else:
        context = pipeline.new_context(backend)
        module, stages_done = parse(job, context)

    for name, stage in stages[stages_done:]:
        last_input, seconds_before = module, round(_cpu_seconds() - started, 3)
        if name == "cubin" and job.stops_at_ptx:
            module = b""
            break
        try:
            module = stage(module, metadata)
        except Exception as error:
            if name == "cubin":
                vars(error)["source_lines"] = lines.behind_ptxas_error(str(error), last_input)
            raise
        if name in _OPTIMISING_STAGES:
            os.ftruncate(2, 0)
    if not isinstance(module, bytes) or "shared" not in metadata:
        raise CannotDrive("this Triton's last stage does not give a binary and its shared memory")
    if not binaries.is_whole(module) and not job.stops_at_ptx:
        raise OSError("the compiler's binary is cut short, as it is on a full disk")
    registers, spills = binaries.registers_and_spills(module)
    stored = binaries.with_assembly(module, last_input)
    seconds = round(_cpu_seconds() - started, 3)
    written = _written(metadata, initial)
    return Built(written, digest_of_bytes(stored), registers, spills, seconds, seconds_before), stored


def parse(job: Job, context: Any) -> tuple[Any, int]:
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
