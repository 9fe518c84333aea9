"""Assembles a kernel's PTX a second time: for another GPU, with another flag, or with another `ptxas`."""

from __future__ import annotations

import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.compiler import compiler

from triton_matrix_probe.compiler import binaries, pipeline
from triton_matrix_probe.compiler.pipeline import CannotDrive
from triton_matrix_probe.contract import ptxas
from triton_matrix_probe.contract.digests import digest_of_bytes
from triton_matrix_probe.contract.messages import Built, Reassembly


def of_stored(path: str, options: Any, how: Reassembly) -> tuple[Built, bytes]:
    """In a worker. `path` is a binary in the compile cache, which holds its PTX too."""
    binary, program = assemble(binaries.assembly_in(Path(path).read_bytes()), options, how)
    return Built({"ptxas": ptxas.version(program)}, digest_of_bytes(binary), None, None, 0.0), binary


def assemble(ptx: str, options: Any, how: Reassembly) -> tuple[bytes, str]:
    """Returns the binary, and the program that made it.

    Triton's own last stage does it, and so picks the `ptxas` and the flags that it would use for that GPU. The command
    is changed on its way out. Triton's switch for unoptimised code will not do: it may also ask for a debug build.
    """
    backend = compiler.make_backend(GPUTarget("cuda", how.capability, 32))
    ((_, last_stage),) = pipeline.stages_from("cubin", backend, options, None)
    programs = []

    def run(command: str | list[str], **settings: Any) -> Any:
        own, *arguments = command.split(" ", 1) if isinstance(command, str) else command  # early Tritons use a shell
        programs.append(how.ptxas or own)
        arguments += [how.flag] if how.flag else []
        if isinstance(command, str):
            return subprocess.run(" ".join([shlex.quote(programs[-1]), *arguments]), **settings)
        return subprocess.run([programs[-1], *arguments], **settings)

    names = backend.add_stages.__globals__
    names["subprocess"] = SimpleNamespace(**{**vars(subprocess), "run": run})
    try:
        binary = last_stage(ptx, {})
    finally:
        names["subprocess"] = subprocess
    if len(programs) != 1:
        raise CannotDrive("this Triton does not call ptxas in the way that we know")
    if not binaries.is_whole(binary):
        raise OSError("the assembler's binary is cut short, as it is on a full disk")
    return binary, programs[0]
