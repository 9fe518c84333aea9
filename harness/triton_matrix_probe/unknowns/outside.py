"""A file or an environment variable that a tainted statement has written taints the statements that read it."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from triton_matrix_probe.unknowns import flow, holders

# These keep caches of their own, whichever statement sets them to work.
_HOUSEKEEPERS = re.compile(r"(triton|importlib|torch\._\w+)(\.|$)")


def _is_the_suites_doing() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and not flow.is_the_suites(frame):
        if _HOUSEKEEPERS.match(str(frame.f_globals.get("__name__"))):
            return False
        frame = frame.f_back
    return frame is not None


def _note_write(name: str, replaces: bool) -> None:
    if replaces:
        holders.outside.pop(name, None)
    if (taint := flow.of_running_statement()) and _is_the_suites_doing():
        holders.taint_outside(name, flow.escaping(taint))


def _note_read(name: str) -> None:
    if name in holders.outside and _is_the_suites_doing():
        for guess in holders.outside[name]:
            flow.introduce(guess)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("os.putenv", "os.unsetenv"):
        _note_write(os.fsdecode(arguments[0]), replaces=True)
    elif event == "open" and (path := holders.path_of(arguments[0])):
        flags = arguments[2]
        if flags & (os.O_WRONLY | os.O_RDWR):
            _note_write(path, replaces=bool(flags & os.O_TRUNC))
        if not flags & os.O_WRONLY:
            _note_read(path)


def _saving(save: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.save` opens its file in C++."""

    @functools.wraps(save)
    def function(obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        if path := holders.path_of(f):
            _note_write(path, replaces=True)
        return save(obj, f, *args, **kwargs)

    return function


def install() -> None:
    get_variable = os._Environ.__getitem__

    def get_and_note(variables: Any, name: Any) -> Any:
        _note_read(name)
        return get_variable(variables, name)

    os._Environ.__getitem__ = get_and_note  # type: ignore[method-assign]
    torch.save = _saving(torch.save)
    sys.addaudithook(_audit)
