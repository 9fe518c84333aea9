"""Lists and removes the environments that were built, for `clean`."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_matrix.environments import storage, uv_calls

_OURS = re.compile(r"(triton-.+-torch-.+)-[0-9a-f]{16}")


@dataclass(frozen=True, kw_only=True)
class BuiltEnvironment:
    path: Path
    name: str
    size: int  # bytes; a file that environments share counts toward the one used last
    last_used: float  # 0 if it was never finished
    in_use: bool


def built(cache: Path) -> list[BuiltEnvironment]:
    """Every environment in the cache, the one used last first."""
    directories = [path for path in storage.environments(cache).glob("*/") if _OURS.fullmatch(path.name)]
    counted: set[int] = set()
    found = []
    for path in sorted((path for path in directories if not path.is_symlink()), key=_last_used, reverse=True):
        with storage.unless_in_use(path) as free:
            in_use = not free
        name = path.name.rpartition("-")[0]
        found.append(
            BuiltEnvironment(path=path, name=name, size=_size(path, counted), last_used=_last_used(path), in_use=in_use)
        )
    return found


def evict(environment: BuiltEnvironment) -> bool:
    """Removes an environment, unless a run is using it."""
    with storage.unless_in_use(environment.path) as free:
        if free:
            (environment.path / storage.MARKER).unlink(missing_ok=True)  # first, in case we are interrupted
            shutil.rmtree(environment.path, ignore_errors=True)
        return free


def download_cache(cache: Path) -> Path | None:
    """uv's cache, if it is ours and not shared with the user's own uv."""
    downloads = uv_calls.own_downloads(cache)
    return downloads if downloads and downloads.is_dir() else None


def clear_downloads(cache: Path) -> None:
    """Environments keep working, since their files are hard links or copies. uv waits for installs in progress."""
    if download_cache(cache):
        uv_calls.uv("cache", "clean", "--no-config", cache=cache, cwd=cache)


def _last_used(path: Path) -> float:
    try:
        return (path / storage.MARKER).stat().st_mtime
    except OSError:
        return 0


def _size(top: Path, counted: set[int]) -> int:
    size = 0
    for directory, _, names in os.walk(top):
        for name in names:
            with suppress(OSError):
                status = os.lstat(f"{directory}/{name}")
                if status.st_ino not in counted:
                    counted.add(status.st_ino)
                    size += status.st_size
    return size
