"""The paths of the tests, checked before anything is installed."""

import os
from collections.abc import Iterable
from glob import glob
from pathlib import Path

from triton_matrix.config import suggest


def checked(words: Iterable[str], base: Path) -> tuple[str, ...]:
    """Each path, pattern or pytest node id as it is typed in `base`; in full where it lies outside."""
    found = []
    for word in words:
        file, separator, test = word.partition("::")
        matches = [file] if (base / file).exists() else sorted(glob(file, root_dir=base, recursive=True))
        if not matches:
            raise suggest.unknown("path", file, [_nearest_existing(Path(file), base)])
        for match in matches:
            path = Path(os.path.normpath(base / match))
            found.append(f"{path.relative_to(base) if path.is_relative_to(base) else path}{separator}{test}")
    return tuple(dict.fromkeys(found))


def anchored(word: str, base: Path) -> str:
    """A word that is a relative path, made absolute. Commands, versions and URLs stay as they are."""
    is_path = "://" not in word and ("/" in word or word.endswith(".whl") or word.startswith("."))
    # Not `resolve`: an environment's python is a link to an interpreter that lacks its packages.
    return os.path.normpath(base / os.path.expanduser(word)) if is_path else word


def _nearest_existing(path: Path, base: Path) -> str:
    found = Path()
    for part in path.parts:
        if not (base / found / part).exists() and (base / found).is_dir():
            part = suggest.nearest(part, sorted(os.listdir(base / found)))
        if (base / found / part).exists():
            found /= part
    return str(found)
