"""Shows each path that Python code is about to use to our listeners, which may put another in its place.

Suites mock the functions of `os.path`, so listeners import those that they need by name.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import os
import pathlib
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from enum import Enum, auto
from os import getcwd
from os.path import dirname, isabs, join
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import torch

_PATH_TYPES = (str, bytes, os.PathLike)
_WRITING_MODES = frozenset("wax+")
_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT

# Events of our own, which come with absolute paths, and before the listeners are shown those.
MOVING = "moving"  # a source and a destination
CONNECTING = "connecting"  # to a database, to write


class Use(Enum):
    READ = auto()  # or ask whether it exists
    LIST = auto()
    EXAMINE = auto()  # without following a link
    WRITE = auto()
    REPLACE = auto()  # the name comes or goes, and what it led to is not touched


# It gets an absolute path, and returns the one to use.
Listener = Callable[[str, Use], str]

# Source files of ours whose wrappers only pass the suite's call on.
relays: set[str] = set()

_listeners: list[Listener] = []
_handlers: dict[str, list[Callable[..., None]]] = {}
_state = threading.local()


def listen(listener: Listener) -> None:
    if not _listeners:
        _intercept()
    _listeners.append(listener)


def on_event(event: str, handler: Callable[..., None]) -> None:
    """For an audit event, whose arguments it gets. Python raises so many that one hook serves them all."""
    if not _handlers:
        sys.addaudithook(_audit)
    _handlers.setdefault(event, []).append(handler)


def announce(event: str, *arguments: Any) -> None:
    """One that Python does not raise. As with any, the listeners do not hear of what its handlers do."""
    _audit(event, arguments)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _handlers or getattr(_state, "busy", False):
        return
    _state.busy = True
    try:
        for handler in _handlers[event]:
            handler(*arguments)
    finally:
        _state.busy = False


def absolute(path: Any) -> str:
    name = os.fsdecode(path)
    return name if isabs(name) else join(getcwd(), name)


def show(path: Any, use: Use) -> Any:
    """Returns the path to use. Listeners do not hear of their own calls."""
    if getattr(_state, "busy", False) or not isinstance(path, _PATH_TYPES):
        return path
    _state.busy = True
    try:
        given = chosen = absolute(path)
        for listener in _listeners:
            chosen = listener(chosen, use)
        return path if chosen == given else chosen
    except (ValueError, FileNotFoundError):  # a bad path, or no working directory, as the call itself will say
        return path
    finally:
        _state.busy = False


def callers() -> Iterator[str]:
    """The source files of the stack, from the innermost frame that is not a listener's, less those that relay."""
    frame: Any = sys._getframe(1)
    here = dirname(__file__)
    while frame and dirname(frame.f_code.co_filename) == here:
        frame = frame.f_back
    while frame:
        if frame.f_code.co_filename not in relays:
            yield frame.f_code.co_filename
        frame = frame.f_back


class _Intercepted:
    """Like the built-in function that it stands for, it does not become a method when a class holds it."""

    def __init__(self, module: str, function: Any, uses: dict[str, Use | None]) -> None:
        """`uses` has the leading parameters. Those that are no paths have None."""
        functools.update_wrapper(self, function)
        self.__module__ = module  # where pickle looks for it
        self._function, self._uses = function, uses

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        is_relative = options and any(name.endswith("dir_fd") and at is not None for name, at in options.items())
        if is_relative or getattr(_state, "busy", False):
            return self._function(*arguments, **options)
        given = list(arguments)
        named = {**dict(zip(self._uses, given)), **options}
        if self._uses.get("src") and all(isinstance(named.get(name), _PATH_TYPES) for name in ("src", "dst")):
            announce(MOVING, absolute(named["src"]), absolute(named["dst"]))
        writes = not _WRITING_MODES.isdisjoint(str(named.get("mode", ""))) or named.get("flags", 0) & _WRITING_FLAGS
        for position, (name, use) in enumerate(self._uses.items()):
            if use and name in named:
                path = show(named[name], Use.WRITE if writes else use)
                if position < len(given):
                    given[position] = path
                else:
                    options[name] = path
        try:
            return self._function(*given, **options)
        except OSError as error:
            if error.errno != errno.EXDEV or given == list(arguments) or self._function.__name__ == "link":
                raise
        # A listener has put one of a rename's two paths on another disk.
        shutil.copy2(*given)
        return os.unlink(given[0])

    def __reduce__(self) -> str:
        return str(self._function.__name__)


def _intercept() -> None:
    builtins.open = io.open = _Intercepted("io", io.open, {"file": Use.READ, "mode": None})
    of_os: dict[str, dict[str, Use | None]] = {
        "open": {"path": Use.READ, "flags": None},
        **{name: {"path": Use.READ} for name in ("stat", "access", "readlink", "mkdir", "chdir")},
        **{name: {"path": Use.LIST} for name in ("listdir", "scandir")},
        "lstat": {"path": Use.EXAMINE},
        "symlink": {"src": None, "dst": Use.REPLACE},
        **{name: {"path": Use.WRITE} for name in ("truncate", "chmod", "utime")},
        **{name: {"path": Use.REPLACE} for name in ("remove", "unlink", "rmdir")},
        **{name: {"src": Use.EXAMINE, "dst": Use.REPLACE} for name in ("rename", "replace", "link")},
    }
    accessor = getattr(pathlib, "_NormalAccessor", None)  # before Python 3.11, it keeps its own references
    for name, uses in of_os.items():
        original = getattr(os, name)
        intercepted = _Intercepted("os", original, uses)
        setattr(os, name, intercepted)
        for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if original in abilities:
                abilities.add(intercepted)
        if accessor and vars(accessor).get(name) is original:
            setattr(accessor, name, intercepted)
    if accessor and sys.version_info >= (3, 10):
        accessor.open = io.open
    # These open their files in C++.
    torch.save = _Intercepted("torch", torch.save, {"obj": None, "f": Use.WRITE})
    torch.load = _Intercepted("torch", torch.load, {"f": Use.READ})
    torch.from_file = _Intercepted("torch", torch.from_file, {"filename": Use.READ})
    with contextlib.suppress(ImportError):  # a Python can be built without it
        import sqlite3.dbapi2

        sqlite3.connect = sqlite3.dbapi2.connect = _connecting(sqlite3.connect)


def _connecting(connect: Any) -> Any:
    @functools.wraps(connect)
    def connect_to_shown(database: Any, *arguments: Any, **options: Any) -> Any:
        name = os.fsdecode(database)
        is_uri = name.startswith("file:")
        path, query = (unquote(urlsplit(name).path), urlsplit(name).query) if is_uri else (name, "")
        if path not in ("", ":memory:") and "mode=memory" not in query:
            writes = "mode=ro" not in query
            if writes:
                announce(CONNECTING, absolute(path))
            path = show(path, Use.WRITE if writes else Use.READ)
            database = f"file:{quote(path)}?{query}" if is_uri else path
        return connect(database, *arguments, **options)

    return connect_to_shown
