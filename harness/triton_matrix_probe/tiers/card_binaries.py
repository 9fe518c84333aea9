"""Gives the real card its own machine code for a kernel's PTX, as the driver is about to load the target's.

The two are swapped nowhere else. So the suite, Triton's cache and Inductor's only ever hold the target's binary, under
the target's key.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from triton.compiler.compiler import CompiledKernel, IRSource

from triton_matrix_probe.compiler import binaries, errors, reassembly
from triton_matrix_probe.contract.failures import Failure, tag
from triton_matrix_probe.contract.host_link import HostLink
from triton_matrix_probe.contract.messages import Reassembly
from triton_matrix_probe.contract.records import Gpu
from triton_matrix_probe.fake_cuda import driver, limits

_PROCESSOR_ID = re.compile(r"%n?smid\b")

# Is told why the card cannot take a kernel that the target would. It raises.
Refuse = Callable[[str], NoReturn]


@dataclass(frozen=True)
class _Origin:
    key: str
    metadata: Any
    ptx: str | None  # if Triton compiled it in this process


class CardBinaries:
    def __init__(self, host: HostLink, card: Gpu, refuse: Refuse) -> None:
        self._host = host
        self._card = card
        self._refuse = refuse
        self._has_more_processors = card.processors > host.orders.target.processors
        self._origins: dict[bytes, _Origin] = {}  # by the target's binary

    def install(self) -> None:
        CompiledKernel.__init__ = self._noting_origin(CompiledKernel.__init__)
        for utilities in driver.backend_classes("Utils"):
            utilities.__init__ = self._swapping(utilities.__init__)

    def _noting_origin(self, construct: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(construct)
        def construct_and_note(kernel: Any, *args: Any, **kwargs: Any) -> None:
            construct(kernel, *args, **kwargs)
            self._origins.setdefault(kernel.kernel, _Origin(kernel.hash, kernel.metadata, kernel.asm.get("ptx")))
            # The launches of every other kernel are checked against the target.
            is_cooperative = getattr(kernel.metadata, "launch_cooperative_grid", False)
            if is_cooperative and isinstance(kernel.src, IRSource) and self._has_more_processors:
                self._refuse(f"{kernel.name} is a cooperative kernel from a file of IR, and the card holds more blocks")

        return construct_and_note

    def _swapping(self, construct: Callable[[Any], None]) -> Callable[[Any], None]:
        def construct_and_swap(utilities: Any) -> None:
            construct(utilities)
            utilities.load_binary = functools.partial(self._load, utilities.load_binary)

        return construct_and_swap

    def _load(self, load: Callable[..., Any], name: str, binary: bytes, shared: int, device: int) -> Any:
        """Triton has checked the target's shared memory by now, and goes on to check its threads by what this says."""
        if not binaries.suits(binary, limits.capability()):
            error = RuntimeError("Triton Error [CUDA]: no kernel image is available for execution on the device")
            raise tag(error, errors.launch_failure(error))
        if shared > self._card.shared_bytes:
            self._refuse(f"{name} needs {shared:,} bytes of shared memory, and it has {self._card.shared_bytes:,}")
        if self._has_more_processors and _PROCESSOR_ID.search(self._ptx_of(binary)):
            self._refuse(f"{name} asks which multiprocessor it is on, and the card has more of them")
        how = self._host.orders.reassembly
        if how is None:
            return load(name, binary, shared, device)
        module, function, *usage = load(name, self._for_card(name, binary, how), shared, device)
        registers, spills = binaries.registers_and_spills(binary)
        of_target = [registers or 0, spills or 0, limits.most_threads(registers or 0)]
        return module, function, *of_target[: len(usage)], *usage[len(of_target) :]

    def _ptx_of(self, binary: bytes) -> str:
        origin = self._origins.get(binary)
        if origin is None:
            return ""
        compiled = self._host.answer_to(origin.key)
        return binaries.assembly_in(Path(compiled.binary_path).read_bytes()) if compiled else origin.ptx or ""

    def _for_card(self, name: str, binary: bytes, how: Reassembly) -> bytes:
        origin = self._origins.get(binary)
        compiled = origin and self._host.answer_to(origin.key)
        if compiled and compiled.reassembled:
            outcome = compiled.reassembled.outcome
            if not isinstance(outcome, Failure):
                return Path(compiled.reassembled.binary_path).read_bytes()
        elif origin and origin.ptx:
            try:
                return reassembly.assemble(origin.ptx, origin.metadata, how)[0]
            except Exception as error:
                outcome = errors.compile_failure(error, "")
        else:
            self._refuse(f"{name} came as a binary for the target, without its PTX")
        if outcome.kind == "host":
            raise errors.exception_for(outcome)
        self._refuse(f"{name} could not be assembled for the card: {outcome.message}")
