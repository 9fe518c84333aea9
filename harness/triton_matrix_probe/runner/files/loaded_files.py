"""Lists the source files that a suite runs from outside its project, by whatever path it has found them."""

from __future__ import annotations

import os
from os.path import isfile, realpath
from typing import Any

from triton_matrix_probe.contract.messages import Orders
from triton_matrix_probe.runner.files import file_calls

_INSTALLED = ("/site-packages/", "/dist-packages/")


def note(orders: Orders) -> None:
    """In the file `orders.loaded_files`, which all the processes of a cell append to."""
    known = tuple(f"{realpath(folder)}/" for folder in (orders.root, orders.scratch, os.path.dirname(os.__file__)))

    def note_code(code: Any) -> None:
        name = getattr(code, "co_filename", "")
        if not name.endswith(".py") or any(part in name for part in _INSTALLED) or not isfile(name):
            return
        if not realpath(name).startswith(known):
            descriptor = os.open(orders.loaded_files, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.write(descriptor, os.fsencode(realpath(name)) + b"\0")
            os.close(descriptor)

    file_calls.on_event("exec", note_code)
