"""A compile whose back half is a worker's, and Triton's own objects for its outcome."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from triton.compiler import compiler
from triton.compiler.compiler import CompiledKernel

from triton_matrix_probe.compiler import (
    binaries,
    errors,
    front_end,
    helpers,
    kernel_objects,
    lines,
    originals,
    pipeline,
    places,
    sources,
    standalone,
)
from triton_matrix_probe.compiler.writes import Writes
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.failures import Failure, read_output, tag, tagged_failure
from triton_matrix_probe.contract.host_link import HostLink
from triton_matrix_probe.contract.messages import Built, Compile
from triton_matrix_probe.contract.records import Kernel

tritons_own_compile = compiler.compile
tritons_own_load = CompiledKernel._init_handles

_DESCRIPTOR = re.compile(r"tensordesc|tensormap")

# By the `id` of the metadata of Triton's objects for them, which is all that tells a launcher whose it is.
_by_metadata: dict[int, PendingKernel] = {}
# For each target, the first kernel of the process, which is the canary.
_simplest: dict[str, PendingKernel] = {}


def with_metadata(metadata: Any) -> PendingKernel | None:
    """None for a kernel that did not come from the probe's `compile`."""
    return _by_metadata.get(id(metadata))


class PendingKernel:
    """The suite never sees this, only its `handle`, which `real` turns into Triton's own object."""

    def __init__(
        self, host: HostLink, load: Callable[[PendingKernel], Failure | None], source: Any, target: Any, options: Any
    ) -> None:
        self.src = source
        self.target = target
        self.options = options
        self.key = ""
        self.writes = Writes(anywhere=True)
        self.uses_descriptors = self.prints = False
        self.was_launched = False
        self.handle: Any = object.__new__(CompiledKernel)
        self.handle.module = None  # Triton's `__del__` reads it, even if the compile fails.
        self._function = originals.of(source.fn).fn  # Inductor takes it away while it pickles a kernel.
        self._host = host
        self._load = load
        self._front_failure: Failure | None = None
        self._back_failure: Failure | None = None
        self._failing_line = 0
        self._numbering = lines.Numbering()
        self._real: Any = None
        self._provisional: Any = None
        self._without_binary: Any = None
        self._whole: Compile | None = None  # while only its PTX has been asked for
        self._started = False
        self._loads: list[Failure | None] = []
        self._refusals: list[Failure | None] = []  # by the device
        _simplest.setdefault(repr(target), self)

    def start(self, stops_at_ptx: bool = False, tuning: object = None) -> None:
        """Runs the front end, whose errors are raised at once, and hands the rest to the host."""
        self._started = True
        try:
            if front_end.needs_tritons_own_compile(self.target, vars(self.options)):
                with errors.raising_what_llvm_prints(self._host.output):
                    compiled = self._compile_here()
                self._real = self.handle = self._own(compiled)
                return
            build = self._host.orders.triton_build
            key, job, lowered = front_end.make_job(self.src, self.target, self.options, build, self._host, tuning)
        except Exception as error:
            self._front_failure = errors.compile_failure(error, read_output(self._host.output))
            self._failing_line = errors.line_in_kernel(error)
            tag(error, self._front_failure)
            raise
        self.writes, self._numbering = front_end.writes_of(lowered), lines.Numbering.of(lowered.lines)
        self.uses_descriptors = bool(_DESCRIPTOR.search(job.sources[0]))
        self.prints = "tt.print " in job.sources[0]
        config = sources.config(self.src, self.options, _default_options(self.target))
        request = Compile(key, job, self.src.name, config, sources.signature(self.src), digest(key, "PTX"))
        if stops_at_ptx:
            self._whole = request
            request = replace(request, key=request.other_key, other_key=key, job=replace(job, stops_at_ptx=True))
        self._ask(request)

    @property
    def lacks_binary(self) -> bool:
        return self._whole is not None

    def add_binary(self) -> None:
        """Has `ptxas` run after all, which may then refuse the kernel."""
        if (whole := self._whole) and not self.compile_failure():  # Another thread may come here during that wait.
            self._ask(whole)
            self._whole, self._loads, self._refusals = None, [], []

    def compile_failure(self) -> Failure | None:
        """This and all that follow wait for the worker."""
        return self._workers_failure() if self.key else self._front_failure

    def built(self) -> Built | None:
        """None unless a worker has compiled it."""
        outcome = self._host.wait_for_compile(self.key).outcome if self.key else None
        return outcome if isinstance(outcome, Built) else None

    def load_failure(self) -> Failure | None:
        if failure := self.compile_failure():
            return failure
        if not self._refusals:
            self._refusals = [self._load(self) if self._started else None]
        return self._refusals[0]

    def refusal(self) -> Failure | None:
        """What Triton raises on loading it. If the suite has not had it loaded, a copy is."""
        if not self._loads:
            try:
                tritons_own_load(self._real or self._assemble(self._finished().metadata, self._binary()))
            except Exception as error:
                self.note_load(tagged_failure(error) or errors.launch_failure(error))
            else:
                self.note_load(None)
        return self._loads[0]

    def note_load(self, refusal: Failure | None) -> None:
        self._loads = self._loads or [refusal]

    def real(self) -> Any:
        """Triton's own object for the stored binary."""
        if not self._started:
            self.start()
        if self._real is None:
            self.add_binary()
            real = self._own(self._assemble(self._finished().metadata, self._binary(), keep_files=True))
            real.asm = kernel_objects.Forms(real.asm, self._stage_names(), lambda: self._compile_here().asm)
            object.__setattr__(self.handle, "__class__", CompiledKernel)
            vars(self.handle).update(vars(real))
            self._real = self.handle
        return self._real

    def as_compiled(self) -> Any:
        """Triton's own object, without a binary if the compile stopped at PTX."""
        if not self.lacks_binary:
            return self.real()
        if self._without_binary is None:
            self._without_binary = self._own(self._assemble(self._finished().metadata, binary=b""))
        return self._without_binary

    def provisional(self) -> Any:
        """Triton's own object, without a binary, and with the simplest kernel's metadata. This does not wait."""
        if self._provisional is None:
            guessed = {**_simplest[repr(self.target)]._finished().metadata, "name": self.src.name}
            self._provisional = self._own(self._assemble(guessed, binary=b""))
        return self._provisional

    def is_provisional(self, metadata: Any) -> bool:
        return self._provisional is not None and self._provisional.metadata is metadata

    def differs_from_provisional(self, fields: set[str]) -> bool:
        """In any of these fields of its metadata."""
        built = self.built()
        guessed = _simplest[repr(self.target)]._finished().metadata
        return built is not None and any(built.metadata.get(name) != guessed.get(name) for name in fields)

    def assembly(self) -> str:
        """The PTX or AMDGCN that its binary was made from. PTX names the real files and lines."""
        if self._started and not self.key:
            return str(self.real().asm[self._stage_names()[-2]])
        return self._numbering.restore_ptx(binaries.assembly_in(self._stored()), self._host.orders.root)

    def with_real_lines(self, text: str) -> str:
        """Of what a worker said about its IR or PTX."""
        return self._numbering.restore(text, self._host.orders.root)

    def record(self, outcome: str, message: str, autotuned: bool) -> Kernel:
        """Its `id` is left to the caller."""
        file, line = sources.definition(self._function)
        record = Kernel(
            id="",
            name=self.src.name,
            file=places.short(file, self._host.orders.root),
            line=self._line_blamed_by_worker() or line + self._failing_line,
            config=sources.config(self.src, self.options, _default_options(self.target)),
            signature=sources.signature(self.src),
            outcome=outcome,
            message=message,
            autotuned=autotuned,
            helpers=helpers.of(self.src, self._host.orders.root),
            shared_bytes=self._real.metadata.shared if self._real else None,
        )
        if (built := self.built()) is None:
            return record
        usage: dict[str, Any] = {"registers": built.registers, "spills": built.spills, "seconds": built.seconds}
        return replace(record, shared_bytes=built.metadata["shared"], **usage)

    def reproducer(self) -> str:
        return standalone.script(self.src, self.target, vars(self.options))

    def _ask(self, request: Compile) -> None:
        self.request, self.key = request, request.key
        self._host.start_compile(request)

    def _workers_failure(self) -> Failure | None:
        outcome = self._host.wait_for_compile(self.key).outcome
        if isinstance(outcome, Failure) and self._back_failure is None:
            self._back_failure = self._numbering.restore_failure(outcome, self._host.orders.root)
        return self._back_failure

    def _line_blamed_by_worker(self) -> int | None:
        """In the kernel's own body: for an error in a function that it calls, the line of the call."""
        failure = self._workers_failure() if self.key else None
        if failure is None:
            return None
        root, (path, first) = self._host.orders.root, sources.definition(self._function)
        file, body = places.short(path, root), range(first + 1, first + len(self.src.fn.src.splitlines()))
        blamed = lines.blamed_in(failure.log, root)
        return next((line for named, line in blamed if named == file and line in body), None)

    def _compile_here(self) -> Any:
        return tritons_own_compile(self.src, target=self.target, options=vars(self.options))

    def _own(self, kernel: Any) -> Any:
        _by_metadata[id(kernel.metadata)] = self
        return kernel

    def _finished(self) -> Built:
        if not self._started:
            self.start()
        if failure := self.compile_failure():
            raise errors.exception_for(failure)
        # Without a worker's outcome, all of the metadata but the options counts as written by the stages.
        return self.built() or Built(_beyond(self._real.metadata, self.options), "", None, None, 0.0)

    def _stored(self) -> bytes:
        self._finished()
        return Path(self._host.wait_for_compile(self.key).binary_path).read_bytes()

    def _binary(self) -> bytes:
        return binaries.binary_in(self._stored())

    def _stage_names(self) -> list[str]:
        backend, language = compiler.make_backend(self.target), getattr(self.src, "language", None)
        return [name for name, _ in pipeline.stages_from(self.src.ext, backend, self.options, language)]

    def _assemble(self, written: dict[str, Any], binary: bytes, keep_files: bool = False) -> Any:
        metadata = {**pipeline.first_metadata(self.target, self.options), **written, "hash": self.key}
        return kernel_objects.make(self.src, metadata, binary, self._host.orders.scratch, keep_files)


def _beyond(metadata: Any, options: Any) -> dict[str, Any]:
    return {name: value for name, value in metadata._asdict().items() if name not in vars(options)}


@functools.cache
def _default_options(target: Any) -> Any:
    return compiler.make_backend(target).parse_options({})
