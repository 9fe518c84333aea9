"""The half of a compile that needs the kernel's Python, and so runs in the test's process."""

from __future__ import annotations

import base64
import pickle
import re
from collections import deque
from dataclasses import dataclass
from typing import Any

from triton.compiler import compiler

from triton_matrix_probe.compiler import pipeline
from triton_matrix_probe.compiler.writes import Writes, find_writes
from triton_matrix_probe.contract.digests import digest

_WATCHES_THE_COMPILE = re.compile(r"DUMP|KERNEL_OVERRIDE|REPRODUCER|ALWAYS_COMPILE|REMARK|DIAGNOSTICS|TIMING|_LOC$")


@dataclass(frozen=True)
class _Lowered:
    function: Any
    specialisation: tuple[Any, ...]
    options_read: dict[str, Any]
    sources: list[str]
    content: str
    writes: Writes


# The configs of an autotuned kernel come one after another, and most differ only in options that no front end reads.
_recent: deque[_Lowered] = deque(maxlen=64)


def needs_tritons_own_compile(target: Any, options: dict[str, Any]) -> bool:
    """Whether the suite changes or watches the pipeline in a way that a worker would not honour."""
    knobs, variables = getattr(compiler, "knobs", None), pipeline.compiler_variables()
    return bool(
        target.backend not in ("cuda", "hip")
        or options.get("ir_override")
        or options.get("instrumentation_mode")
        or getattr(getattr(knobs, "runtime", None), "add_stages_inspection_hook", None)
        or getattr(getattr(knobs, "compilation", None), "listener", None)
        or any(_WATCHES_THE_COMPILE.search(name) and value not in ("", "0") for name, value in variables.items())
    )


def make_job(source: Any, target: Any, options: Any, triton_build: str) -> tuple[str, pipeline.Job, Writes]:
    """Returns the job's key too. An error in the kernel's source is raised as Triton raises it."""
    variables = pipeline.compiler_variables()
    toolchain = digest(triton_build, pipeline.tool_identities(variables))
    lowered = _lower(source, target, options, (source.hash(), repr(source.constants), target, toolchain))
    language = getattr(source, "language", None)
    job = pipeline.Job(
        sources=lowered.sources,
        first_stage=source.ext,
        language=language and language.name,
        target=[target.backend, target.arch, target.warp_size],
        options=base64.b64encode(pickle.dumps(vars(options))).decode(),
        variables=variables,
        toolchain=toolchain,
    )
    return digest(toolchain, job.target, lowered.content, pipeline.portable(options)), job, lowered.writes


def _lower(source: Any, target: Any, options: Any, specialisation: tuple[Any, ...]) -> _Lowered:
    fields = vars(options)
    for known in reversed(_recent):
        same_source = known.function is source.fn and known.specialisation == specialisation
        if same_source and all(fields[name] == value for name, value in known.options_read.items()):
            return known

    read: set[str] = set()
    watched = pipeline.watched(options, read.add)
    backend = compiler.make_backend(target)
    context = pipeline.new_context(backend)
    _, first_stage = pipeline.stages_from(source.ext, backend, watched, getattr(source, "language", None))[0]
    try:
        module = pipeline.call(
            source.make_ir,
            target=target,
            options=watched,
            codegen_fns=pipeline.call(backend.get_codegen_implementation, options=watched),
            module_map=getattr(backend, "get_module_map", dict)(),
            context=context,
        )
    except Exception as error:
        compiler.filter_traceback(error)
        raise
    # Passes visit a value's uses in an order that text does not keep. As the front end leaves them, they are in the
    # order that a parser gives, so a worker starts from there. The tidied text makes the better key.
    raw = pipeline.without_locations(module)
    tidy = pipeline.without_locations(first_stage(module, pipeline.first_metadata(target, options)))
    options_read = {name: fields[name] for name in read}
    _recent.append(_Lowered(source.fn, specialisation, options_read, [raw, tidy], digest(tidy), find_writes(tidy)))
    return _recent[-1]
