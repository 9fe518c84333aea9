"""What the probe's `compile` returns: a kernel whose back half is being compiled by a worker."""

from __future__ import annotations

import functools
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

from triton.compiler import compiler

from triton_matrix_probe.compiler import errors, front_end, pipeline, sources, standalone
from triton_matrix_probe.compiler.writes import Writes
from triton_matrix_probe.contract.failures import Failure, read_output, tag
from triton_matrix_probe.contract.host_link import Host
from triton_matrix_probe.contract.records import Kernel
from triton_matrix_probe.fake_cuda import driver

tritons_own_compile = compiler.compile


class PendingKernel:
    """Stands in for a `CompiledKernel`. Launching it need not wait; reading anything of it does."""

    # `JITFunction.run` reads these on its way to `run`.
    function = None
    packed_metadata = None

    def __init__(self, host: Host, source: Any, target: Any, options: Any, launch: Callable[..., None]) -> None:
        self.src = source
        self.target = target
        self.options = options
        self.key = ""
        self.writes = Writes(anywhere=True)
        self._host = host
        self._launch = launch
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
        self._host.submit(key, job)

    def compile_failure(self) -> Failure | None:
        failure = self._outcome().get("failure")
        return Failure(**failure) if failure else self._front_failure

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
            self._real = self._assemble(self._outcome())
        return self._real

    def record(self, outcome: str, message: str, autotuned: bool) -> Kernel:
        """Its `id` is left to the caller."""
        file, line = sources.definition(self.src.fn.fn)
        built = self._outcome()
        return Kernel(
            id="",
            name=self.src.name,
            file=file,
            line=line + self._failing_line,
            config=sources.config(self.src, self.options, _default_options(self.target)),
            signature=sources.signature(self.src),
            outcome=outcome,
            message=message,
            autotuned=autotuned,
            shared_bytes=self._real.metadata.shared if self._real else built.get("metadata", {}).get("shared"),
            registers=built.get("registers"),
            spills=built.get("spills"),
            seconds=built.get("seconds"),
        )

    def reproducer(self) -> str:
        return standalone.script(self.src, self.target, vars(self.options))

    def launch_metadata(self, *_: Any) -> None:
        return None

    def run(self, x: Any, y: Any, z: Any, stream: Any, *rest: Any) -> None:
        _function, _packed, _metadata, _enter_hook, _exit_hook, *arguments = rest
        self._launch(self, (x, y, z), stream, arguments)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return lambda *arguments, stream=None: self._launch(self, (grid[0], grid[1], grid[2]), stream, arguments)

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

    def _outcome(self) -> dict[str, Any]:
        return self._host.outcome(self.key) if self.key else {}

    @functools.cached_property
    def _refusal_to_load(self) -> Failure | None:
        if not self._started:
            return None
        built = self._outcome()
        driver.utilities.usage = (built.get("registers") or 0, built.get("spills") or 0)
        real = self.real()
        try:
            real._init_handles()
        except Exception as error:
            return errors.launch_failure(error)
        threads, most = real.metadata.num_warps * self.target.warp_size, driver.most_threads(driver.utilities.usage[0])
        if threads > most:  # older Tritons leave this to the launch
            return driver.launch_refused(f"a block of {threads} threads; the limit is {most}")
        return None

    def _assemble(self, built: dict[str, Any]) -> Any:
        metadata = {**pipeline.first_metadata(self.target, self.options), **built["metadata"], "hash": self.key}
        extension = compiler.make_backend(self.target).binary_ext
        with tempfile.TemporaryDirectory(dir=self._host.orders.scratch) as directory:
            files = {name: os.path.join(directory, name) for name in ("kernel.json", f"kernel.{extension}")}
            with open(files["kernel.json"], "w") as file:
                json.dump(metadata, file, default=vars)
            os.symlink(built["binary"], files[f"kernel.{extension}"])  # read by this name, it is no input of the suite
            return compiler.CompiledKernel(self.src, files, self.key)


@functools.cache
def _default_options(target: Any) -> Any:
    return compiler.make_backend(target).parse_options({})
