"""Builds the C modules of Triton's driver, its utilities and its launchers, against the stand-in library.

Triton still writes their source, caches them and loads them. They are linked to another library than Triton meant, so
they get other keys in its cache, and a run on a real GPU never finds one.
"""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from triton.runtime import build
from triton.runtime.cache import get_cache_manager

from triton_matrix_probe.contract.digests import digest, digest_of_file
from triton_matrix_probe.contract.failures import Failure, ending, host_fault, one_line, shorten, tag
from triton_matrix_probe.fake_cuda import driver_library

OWN_THREADS = "triton-matrix"  # what threads of this name do is not the suite's doing

# Optimising would double the time of a build, and no launch here is in a hurry.
_FLAGS = ("-O0", "-fPIC", "-pipe", "-Werror=implicit-function-declaration")

_for_stand_in: ContextVar[bool] = ContextVar("for_stand_in", default=False)


class CannotBuildError(Exception):
    """This machine lacks something that building Triton's driver takes."""


def for_stand_in(function: Callable[..., Any]) -> Callable[..., Any]:
    """What Triton builds during a call of this is for the virtual GPU. A suite's own modules are left alone."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        token = _for_stand_in.set(True)
        try:
            return function(*args, **kwargs)
        finally:
            _for_stand_in.reset(token)

    return wrapper


def install(backend: dict[str, Any]) -> None:
    """`backend` holds the names in the vendor's `driver.py`."""
    builder = _Builder(Path(backend["__file__"]).parent)
    driver_library.load(builder.library())
    replacements: dict[str, Callable[..., Any]] = {
        "_build": builder.module,
        "get_cache_manager": builder.cache,
        "library_dirs": lambda: [],
        "_get_path_to_hip_runtime_dylib": lambda: driver_library.NAME,
    }
    for names in (backend, vars(build)):  # Building moved from the one to the other.
        for name in replacements.keys() & names.keys():
            names[name] = _either(replacements[name], names[name])


def _either(ours: Callable[..., Any], tritons: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(tritons)(lambda *args, **kwargs: (ours if _for_stand_in.get() else tritons)(*args, **kwargs))


class _Builder:
    def __init__(self, backend: Path) -> None:
        self._compiler = _find_compiler()
        self._variables = dict(os.environ)  # A test may change them.
        self._includes = [f"-I{backend / 'include'}", *_python_headers()]
        code = [(backend / name).read_text(encoding="utf-8") for name in ("driver.c", "driver.py")]
        self._library_source = driver_library.source(code)
        self._salt = digest(digest_of_file(__file__), self._library_source, sys.version, self._includes)

    def cache(self, key: str) -> Any:
        return get_cache_manager(digest(self._salt, key))

    def library(self) -> str:
        """Its path. A suite may empty Triton's cache at any time."""
        name, cache = driver_library.NAME, self.cache("library")
        if path := cache.get_file(name):
            return str(path)
        with tempfile.TemporaryDirectory() as directory:
            source, library = Path(directory, "library.c"), Path(directory, name)
            source.write_text(self._library_source, encoding="utf-8")
            self._compile([str(source), "-shared", f"-Wl,-soname,{name}", "-o", str(library)])
            return str(cache.put(library.read_bytes(), name, binary=True))

    def module(self, name: str, source: str, directory: str, *_: Any, **__: Any) -> str:
        """Takes the place of Triton's `_build`."""
        module = os.path.join(directory, name + sysconfig.get_config_var("EXT_SUFFIX"))
        self._compile([source, f"-Ddlopen={driver_library.OPEN}", "-shared", self.library(), "-o", module])
        return module

    def _compile(self, arguments: Sequence[str]) -> None:
        command = [self._compiler, *_FLAGS, *self._includes, *arguments]
        options: dict[str, Any] = {"env": self._variables, "capture_output": True, "text": True, "errors": "replace"}
        with ThreadPoolExecutor(1, OWN_THREADS) as thread:
            done = thread.submit(lambda: subprocess.run(command, **options)).result()
        if done.returncode:
            # The source is Triton's, and the same compiler has built its like for the canary. So the fault may be
            # Triton's or this machine's, and neither is known to hold where the GPU is.
            errors = [line for line in done.stderr.splitlines() if "error" in line]
            why = host_fault(done.stderr) or (errors[0] if errors else f"it {ending(done.returncode)}")
            message = one_line(f"{self._compiler} cannot build Triton's launcher: {why}")
            raise tag(CannotBuildError(message), Failure("host", message, shorten(done.stderr)))


def _find_compiler() -> str:
    """As Triton does, unless the host has had to fetch one."""
    named = os.environ.get("TRITON_MATRIX_CC") or os.environ.get("CC")
    names = [named] if named else ["gcc", "clang"]
    for name in names:
        if path := shutil.which(name):
            return path
    raise CannotBuildError(f"Triton's launcher needs a C compiler, and there is no {' or '.join(names)}")


def _python_headers() -> list[str]:
    """As options for the compiler. Linux distributions ship them in a package that few machines have."""
    installed = Path(sysconfig.get_paths("posix_prefix")["include"])
    if (installed / "Python.h").is_file():
        return [f"-I{installed}"]
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise CannotBuildError(f"Triton's launcher needs Python's headers, and {installed} has none")
    return [f"-I{Path(__file__).with_name('include')}", f"-DPY_VERSION_HEX={sys.hexversion}"]
