"""NVIDIA's management library for a virtual GPU, as Python code sees it through ctypes."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from typing import Any

from triton_matrix_probe.fake_cuda.device import fact
from triton_matrix_probe.runner.journal import Journal, Note
from triton_matrix_probe.runner.processes import tool_answers

_SUCCESS, _INVALID_ARGUMENT, _NOT_SUPPORTED = 0, 2, 3


class Nvml:
    """Its functions return a status, and answer through what `ctypes.byref` was given."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not name.startswith("nvml"):
            raise AttributeError(name)
        answer = getattr(self, "_" + re.sub(r"^nvml|_v\d$", "", name), None)

        def function(*arguments: Any) -> Any:
            if answer is None:
                self._journal.write(Note(undecidable=f"it calls {name}, which only a real GPU can answer"))
                return _NOT_SUPPORTED
            return answer(*(getattr(each, "_obj", each) for each in arguments)) or _SUCCESS

        return function

    def _Init(self, *flags: Any) -> None:
        pass

    _InitWithFlags = _Shutdown = _Init

    def _ErrorString(self, status: Any) -> bytes:
        return b"Unknown Error"

    def _SystemGetDriverVersion(self, text: Any, size: Any) -> None:
        self._journal.write(Note(unreliable="it asks for the driver's version, and a virtual GPU has no driver"))
        text.value = tool_answers.NVIDIA_DRIVER.encode()

    def _DeviceGetCount(self, count: Any) -> None:
        count.value = 1

    def _DeviceGetHandleByIndex(self, index: Any, handle: Any) -> int:
        ctypes.c_void_p.from_buffer(handle).value = 1
        return _INVALID_ARGUMENT if getattr(index, "value", index) else _SUCCESS

    def _DeviceGetName(self, handle: Any, text: Any, size: Any) -> None:
        text.value = fact("name").encode()

    def _DeviceGetUUID(self, handle: Any, text: Any, size: Any) -> None:
        text.value = tool_answers.UUID.encode()

    def _DeviceGetCudaComputeCapability(self, handle: Any, major: Any, minor: Any) -> None:
        major.value, minor.value = divmod(int(fact("arch").removeprefix("sm_")), 10)

    def _DeviceGetMemoryInfo(self, handle: Any, memory: Any) -> None:
        self._journal.write(Note(unreliable="it asks how much memory is in use, and a virtual GPU uses none"))
        memory.total = memory.free = fact("memory_bytes")
