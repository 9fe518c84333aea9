"""Notices when a suite first changes something that other runners can see: a file or a port, or starts a program."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from triton_matrix_probe.runner.files import askers, file_calls
from triton_matrix_probe.runner.files.file_calls import Use

_OPENS_A_STORE = "store"
_MAY_CHANGE_ANYTHING = ("os.fork", "os.forkpty", "os.system", "os.posix_spawn", "subprocess.Popen", "socket.bind")


def watch(mark: str, scratch: str) -> None:
    """Makes the file `mark` then. What lies under `scratch` is this runner's own."""
    own = askers.prefixes(scratch, os.devnull, *filter(None, [sys.pycache_prefix]))
    is_marked = False

    def changes(*_: Any) -> None:
        nonlocal is_marked
        if not is_marked and askers.suite_asks():
            is_marked = True
            os.close(os.open(mark, os.O_WRONLY | os.O_CREAT))

    def uses(path: str, use: Use) -> str:
        if use in (Use.WRITE, Use.REPLACE) and not f"{path}/".startswith(own) and "/__pycache__" not in path:
            changes()
        return path

    def makes_folder(path: Any, *_: Any) -> None:
        uses(file_calls.absolute(path), Use.REPLACE)

    file_calls.listen(uses)
    file_calls.on_event("os.mkdir", makes_folder)
    for event in (*_MAY_CHANGE_ANYTHING, _OPENS_A_STORE):
        file_calls.on_event(event, changes)
    if torch.distributed.is_available():
        _announce_stores()


def _announce_stores() -> None:
    """A process group meets at a port or in a file, which torch opens in C++."""

    def announcing(open_store: Callable[..., None]) -> Callable[..., None]:
        def announce_and_open(*arguments: Any, **options: Any) -> None:
            file_calls.announce(_OPENS_A_STORE)
            open_store(*arguments, **options)

        return announce_and_open

    for store in (torch.distributed.TCPStore, torch.distributed.FileStore):
        store.__init__ = announcing(store.__init__)
