"""Lists what the cache holds that we wrote, and removes what was used longest ago."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from triton_matrix.config.atomic import DRAFT_NAME
from triton_matrix.environments import eviction

KINDS = ("environments", "downloads", "store", "unfinished", "triton")

# The digests by which Triton names the folders of its own cache vary by release.
_TRITON_DIGEST = r"[0-9a-f]{32}|[0-9a-f]{64}|[A-Z2-7]{52}|[\w-]{43}"

# How the entries of each folder are named, with a pattern for each level. Anything else is not ours, and is left alone.
_LAYOUT = {
    "store": ("[0-9a-f]{2}", "[0-9a-f]{32,}|" + DRAFT_NAME),
    "unfinished": ("[0-9a-f]{40}|" + DRAFT_NAME,),
    "triton": (_TRITON_DIGEST,),
    "journal": ("[0-9a-f]{32,}",),  # nothing writes or reads it, but older caches have one
}


@dataclass(frozen=True, kw_only=True)
class Entry:
    kind: str
    size: int
    last_used: float
    remove: Callable[[], bool]  # false if the entry has come into use
    in_use: bool = False
    name: str = ""


def entries(cache: Path) -> list[Entry]:
    """Everything that may be removed, what was used longest ago first."""
    found = [
        Entry(
            kind="environments",
            name=built.name,
            size=built.size,
            last_used=built.last_used,
            in_use=built.in_use,
            remove=partial(eviction.evict, built),
        )
        for built in reversed(eviction.built(cache))
    ]
    if downloads := eviction.download_cache(cache):
        # First of all: environments are hard links into it, and removing one frees nothing while it stays.
        size = sum(status.st_size for status in _files(str(downloads)) if status.st_nlink == 1)
        found.append(Entry(kind="downloads", size=size, last_used=-1, remove=partial(_remove_downloads, cache)))
    for folder, patterns in _LAYOUT.items():
        found += _entries_under(str(cache / folder), patterns, folder)
    return sorted(found, key=lambda entry: entry.last_used)


def trim(held: Sequence[Entry], limit: int, *, dry_run: bool = False) -> list[Entry]:
    """Removes entries in order until the rest fit `limit`, and returns them. With 0, even empty ones go."""
    total = sum(entry.size for entry in held)
    removed = []
    for entry in held:
        if limit and total <= limit:
            break
        if not entry.in_use and (dry_run or entry.remove()):
            removed.append(entry)
            total -= entry.size
    return removed


def _entries_under(folder: str, patterns: Sequence[str], kind: str) -> Iterator[Entry]:
    for child in _children(folder):
        if not re.fullmatch(patterns[0], child.name, re.ASCII):
            continue
        if patterns[1:]:
            yield from _entries_under(child.path, patterns[1:], kind)
        else:
            statuses = list(_files(child.path)) if child.is_dir() else _status(child)
            size = sum(map(_on_disk, statuses))
            used = max((status.st_mtime for status in statuses), default=0)
            yield Entry(kind=kind, size=size, last_used=used, remove=partial(_remove, child.path))


def _files(folder: str) -> Iterator[os.stat_result]:
    for child in _children(folder):
        yield from _files(child.path) if child.is_dir() else _status(child)


def _children(folder: str) -> list[os.DirEntry[str]]:
    """Without links, which we never write and which may lead out of the cache."""
    try:
        with os.scandir(folder) as children:
            return [child for child in children if not child.is_symlink()]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _status(file: os.DirEntry[str]) -> list[os.stat_result]:
    try:
        return [file.stat()]
    except FileNotFoundError:  # a run has just renamed it
        return []


def _on_disk(status: os.stat_result) -> int:
    return max(status.st_size, status.st_blocks * 512)  # most entries are far smaller than a block


def _remove_downloads(cache: Path) -> bool:
    eviction.clear_downloads(cache)
    return True


def _remove(path: str) -> bool:
    with suppress(FileNotFoundError):
        if os.path.isdir(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)
    return True
