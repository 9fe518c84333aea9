"""Digests that tell whether something has changed."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

_INSTALLED = (".py", ".so", ".pth", ".dist-info", ".egg-info", ".egg-link")
_NO_MODULES = ("__pycache__", "include", "node_modules")


def digest(*parts: object) -> str:
    """A short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()[:16]


def of_file(path: Path | str) -> tuple[int, int] | None:
    """A file's size and time of change, or None if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def of_tree(top: Path | str) -> str:
    """Changes when a file under `top` does, without reading any."""
    return digest([(path, of_file(path)) for path in files(top)])


def of_importable(top: Path, ignored: Path) -> str:
    """Changes when a module or a distribution under `top` does. It skips folders that no import can name."""
    total = hashlib.sha256(repr(of_file(top) if top.is_file() else None).encode())  # a zip file may be on the path
    folders, skipped = [str(top)], {str(ignored)}
    for folder in folders:  # grows
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            continue
        for entry in entries:
            if entry.name.endswith(_INSTALLED):
                total.update(f"{entry.name}{of_file(entry.path)}".encode(errors="replace"))
            elif entry.name.isidentifier() and entry.name not in _NO_MODULES and entry.is_dir():
                real = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                if real not in skipped:
                    skipped.add(real)
                    folders.append(real)
    return total.hexdigest()[:16]


def of_contents(top: Path) -> str:
    """The same for equal trees, wherever they lie and however they were installed."""
    hashes = []
    for path in filter(os.path.isfile, files(top)):
        with open(path, "rb") as file:
            hashes.append((os.path.relpath(path, top), hashlib.file_digest(file, "sha256").hexdigest()))
    return digest(hashes)


def files(top: Path | str) -> Iterator[str]:
    """The files under `top` in a fixed order, but for bytecode and hidden ones.

    Links are followed, since a source build of Triton links its back ends into the package.
    """
    seen = set()
    for directory, folders, names in os.walk(top, followlinks=True):
        identity = os.stat(directory)[1:3]  # inode and device
        if identity in seen:
            folders.clear()
            continue
        seen.add(identity)
        folders[:] = sorted(name for name in folders if name != "__pycache__" and not name.startswith("."))
        yield from (f"{directory}/{name}" for name in sorted(names) if not name.startswith("."))
