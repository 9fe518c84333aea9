"""Notices when a suite first looks beyond what the host has digested. No later result may serve a resumed run.

Another process, a server and native code other than torch's and numpy's can look anywhere, so using one counts too.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from os.path import dirname, exists, realpath
from typing import Any, NoReturn

import torch
import triton

import triton_matrix_probe
from triton_matrix_probe.contract.bounds import Bounds
from triton_matrix_probe.runner.files import askers, file_calls
from triton_matrix_probe.runner.files.file_calls import Use

_UNSEEN = frozenset(
    [
        *("os.fork", "os.forkpty", "os.system", "os.exec", "os.posix_spawn", "subprocess.Popen"),
        *("socket.connect", "socket.sendto", "socket.getaddrinfo", "ctypes.dlopen", "sqlite3.connect"),
    ]
)
_OF_THE_MACHINE = ("/proc/", "/sys/", "/dev/null/", "/dev/urandom/")
# pytest loads these for the suite: plugins, test files and settings.
_OF_THE_SUITE = (".py", ".pyc", ".ini", ".toml", ".cfg")


def watch(bounds: Bounds, scratch: str, mirrors: str) -> None:
    """`scratch` starts empty, but for `mirrors`, which leads to the user's own files."""
    watcher = _Watcher(bounds, scratch, mirrors)
    file_calls.listen(watcher.look)
    # The import system, and whoever took a function before we did, go past `file_calls.listen`.
    file_calls.on_event("open", watcher.opens)
    for event in ("os.listdir", "os.scandir"):
        file_calls.on_event(event, functools.partial(watcher.look_at_any, use=Use.LIST))
    for event in _UNSEEN:
        file_calls.on_event(event, watcher.goes_unseen)
    file_calls.on_event("import", watcher.imports)
    sys.path_hooks.insert(0, _show_import_folder)


def _show_import_folder(folder: str) -> NoReturn:
    """The import system tries a folder that is not there without any other sign."""
    file_calls.show(folder, Use.LIST)
    raise ImportError


class _Watcher:
    def __init__(self, bounds: Bounds, scratch: str, mirrors: str) -> None:
        self._bounds = bounds
        self._digested = bounds.paths()
        self._crossed = False
        self._within: set[tuple[str, Use]] = set()
        self._mirrors = askers.prefixes(mirrors)
        # What is installed is covered by the environment's fingerprint.
        installed = [entry for entry in sys.path if os.path.basename(entry) in ("site-packages", "dist-packages")]
        ours = [scratch, *triton_matrix_probe.__path__, *triton.__path__, *torch.__path__]
        self._steady = (*askers.prefixes(askers.STANDARD_LIBRARY, *installed, *ours), *_OF_THE_MACHINE)

    def look(self, path: str, use: Use) -> str:
        reads = use not in (Use.WRITE, Use.REPLACE)
        if not reads or self._crossed or (path, use) in self._within:
            return path
        # The stack comes last. Importing Dynamo examines every module's folders from hundreds of frames down.
        if self._is_within(path, use):
            self._within.add((path, use))
        elif askers.suite_asks():
            self._cross()
        return path

    def look_at_any(self, path: Any, use: Use) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            with contextlib.suppress(ValueError, FileNotFoundError):  # as the call itself will say
                self.look(file_calls.absolute(path), use)

    def opens(self, path: Any, _: Any, flags: int) -> None:
        if self._crossed or flags & os.O_ACCMODE == os.O_WRONLY:
            return
        self.look_at_any(path, Use.READ)
        is_loaded = str(path).endswith(_OF_THE_SUITE) and not str(path).startswith(self._mirrors) and exists(path)
        if is_loaded and not self._is_within(file_calls.absolute(path), Use.READ):
            self._cross()

    def goes_unseen(self, *_: Any) -> None:
        if not self._crossed and askers.suite_asks():
            self._cross()

    def imports(self, _: str, extension: str | None, *__: Any) -> None:
        if extension is not None and not askers.only_passes_on(extension):
            self.goes_unseen()

    def _cross(self) -> None:
        self._crossed = True
        self._bounds.cross()

    def _is_within(self, path: str, use: Use) -> bool:
        if path.startswith(self._mirrors):
            return False
        # Bytecode is read in place of its source.
        real = realpath(path.removeprefix(sys.pycache_prefix or "").partition("/__pycache__")[0])
        if f"{real}/".startswith(self._steady):
            return True
        above = real.rstrip("/") + "/"  # resolving a path examines each folder above it
        while not exists(real):
            real = dirname(real)
        if real in self._digested:
            return True
        return use is not Use.LIST and any(known.startswith(above) for known in (*self._steady, *self._digested))
