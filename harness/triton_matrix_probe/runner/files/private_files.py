"""Keeps what a suite saves on a CPU tier in its runner's own directory, which goes when the runner does.

A library's tuner saves its timings under the GPU's name. Ours are pretend, and a real GPU must never read them. Nor
should we read a real GPU's, or the tuner would skip the configs that we are here to compile.
"""

from __future__ import annotations

import contextlib
import functools
import json
import multiprocessing
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from triton_matrix_probe.runner.files import file_calls
from triton_matrix_probe.runner.files.file_calls import Use
from triton_matrix_probe.runner.files.mirrors import Mirrors, Original
from triton_matrix_probe.runner.files.stashed_files import Stash
from triton_matrix_probe.runner.journal import Journal, Note

_NAMES_A_CACHE = re.compile(r"XDG_\w+_HOME|TRITON_HOME|\w*(CACHE|TUNE|TUNING)\w*_(DIR|HOME|ROOT|PATH)|\w+_CACHE")
# Downloads and builds, which are dear and hold no timings.
_STAYS_SHARED = re.compile(r"(TRITON_MATRIX|HF|HUGGINGFACE|TRANSFORMERS|UV|PIP|ZIG|CCACHE)_\w+")
_NAMES_DOWNLOADS = re.compile(r"(HF|HUGGINGFACE|TRANSFORMERS)_\w+|TORCH_HOME|TORCH_EXTENSIONS_DIR")
_SHARED_IN_CACHE = {"HF_HOME": "huggingface", "TORCH_HOME": "torch", "TORCH_EXTENSIONS_DIR": "torch_extensions"}
_USUAL_FOLDERS = (".cache", ".config", ".local/share", ".local/state")

_SAVED_DATA = (".json", ".jsonl", ".yaml", ".yml", ".toml", ".csv", ".txt", ".pkl", ".pickle", ".pt", ".npy", ".cache")

_ORIGINALS = "originals.json"
_TRITON_CACHE = "TRITON_CACHE_DIR"
_BUILT_MODULE = re.compile(r"\.so(\.\d+)*$")

_MOST_BYTES_OF_TUNING = 4 << 20


def create(directory: str, gpu_name: str) -> None:
    """Makes the mirrors, and points this process and its children at them. `directory` is not there yet."""
    home = os.path.expanduser("~")
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    for name, folder in _SHARED_IN_CACHE.items():
        os.environ.setdefault(name, os.path.join(cache, folder))
    originals = {name: os.path.abspath(value) for name, value in os.environ.items() if _names_a_cache(name, value)}
    # Two names for one folder must stay so, as must `~/.cache` and the variable that says the same.
    in_home = {name: at for name, at in originals.items() if at.startswith(os.path.join(home, "."))}
    in_home = {name: f"{directory}/HOME/{os.path.relpath(at, home)}" for name, at in in_home.items()}
    originals = {name: at for name, at in originals.items() if name not in in_home}
    originals |= {"HOME": home, "TMPDIR": tempfile.gettempdir(), "TORCHINDUCTOR_CACHE_DIR": os.devnull}
    originals[_TRITON_CACHE] = os.environ[_TRITON_CACHE]
    os.mkdir(directory)
    Path(directory, _ORIGINALS).write_text(json.dumps(originals))

    mirrors = Mirrors(directory, _originals(directory, gpu_name))
    mirrors.create()
    os.environ.update(in_home | {name: f"{directory}/{name}" for name in originals})
    # Other programs and native code do not say what they are about to touch.
    for folder in (*(f"{directory}/HOME/{name}" for name in _USUAL_FOLDERS), *in_home.values()):
        mirrors.prepare(folder, Use.LIST)
    mirrors.prepare(f"{directory}/HOME/.triton", Use.READ)


