"""Notes in the attempt which other processes a test starts. Those have no virtual GPU."""

from __future__ import annotations

import multiprocessing
import multiprocessing.process
import os
import re
import shutil
import sys
import threading
from typing import Any

from triton_matrix_probe import attempt
from triton_matrix_probe.contract.failures import NeedsRealGpu
from triton_matrix_probe.fake_cuda.driver import OWN_THREADS

_EVENTS = frozenset(["os.fork", "os.forkpty", "os.system", "subprocess.Popen", "os.posix_spawn"])
_PYTHON = re.compile(r"(^|[\s/])(python[\d.]*|pytest|torchrun)(\s|$)|\.py(\s|$)")
_SHELL = re.compile(r"(ba|da|z)?sh|env|make|uvx?|mpirun|srun")


def watch() -> None:
    sys.addaudithook(_audit)
    start = multiprocessing.process.BaseProcess.start

    def start_and_note(process: Any) -> None:  # its way of spawning raises no audit event
        attempt.current().started_python = True
        if (process._start_method or multiprocessing.get_start_method()) != "fork":
            raise NeedsRealGpu("a spawned process has no virtual GPU")  # each would first spend seconds on imports
        start(process)

    multiprocessing.process.BaseProcess.start = start_and_note  # type: ignore[method-assign,assignment]


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or threading.current_thread().name.startswith(OWN_THREADS):
        return
    if event in ("os.fork", "os.forkpty"):
        attempt.current().started_python = True
    elif event == "os.system":
        _note_command(["sh", arguments[0]])
    else:
        _note_command(arguments[1])


def _note_command(command: Any) -> None:
    if isinstance(command, (str, bytes, os.PathLike)):
        command = [command]
    words = [os.fsdecode(word) for word in command]
    if not words:
        return
    through_shell = _SHELL.fullmatch(os.path.basename(words[0]))
    if _PYTHON.search(" ".join(words) if through_shell else words[0]):
        attempt.current().started_python = True
    elif through_shell or _is_script(words[0]):
        attempt.current().started_script = True


def _is_script(program: str) -> bool:
    try:
        with open(shutil.which(program) or program, "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False
