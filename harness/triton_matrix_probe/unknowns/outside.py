"""A file or an environment variable that a tainted statement has written taints the statements that read it.

Another process may read any of them, and is not followed.
"""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.guess_log import CLEAN
from triton_matrix_probe.unknowns import disk, flow, guesses, holders, triton_cache
from triton_matrix_probe.unknowns.following import escaping
from triton_matrix_probe.unknowns.frames import is_the_suites

# These keep caches of their own, whichever statement sets them to work.
_HOUSEKEEPERS = re.compile(r"(triton|importlib|torch\._\w+)(\.|$)")


def _is_the_suites_doing() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and not is_the_suites(frame):
        if _HOUSEKEEPERS.match(str(frame.f_globals.get("__name__"))):
            return False
        frame = frame.f_back
    return frame is not None


def _note_write(name: str, replaces: bool) -> None:
    if replaces:
        holders.outside.pop(name, None)
    if (taint := flow.of_running_statement()) and _is_the_suites_doing():
        holders.taint_outside(name, escaping(taint))


def _note_read(name: str) -> None:
    if holders.outside and (taint := holders.of_outside(name)) and _is_the_suites_doing():
        for guess in taint:
            flow.introduce(guess)


def _note_new_name(old: str, new: str) -> None:
    """For a file, or for a folder and all that is in it."""
    for name, taint in list(holders.outside.items()):
        if old and new and f"{name}{os.sep}".startswith(f"{old}{os.sep}"):
            holders.taint_outside(new + name[len(old) :], taint)


def _note_process() -> None:
    saved = CLEAN.union(*holders.outside.values())
    taint = flow.of_running_statement() | {guess for guess in saved if not guess.reading}
    if not taint or not _is_the_suites_doing():
        return
    attempt.current().guess_log.unfollowed |= escaping(taint)
    if any(guess.varies and guess.kind is not bool for guess in taint):
        guesses.note_unproven("a guess at values that no kernel computed may have reached another process")


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("os.putenv", "os.unsetenv"):
        _note_write(os.fsdecode(arguments[0]), replaces=True)
        if event == "os.putenv":
            triton_cache.note_variable(os.fsdecode(arguments[0]), arguments[1])
    elif event in ("os.listdir", "os.scandir"):
        if triton_cache.holds(arguments[0]) and _is_the_suites_doing():
            triton_cache.note_listing()
    elif event in ("os.rename", "os.link", "os.symlink"):
        _note_new_name(disk.path_of(arguments[0]), disk.path_of(arguments[1]))
    elif event in ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"):
        _note_process()
    elif event == "open" and (path := disk.path_of(arguments[0])):
        flags = arguments[2]
        if flags & (os.O_WRONLY | os.O_RDWR):
            _note_write(path, replaces=bool(flags & os.O_TRUNC))
        elif triton_cache.holds(path) and _is_the_suites_doing():
            triton_cache.note_search(path)
        if not flags & os.O_WRONLY:
            _note_read(path)


def _saving(save: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.save` opens its file in C++."""

    @functools.wraps(save)
    def function(obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        if path := disk.path_of(f):
            _note_write(path, replaces=True)
        return save(obj, f, *args, **kwargs)

    return function


def install() -> None:
    get_variable, start = os._Environ.__getitem__, BaseProcess.start

    def get_and_note(variables: Any, name: Any) -> Any:
        _note_read(name)
        return get_variable(variables, name)

    def start_and_note(process: BaseProcess) -> None:  # its way of spawning raises no audit event
        _note_process()
        start(process)

    BaseProcess.start = start_and_note  # type: ignore[method-assign,assignment]
    os._Environ.__getitem__ = get_and_note  # type: ignore[method-assign]
    torch.save = _saving(torch.save)
    triton_cache.install()
    sys.addaudithook(_audit)