def guard(directory: str, gpu_name: str) -> None:
    """In each Python that runs the suite's code."""
    originals = _originals(directory, gpu_name)
    mirrors = Mirrors(directory, originals)
    _use_as_temporary_folder(f"{directory}/TMPDIR")
    file_calls.listen(mirrors.prepare)
    file_calls.listen(functools.partial(_doubt_if_left_out, mirrors, directory))
    file_calls.on_event("open", functools.partial(_before_opening, mirrors))
    downloads = [at for name, at in os.environ.items() if _NAMES_DOWNLOADS.fullmatch(name) and os.path.isabs(at)]
    Stash(os.path.dirname(directory), downloads, lambda name: _letters(gpu_name) in _letters(name)).install()
    triton_caches = f"{directory}/{_TRITON_CACHE}", originals[_TRITON_CACHE].path
    file_calls.on_event("os.rename", functools.partial(_share_built_modules, *triton_caches))


def _originals(directory: str, gpu_name: str) -> dict[str, Original]:
    """By the variable that names each."""
    originals = json.loads(Path(directory, _ORIGINALS).read_text())
    is_not_tuning = functools.partial(_is_not_tuning, _letters(gpu_name))
    shows: dict[str, Callable[[str], bool]] = {
        # The user's own documents may well name a GPU.
        "HOME": lambda path: not path.startswith(os.path.join(originals["HOME"], ".")) or is_not_tuning(path),
        _TRITON_CACHE: lambda path: bool(_BUILT_MODULE.search(path)) or not os.path.splitext(path)[1],
    }
    return {name: Original(at, shows.get(name, is_not_tuning)) for name, at in originals.items()}


def _names_a_cache(name: str, value: str) -> bool:
    is_folder = os.path.isdir(value) or ("/" in value and not os.path.exists(value) and not value.endswith(_SAVED_DATA))
    return bool(_NAMES_A_CACHE.fullmatch(name)) and not _STAYS_SHARED.fullmatch(name) and is_folder and ":" not in value


def _use_as_temporary_folder(folder: str) -> None:
    tempfile.tempdir = None  # which has it look at the variables again
    # multiprocessing's sockets lie there, and the path of one may have only 108 bytes.
    short_name = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"
    process: Any = multiprocessing.current_process()
    process._config["tempdir"] = short_name


def _is_not_tuning(gpu_letters: str, path: str) -> bool:
    """A tuner names the GPU in a file's name, or within it."""
    if gpu_letters in _letters(os.path.basename(path)):
        return False
    with contextlib.suppress(OSError):
        if path.endswith(_SAVED_DATA) and os.path.isfile(path) and os.path.getsize(path) <= _MOST_BYTES_OF_TUNING:
            with open(path, encoding="latin-1") as file:
                return gpu_letters not in _letters(file.read())
    return True


def _letters(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def _share_built_modules(private: str, shared: str, source: Any, destination: Any, *_: Any) -> None:
    """Triton's launchers and utilities are a function of their source, and later runs need not build them again."""
    name = str(destination)
    if name.startswith(f"{private}/") and _BUILT_MODULE.search(name):
        kept = shared + name.removeprefix(private)
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(kept), suffix=".draft")
        os.close(descriptor)
        shutil.copy(source, draft)
        os.replace(draft, kept)


def _doubt_if_left_out(mirrors: Mirrors, directory: str, path: str, use: Use) -> str:
    """The file may be no tuning at all, but one that the test needs."""
    if use is Use.READ and not path.startswith(f"{directory}/{_TRITON_CACHE}/") and mirrors.leave_out(path):
        reason = f"it looked for {os.path.basename(path)}, which names the GPU and so was hidden as its tuning"
        Journal(os.path.dirname(directory)).write(Note(unreliable=reason))
    return path


def _before_opening(mirrors: Mirrors, path: Any, _: Any, flags: int) -> None:
    """For `io.FileIO`, and whoever took `open` before we did."""
    if isinstance(path, (str, os.PathLike)) and flags & os.O_ACCMODE != os.O_RDONLY and str(path).startswith("/"):
        mirrors.prepare(str(path), Use.WRITE)
