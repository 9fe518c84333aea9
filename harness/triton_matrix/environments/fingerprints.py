"""Digests that tell whether something has changed."""

import os
from collections.abc import Iterator
from pathlib import Path

from triton_matrix_probe.contract.digests import digest, digest_of_bytes, digest_of_file, stamp

# Of every digest that names an environment. Folders, lock files and stored results hold them, so it cannot change.
LENGTH = 16

_INSTALLED = (".py", ".so", ".pth", ".dist-info", ".egg-info", ".egg-link")
_NO_MODULES = ("__pycache__", "include", "node_modules")


def of_tree(top: Path | str) -> str:
    """Changes when a file under `top` does, without reading any."""
    return digest([(path, stamp(path)) for path in files(top)], length=LENGTH)


def of_importable(top: Path, ignored: Path) -> str:
    """Changes when a module or a distribution under `top` does. It skips folders that no import can name."""
    stamps = [str(stamp(top) if top.is_file() else None)]  # a zip file may be on the path
    folders, skipped = [str(top)], {str(ignored)}
    for folder in folders:  # grows as folders are found
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            continue
        for entry in entries:
            if entry.name.endswith(_INSTALLED):
                stamps.append(f"{entry.name}{stamp(entry.path)}")
            elif entry.name.isidentifier() and entry.name not in _NO_MODULES and entry.is_dir():
                real = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                if real not in skipped:
                    skipped.add(real)
                    folders.append(real)
    return digest_of_bytes("".join(stamps).encode(errors="replace"))[:LENGTH]


def of_contents(top: Path) -> str:
    """The same for equal trees, wherever they lie and however they were installed."""
    regular = filter(os.path.isfile, files(top))
    return digest([(os.path.relpath(path, top), digest_of_file(path)) for path in regular], length=LENGTH)


def files(top: Path | str) -> Iterator[str]:
    """The files under `top` in a fixed order, but for bytecode and hidden ones.

    Links are followed, since a source build of Triton links its back ends into the package.
    """
    seen = set()
    for directory, folders, names in os.walk(top, followlinks=True):
        status = os.stat(directory)
        identity = status.st_dev, status.st_ino
        if identity in seen:
            folders.clear()
            continue
        seen.add(identity)
        folders[:] = sorted(name for name in folders if name != "__pycache__" and not name.startswith("."))
        yield from (f"{directory}/{name}" for name in sorted(names) if not name.startswith("."))
