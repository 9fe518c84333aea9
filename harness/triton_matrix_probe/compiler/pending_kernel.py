"""What the probe's `compile` returns: a kernel whose back half is being compiled by a worker."""

from __future__ import annotations

import functools
import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from triton.compiler import compiler

from triton_matrix_probe.compiler import errors, front_end, pipeline, places, sources, standalone
from triton_matrix_probe.compiler.writes import Writes
from triton_matrix_probe.contract.failures import Failure, read_output, tag
from triton_matrix_probe.contract.host_link import HostLink
from triton_matrix_probe.contract.messages import Built
from triton_matrix_probe.contract.records import Kernel

tritons_own_compile = compiler.compile


class Launcher(Protocol):
    """What a tier does with a kernel."""

    def load(self, kernel: PendingKernel) -> Failure | None: ...

    def launch(self, kernel: PendingKernel, grid: Sequence[Any], stream: Any, arguments: Sequence[Any]) -> None: ...


class PendingKernel:
    """Stands in for a `CompiledKernel`. Launching it need not wait; reading anything of it does."""

    # `JITFunction.run` reads these on its way to `run`.
    function = None
    packed_metadata = None

    def __init__(self, host: HostLink, launcher: Launcher, source: Any, target: Any, options: Any) -> None:
        self.src = source
        self.target = target
        self.options = options
        self.key = ""
        self.writes = Writes(anywhere=True)
        self._host = host
        self._launcher = launcher
        self._front_failure: Failure | None = None
        self._failing_line = 0
        self._real: Any = None
        self._started = False

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For a suite's `isinstance`."""
        return compiler.CompiledKernel

    def start(self) -> None:
        """Runs the front end, whose errors are raised at once, and hands the rest to the host."""
        self._started = True
        try:
            if front_end.needs_tritons_own_compile(self.target, vars(self.options)):
                self._real = tritons_own_compile(self.src, target=self.target, options=vars(self.options))
                return
            key, job, self.writes = front_end.make_job(
                self.src, self.target, self.options, self._host.orders.triton_build
            )
        except Exception as error:
            self._front_failure = errors.compile_failure(error, read_output(self._host.output))
            self._failing_line = errors.line_in_kernel(error)
            tag(error, self._front_failure)
            raise
        self.key = key
        self._host.start_compile(key, job)

    def compile_failure(self) -> Failure | None:
        """This and all that follow wait for the worker."""
        if not self.key:
            return self._front_failure
        outcome = self._host.wait_for_compile(self.key).outcome
        return outcome if isinstance(outcome, Failure) else None

    def built(self) -> Built | None:
        """None unless a worker has compiled it."""
        outcome = self._host.wait_for_compile(self.key).outcome if self.key else None
        return outcome if isinstance(outcome, Built) else None

    def load_failure(self) -> Failure | None:
        return self.compile_failure() or self._refusal_to_load

    def needs_scratch(self) -> bool:
        return bool(getattr(self.real().metadata, "global_scratch_size", 0))

    def real(self) -> Any:
        """Triton's own object for the stored binary."""
        if not self._started:
            self.start()
        if failure := self.compile_failure():
            raise errors.exception_for(failure)
        if self._real is None:
            self._real = self._assemble()
        return self._real

    def record(self, outcome: str, message: str, autotuned: bool) -> Kernel:
        """Its `id` is left to the caller."""
        file, line = sources.definition(self.src.fn.fn)
        record = Kernel(
            id="",
            name=self.src.name,
            file=places.short(file, self._host.orders.root),
            line=line + self._failing_line,
            config=sources.config(self.src, self.options, _default_options(self.target)),
            signature=sources.signature(self.src),
            outcome=outcome,
            message=message,
            autotuned=autotuned,
            shared_bytes=self._real.metadata.shared if self._real else None,
        )
        if (built := self.built()) is None:
            return record
        usage: dict[str, Any] = {"registers": built.registers, "spills": built.spills, "seconds": built.seconds}
        return replace(record, shared_bytes=built.metadata["shared"], **usage)

    def reproducer(self) -> str:
        return standalone.script(self.src, self.target, vars(self.options))

    def launch_metadata(self, *_: Any) -> None:
        return None

    def run(self, x: Any, y: Any, z: Any, stream: Any, *rest: Any) -> None:
        _function, _packed, _metadata, _enter_hook, _exit_hook, *arguments = rest
        self._launcher.launch(self, (x, y, z), stream, arguments)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return lambda *arguments, stream=None: self._launcher.launch(
            self, (grid[0], grid[1], grid[2]), stream, arguments
        )

    @functools.cached_property
    def asm(self) -> Mapping[str, Any]:
        """Only the binary is stored. For the other forms, Triton compiles again what is now known to be safe."""
        self.real()
        whole: Mapping[str, Any] = tritons_own_compile(self.src, target=self.target, options=vars(self.options)).asm
        return whole

    def __getattr__(self, name: str) -> Any:
        if name == "result" or name.startswith("__"):  # Triton asks every kernel whether it is a future
            raise AttributeError(name)
        real = self.real()
        if name in ("n_regs", "n_spills", "n_max_threads", "_init_handles"):
            self.load_failure()  # a launch has loaded it, on a real GPU
        return getattr(real, name)

    @functools.cached_property
    def _refusal_to_load(self) -> Failure | None:
        return self._launcher.load(self) if self._started else None

    def _assemble(self) -> Any:
        compiled = self._host.wait_for_compile(self.key)
        assert isinstance(compiled.outcome, Built)
        metadata = {**pipeline.first_metadata(self.target, self.options), **compiled.outcome.metadata, "hash": self.key}
        extension = compiler.make_backend(self.target).binary_ext
        with tempfile.TemporaryDirectory(dir=self._host.orders.scratch) as directory:
            files = {name: os.path.join(directory, name) for name in ("kernel.json", f"kernel.{extension}")}
            with open(files["kernel.json"], "w") as file:
                json.dump(metadata, file, default=vars)
            os.symlink(compiled.binary_path, files[f"kernel.{extension}"])
            return compiler.CompiledKernel(self.src, files, self.key)


@functools.cache
def _default_options(target: Any) -> Any:
    return compiler.make_backend(target).parse_options({})
