"""Watches what a suite reads, so that the host knows when its results still hold, and which processes it starts."""

from __future__ import annotations

import multiprocessing
import multiprocessing.process
import os
import re
import shutil
import sys
import threading
from typing import Any

from triton_matrix_probe.contract.failures import NeedsRealGpu
from triton_matrix_probe.fake_cuda import device

# "python" if the present test started Python, and "script" if it started something that might.
children: set[str] = set()

OWN_THREADS = "triton-matrix"  # what threads of this name do is not the suite's doing

_EVENTS = frozenset(["open", "os.fork", "os.forkpty", "os.system", "subprocess.Popen", "os.posix_spawn"])
_PYTHON = re.compile(r"(^|[\s/])(python[\d.]*|pytest|torchrun)(\s|$)|\.py(\s|$)")
_SHELL = re.compile(r"(ba|da|z)?sh|env|make|uvx?|mpirun|srun")

_read: set[str] = set()
_written: set[str] = set()
_reported: set[str] = set()
_modules_seen = 0
_ignored: tuple[str, ...] = ("/proc/", "/sys/", "/dev/")


def watch(ignoring: str, real_gpu: bool) -> None:
    global _ignored
    _ignored += (ignoring, os.environ.get("TRITON_CACHE_DIR", ignoring), sys.pycache_prefix or ignoring)
    sys.addaudithook(_audit)
    start = multiprocessing.process.BaseProcess.start

    def start_and_note(process: Any) -> None:  # its way of spawning raises no audit event
        children.add("python")
        if not real_gpu and (process._start_method or multiprocessing.get_start_method()) != "fork":
            raise NeedsRealGpu("a spawned process has no virtual GPU")  # each would first spend seconds on imports
        start(process)

    multiprocessing.process.BaseProcess.start = start_and_note  # type: ignore[method-assign,assignment]


def news() -> dict[str, Any]:
    """The files that were read since the last call, and all facts of the GPU that have been."""
    global _modules_seen
    if len(sys.modules) != _modules_seen:
        _modules_seen = len(sys.modules)
        files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        _read.update(file for file in files if isinstance(file, str) and os.path.isabs(file))
    fresh = {path for path in _read - _reported - _written if not path.startswith(_ignored)}
    _reported.update(_read)
    _read.clear()
    return {"files": sorted(fresh), "facts": sorted(device.facts_read)}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or threading.current_thread().name.startswith(OWN_THREADS):
        return
    if event == "open":
        path, _, flags = arguments
        if not isinstance(path, int) and "__pycache__" not in (path := os.fsdecode(path)) and not os.path.isdir(path):
            (_written if flags & (os.O_TRUNC | os.O_EXCL | os.O_APPEND) else _read).add(os.path.abspath(path))
    elif event in ("os.fork", "os.forkpty"):
        children.add("python")
    elif event == "os.system":
        _started(["sh", arguments[0]])
    else:
        _started(arguments[1])


def _started(command: Any) -> None:
    words = [os.fsdecode(word) for word in ([command] if isinstance(command, (str, bytes, os.PathLike)) else command)]
    if not words:
        return
    shell = _SHELL.fullmatch(os.path.basename(words[0]))
    if _PYTHON.search(" ".join(words) if shell else words[0]):
        children.add("python")
    elif shell or _is_script(words[0]):
        children.add("script")


def _is_script(program: str) -> bool:
    try:
        with open(shutil.which(program) or program, "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False
