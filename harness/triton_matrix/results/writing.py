"""Writes result files, and sets aside those that a new run makes out of date. It never deletes a result of hardware."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from triton_matrix.config.errors import UsageError
from triton_matrix.results.loading import SUPERSEDED_FOLDER
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.records import Cell, Record, to_line
from triton_matrix_probe.contract.tiers import BY_EVIDENCE

_IDENTITY = ("triton", "triton_build", "torch", "gpu", "evidence")
_OUR_NAMES = "triton-*-????????.jsonl"


class ResultsFolder:
    """The directory given with `--out`."""

    def __init__(self, path: Path, changed_since: str | None) -> None:
        self.files: list[Path] = []
        self.set_aside = 0
        self._path = path
        self._changed_since = changed_since
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot write results to {path}: {error.strerror}") from None
        self._present = {file: cell for file in path.glob(_OUR_NAMES) if (cell := _first_record(file))}

    def open(self, cell: Cell) -> "ResultFile":
        selection = (cell.triton_build, cell.paths, cell.pytest_args, cell.shard, self._changed_since)
        stem = re.sub(r"[^\w.+-]", "_", f"triton-{cell.triton}-torch-{cell.torch}-{cell.gpu}-{cell.tier.name}")
        twins = sum(file.name.startswith(stem) for file in self.files)
        path = self._path / f"{stem}-{digest(*selection, twins, length=8)}.jsonl"
        for other, was in list(self._present.items()):
            same_cell = all(was.get(name) == getattr(cell, name) for name in _IDENTITY)
            if was.get("suite") != cell.suite or (same_cell and was.get("lock") != cell.lock):
                if other != path:
                    self.set_aside += 1
                self._move_away(other)
        if path in self._present:
            self._move_away(path)
        self.files.append(path)
        return ResultFile(path, cell)

    def _move_away(self, path: Path) -> None:
        was = self._present.pop(path)
        tier = BY_EVIDENCE.get(str(was.get("evidence")))
        # A GPU's time is dear, so each of its results gets a name of its own. Of the others, only the last is kept.
        when = re.sub(r"\D", "", str(was.get("started"))) if tier is None or tier.needs_device else "last"
        (path.parent / SUPERSEDED_FOLDER).mkdir(exist_ok=True)
        if path.exists():
            path.replace(path.parent / SUPERSEDED_FOLDER / f"{path.stem}-{when}.jsonl")


class ResultFile:
    def __init__(self, path: Path, cell: Cell) -> None:
        self._path = path
        path.write_text(to_line(cell), encoding="utf-8")

    def append(self, records: Iterable[Record]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write("".join(map(to_line, records)))


def _first_record(path: Path) -> dict[str, Any] | None:
    try:
        with path.open("rb") as file:
            first = json.loads(file.readline())
    except (OSError, ValueError):
        return None
    return first if isinstance(first, dict) and first.get("record") == "cell" else None
