"""The files and folders whose contents the host has digested, and whether a cell's tests have looked beyond them."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Bounds:
    """It is kept in files, so that any thread or forked child of any runner can say that it has crossed them."""

    directory: Path

    def set(self, paths: Iterable[str]) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "paths").write_text(json.dumps(sorted(paths)))
        (self.directory / "within").touch()

    def paths(self) -> frozenset[str]:
        return frozenset(json.loads((self.directory / "paths").read_text()))

    def cross(self) -> None:
        (self.directory / "within").unlink(missing_ok=True)  # unlike a write, this works on a full disk

    @property
    def crossed(self) -> bool:
        return not (self.directory / "within").exists()
