"""What a spot check knows of a launch. It is small, however large the tensors are."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Union

from triton_matrix_probe.contract.digests import digest_of_bytes


@dataclass(frozen=True)
class Storage:
    name: str  # of the first argument that points into it
    size: int  # in bytes
    content: bytes = b""  # all of it, or nothing if its values are to be seeded
    certain: bool = False  # a real GPU would hold that content too

    @functools.cached_property
    def content_name(self) -> str:
        return digest_of_bytes(self.content) if self.content else ""


class Pointer(NamedTuple):
    storage: int
    offset: int  # in bytes


Argument = Union[Pointer, int, float]


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, ...]
    arguments: tuple[Argument, ...]  # one for each parameter of the IR
    storages: tuple[Storage, ...]
    certain: bool = False  # a real GPU would get the same grid and arguments


def describe(launch: Launch) -> list[Any]:
    """As JSON, with a name in place of each content."""
    storages = [[each.name, each.size, each.content_name, each.certain] for each in launch.storages]
    return [launch.grid, launch.arguments, storages, launch.certain]


def save_contents(launch: Launch, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for storage in launch.storages:
        if storage.content and not (folder / storage.content_name).exists():
            (folder / storage.content_name).write_bytes(storage.content)


def restore(described: Sequence[Any], folder: Path) -> Launch:
    """The inverse of `describe` and `save_contents`."""
    grid, arguments, storages, certain = described
    return Launch(
        tuple(grid),
        tuple(Pointer(*each) if isinstance(each, list) else each for each in arguments),
        tuple(Storage(name, size, _read(folder, content), sure) for name, size, content, sure in storages),
        certain,
    )


def _read(folder: Path, name: str) -> bytes:
    content = (folder / name).read_bytes() if name else b""
    if name and digest_of_bytes(content) != name:
        raise OSError("a tensor's content is cut short, as it is on a full disk")
    return content
