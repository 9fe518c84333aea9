"""The half of a compile that needs the kernel's Python, and so runs in the test's process."""

from __future__ import annotations

import base64
import pickle
import re
from typing import Any

from triton._C.libtriton import ir
from triton.compiler import compiler

from triton_matrix_probe.compiler import helpers, pipeline, places, remembered_tools, ttir
from triton_matrix_probe.compiler.front_end_reuse import Store, lowered_once, with_content
from triton_matrix_probe.compiler.lines import Numbering
from triton_matrix_probe.compiler.writes import Writes, find_writes
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.messages import Job, Lowered

_WATCHES_THE_COMPILE = re.compile(r"DUMP|KERNEL_OVERRIDE|REPRODUCER|ALWAYS_COMPILE|REMARK|DIAGNOSTICS|TIMING|_LOC$")


def needs_tritons_own_compile(target: Any, options: dict[str, Any]) -> bool:
    """Whether the suite changes or watches the pipeline in a way that a worker would not honour."""
    knobs = getattr(compiler, "knobs", None)  # Early Tritons have none.
    variables = pipeline.compiler_variables()
    return bool(
        target.backend not in ("cuda", "hip")
        or options.get("ir_override")
        or options.get("instrumentation_mode")
        or getattr(getattr(knobs, "runtime", None), "add_stages_inspection_hook", None)
        or getattr(getattr(knobs, "compilation", None), "listener", None)
        or any(_WATCHES_THE_COMPILE.search(name) and value not in ("", "0") for name, value in variables.items())
    )


def make_job(
    source: Any, target: Any, options: Any, triton_build: str, store: Store, tuning: object = None
) -> tuple[str, Job, Lowered]:
    """Returns the job's key too. An error in the kernel's source is raised as Triton raises it."""
    variables = remembered_tools.as_at_first_use(pipeline.compiler_variables())
    toolchain = digest(triton_build, pipeline.own_code(), pipeline.tool_identities(variables))
    lowered = lowered_once(
        source, options, digest(toolchain, target), store, lambda: _lower(source, target, options), tuning
    )
    language = getattr(source, "language", None)
    job = Job(
        sources=lowered.sources,
        first_stage=source.ext,
        language=language.name if language else None,
        target=[target.backend, target.arch, target.warp_size],
        options=base64.b64encode(pickle.dumps(vars(options))).decode(),
        variables=variables,
        toolchain=toolchain,
    )
    return digest(toolchain, job.target, lowered.content, pipeline.portable(options)), job, lowered


def is_gluon(function: Any) -> bool:
    return hasattr(function, "is_gluon") and bool(function.is_gluon())


def make_ir(source: Any, backend: Any, context: Any, options: Any, **codegen_overrides: Any) -> Any:
    """Runs Triton's front end, and returns its module. An error in the kernel's source is raised as Triton does."""
    try:
        with helpers.noted(source):
            return pipeline.call(
                source.make_ir,
                target=backend.target,
                options=options,
                codegen_fns={**pipeline.call(backend.get_codegen_implementation, options=options), **codegen_overrides},
                module_map=backend.get_module_map() if hasattr(backend, "get_module_map") else {},
                context=context,
            )
    except Exception as error:
        compiler.filter_traceback(error)
        raise


def generic_form(module: Any) -> str:
    """The module's text as `ttir.parse` reads it. The module is of no use afterwards.

    The bindings have no switch for the generic form, but MLIR prints in it any module that does not verify. So this
    adds a function with an empty block.
    """
    builder = ir.builder(module.context)
    no_arguments = builder.get_function_ty([], [])
    unfinished = builder.get_or_insert_function(module, "unfinished.", no_arguments, "private", False)
    module.push_back(unfinished)
    unfinished.add_entry_block()
    return str(module.str())


def _lower(source: Any, target: Any, options: Any) -> Lowered:
    read: set[str] = set()
    watched = pipeline.watched(options, read.add)
    backend = compiler.make_backend(target)
    context = pipeline.new_context(backend)
    _, first_stage = pipeline.stages_from(source.ext, backend, watched, getattr(source, "language", None))[0]
    module = make_ir(source, backend, context, watched)
    # Passes visit a value's uses in an order that text does not keep. As the front end leaves them, they are in the
    # order that a parser gives, so a worker starts from there. The tidied text makes the better key.
    raw = str(module)
    module = first_stage(module, pipeline.first_metadata(target, options))
    tidy, numbering = str(module), Numbering()
    # An assertion's file and line are part of the binary, which prints them.
    if "tt.assert" not in tidy or places.is_generated(source.fn.fn.__code__.co_filename):
        tidy, raw = numbering.apply(tidy), numbering.apply(raw)
    content = digest(tidy)
    writes = _writes(module, content)
    called = sorted(helpers.called_by(source))
    return Lowered([raw, tidy], content, sorted(read), list(numbering.lines), writes.pointers, writes.anywhere, called)


def writes_of(lowered: Lowered) -> Writes:
    pointers = lowered.written_pointers
    return Writes(None if pointers is None else tuple(pointers), lowered.writes_anywhere)


def _writes(module: Any, content: str) -> Writes:
    if known := with_content(content):
        return writes_of(known)
    try:
        return find_writes(ttir.parse(generic_form(module)))
    except Exception:  # IR that we cannot read is no fault of the kernel, which may then have written anything.
        return Writes(anywhere=True)
