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
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from triton_matrix_probe.compiler import places
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.runner import file_calls
from triton_matrix_probe.runner.file_calls import Use
from triton_matrix_probe.runner.mirrors import Mirror

_NAMES_A_CACHE = re.compile(r"XDG_\w+_HOME|TRITON_HOME|\w*(CACHE|TUNE|TUNING)\w*_(DIR|HOME|ROOT|PATH)|\w+_CACHE")
# Downloads and builds, which are dear and hold no timings.
_STAYS_SHARED = re.compile(r"(TRITON_MATRIX|HF|HUGGINGFACE|TRANSFORMERS|UV|PIP|ZIG|CCACHE)_\w+")
_SHARED_IN_CACHE = {"HF_HOME": "huggingface", "TORCH_HOME": "torch", "TORCH_EXTENSIONS_DIR": "torch_extensions"}
_USUAL_FOLDERS = (".cache", ".config", ".local/share", ".local/state")

_ORIGINALS = "originals.json"
_TRITON_CACHE = "TRITON_CACHE_DIR"
_BUILT_MODULE = re.compile(r"\.so(\.\d+)*$")

_SAVED_DATA = (".json", ".jsonl", ".yaml", ".yml", ".toml", ".csv", ".txt", ".pkl", ".pickle", ".pt", ".npy", ".cache")
_MOST_BYTES_OF_TUNING = 4 << 20
_OF_PYTEST = re.compile(r"test_.*\.py|.*_test\.py|conftest\.py")


def create(directory: str, gpu_name: str) -> None:
    """Makes the mirrors, and points this process and its children at them. `directory` is not there yet."""
    home = os.path.expanduser("~")
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    for name, folder in _SHARED_IN_CACHE.items():
        os.environ.setdefault(name, os.path.join(cache, folder))
    originals = {name: os.path.abspath(value) for name, value in os.environ.items() if _names_a_cache(name, value)}
    originals |= {"HOME": home, "TMPDIR": tempfile.gettempdir(), "TORCHINDUCTOR_CACHE_DIR": os.devnull}
    originals[_TRITON_CACHE] = os.environ[_TRITON_CACHE]
    os.mkdir(directory)
    Path(directory, _ORIGINALS).write_text(json.dumps(originals))

    mirrors = _mirrors(directory, gpu_name)
    for name, mirror in mirrors.items():
        mirror.create()
        os.environ[name] = mirror.path
    # Other programs and native code do not say what they are about to touch.
    for folder in _USUAL_FOLDERS:
        mirrors["HOME"].prepare(f"{directory}/HOME/{folder}", Use.LIST)
    mirrors["HOME"].prepare(f"{directory}/HOME/.triton", Use.READ)


def guard(directory: str, gpu_name: str) -> None:
    """In each Python that runs the suite's code."""
    mirrors = _mirrors(directory, gpu_name)
    _use_as_temporary_folder(mirrors["TMPDIR"].path)
    for mirror in mirrors.values():
        file_calls.listen(mirror.prepare)
    file_calls.listen(functools.partial(_away_from_the_code, directory))
    sys.addaudithook(functools.partial(_share_built_modules, mirrors[_TRITON_CACHE]))


def _mirrors(directory: str, gpu_name: str) -> dict[str, Mirror]:
    """By the variable that names each."""
    originals = json.loads(Path(directory, _ORIGINALS).read_text())
    is_not_tuning = functools.partial(_is_not_tuning, _letters(gpu_name))
    shows: dict[str, Callable[[str], bool]] = {
        # The user's own documents may well name a GPU.
        "HOME": lambda path: not path.startswith(os.path.join(originals["HOME"], ".")) or is_not_tuning(path),
        _TRITON_CACHE: lambda path: bool(_BUILT_MODULE.search(path)) or not os.path.splitext(path)[1],
    }
    return {name: Mirror(f"{directory}/{name}", at, shows.get(name, is_not_tuning)) for name, at in originals.items()}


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


def _share_built_modules(triton: Mirror, event: str, arguments: tuple[Any, ...]) -> None:
    """Triton's launchers and utilities are a function of their source, and later runs need not build them again."""
    name = str(arguments[1]) if event == "os.rename" else ""
    if name.startswith(f"{triton.path}/") and _BUILT_MODULE.search(name):
        shared = triton.original + name.removeprefix(triton.path)
        os.makedirs(os.path.dirname(shared), exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(shared), suffix=".draft")
        os.close(descriptor)
        shutil.copy(arguments[0], draft)
        os.replace(draft, shared)


def _away_from_the_code(directory: str, path: str, use: Use) -> str:
    """Takes the data files that a library writes into its own folder."""
    name = os.path.normpath(path)
    is_data = any(suffix in _SAVED_DATA for suffix in re.findall(r"\.[a-z]+", os.path.basename(name)))
    if not is_data or name.startswith(os.path.dirname(directory)):
        return path
    folder = os.path.join(directory, digest(os.path.realpath(name)))
    copy = os.path.join(folder, os.path.basename(name))
    if not os.path.isdir(folder):
        if use not in (Use.WRITE, Use.REPLACE) or not _is_in_folder_of_caller(name):
            return path
        os.makedirs(folder, exist_ok=True)
        if os.path.isfile(name):
            shutil.copy2(name, copy)
    return copy


def _is_in_folder_of_caller(path: str) -> bool:
    sources = (file for file in file_calls.callers() if os.path.isabs(file) and not places.is_machinery(file))
    libraries = (file for file in sources if not _OF_PYTEST.fullmatch(os.path.basename(file)))
    return os.path.isdir(os.path.dirname(path)) and any(path.startswith(f"{_top_folder(file)}/") for file in libraries)


def _top_folder(source: str) -> str:
    """That of its outermost package, or its own if it is in none."""
    folder = os.path.dirname(source)
    while folder != "/" and all(os.path.isfile(f"{each}/__init__.py") for each in (folder, os.path.dirname(folder))):
        folder = os.path.dirname(folder)
    return folder
