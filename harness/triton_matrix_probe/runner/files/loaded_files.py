"""Lists the source files that a suite runs from outside its project, and the data that it uses in or near it."""

from __future__ import annotations

import contextlib
import os
import sys
from os.path import dirname, isfile, join, normpath, realpath, relpath
from typing import Any

import triton_matrix_probe
from triton_matrix_probe.contract.messages import Orders
from triton_matrix_probe.contract.records import WRITTEN
from triton_matrix_probe.runner.files import file_calls
from triton_matrix_probe.runner.files.file_calls import Use

_INSTALLED = ("/site-packages/", "/dist-packages/")


def note(orders: Orders) -> None:
    """In the file `orders.loaded_files`, which all the processes of a cell append to.

    A file that the suite writes is listed behind `WRITTEN`.
    """
    root = realpath(orders.root)
    known = tuple(f"{realpath(folder)}/" for folder in (root, orders.scratch, dirname(os.__file__)))
    nearby = tuple(f"{folder}/" for folder in (root, dirname(root)))
    # Python may lie in the project or beside it, or the project in Python's folder.
    pythons = [f"{folder}/" for folder in (sys.prefix, sys.base_prefix) if not f"{root}/".startswith(f"{folder}/")]
    not_data = (f"{orders.scratch}/", f"{triton_matrix_probe.__path__[0]}/", *pythons)
    listed: set[str] = set()

    def add(file: str) -> None:
        if file not in listed:
            listed.add(file)
            descriptor = os.open(orders.loaded_files, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.write(descriptor, os.fsencode(file) + b"\0")
            os.close(descriptor)

    def note_code(code: Any) -> None:
        name = getattr(code, "co_filename", "")
        if name.endswith(".py") and not _is_installed(name) and isfile(name) and not realpath(name).startswith(known):
            add(realpath(name))

    def as_own(path: str) -> str:
        """Its name for the host, or "" if it is no file of the suite."""
        name = normpath(path)
        if name.endswith(".pyc") or _is_installed(name) or name.startswith(not_data):
            return ""
        if name.startswith(f"{orders.root}/"):
            return name
        if name.startswith(nearby) or any(name.startswith(f"{entry}/") for entry in sys.path if entry):
            return join(orders.root, relpath(name, root))  # the host may know the project by a link
        return ""

    def note_data(path: Any, _: Any, flags: int) -> None:
        if isinstance(path, int) or flags & os.O_ACCMODE != os.O_RDONLY:
            return
        with contextlib.suppress(FileNotFoundError):  # there is no working directory, as the call itself will say
            if (name := as_own(file_calls.absolute(path))) and not name.endswith(".py"):
                add(name)

    def note_writing(path: str, use: Use) -> str:
        if use in (Use.WRITE, Use.REPLACE) and (name := as_own(path)):
            add(WRITTEN + name)
        return path

    file_calls.listen(note_writing)
    file_calls.on_event("exec", note_code)
    file_calls.on_event("open", note_data)


def _is_installed(file: str) -> bool:
    return any(part in file for part in _INSTALLED)
