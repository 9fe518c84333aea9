"""Finds result files and reads them, keeping whatever an interrupted run left whole."""

import dataclasses
import gzip
import json
import marshal
import os
import typing
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from pathlib import Path
from sys import intern
from typing import Any

from triton_matrix.config import suggest
from triton_matrix.config.errors import UsageError
from triton_matrix.results.kernel_configs import SharedConfig
from triton_matrix_probe.contract import records
from triton_matrix_probe.contract.records import Cell, Collected, End, Kernel, Kind, Record, Result, Status

SUFFIXES = (".jsonl", ".jsonl.gz")
SUPERSEDED_FOLDER = "earlier"
STATUSES: tuple[Status, ...] = typing.get_args(Status)
KINDS: tuple[Kind, ...] = typing.get_args(Kind)

_BATCH_LINES = 100  # more is slower, since what is parsed then leaves the processor's cache
_blank, _set = object.__new__, object.__setattr__

Shared = dict[str | bytes, Any]  # the configs and lists of kernels that have been seen


def _required(kind: type[Record]) -> Callable[[dict[str, Any]], object]:
    """Raises KeyError for a record that lacks a field with no default."""
    names = [each.name for each in dataclasses.fields(kind) if each.default is each.default_factory]
    return itemgetter(*names) if names else len


_TYPES: dict[str, tuple[type[Record], Callable[[dict[str, Any]], object]]] = {
    kind.__name__.lower(): (kind, _required(kind)) for kind in typing.get_args(Record)
}


@dataclass(eq=False)
class Run:
    """One file's records."""

    path: Path
    cell: Cell
    collected: list[str] | None = None  # None if the run ended before its tests were listed
    kernels: dict[str, Kernel] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    end: End | None = None
    damaged: bool = False  # a line other than the last could not be read

    @property
    def notes(self) -> Mapping[str, Any]:
        return self.end.notes if self.end else {}


def find_files(places: Iterable[Path]) -> list[Path]:
    """The result files among `places` and under them, each once."""
    found: dict[Path, Path] = {}
    for place in places:
        if not place.exists():
            siblings = [str(path) for path in place.parent.glob("*") if path.is_dir()]
            raise suggest.unknown("results directory", str(place), siblings)
        files = sorted(_files_under(place)) if place.is_dir() else [place]
        if not files:
            raise UsageError(f"{place} holds no results (*.jsonl); `triton-matrix run --out {place}` writes them")
        found |= {file.resolve(): file for file in files}
    return list(found.values())


def read_run(path: Path, shared: Shared | None = None) -> Run | None:
    """The run stored in `path`, or None if the file does not start with a readable cell.

    Runs that are read with the same `shared` hold equal values once.
    """
    lines = _parsed_lines(path)
    first = next(lines, None)
    if isinstance(first, dict) and first.get("record") == "cell":
        _check_format(path, first.get("format", records.FORMAT))
    shared = {} if shared is None else shared
    cell = _record(first, shared)
    if not isinstance(cell, Cell):
        return None
    run = Run(path, cell)
    record: Record | None = cell
    for fields in lines:
        if record is None:
            run.damaged = True
        record = _record(fields, shared)
        if type(record) is Result:
            run.results.append(record)
        elif type(record) is Kernel:
            run.kernels[record.id] = record
        elif isinstance(record, Collected):
            run.collected = [*(run.collected or ()), *record.tests]
        elif isinstance(record, End):
            run.end = record
        elif isinstance(record, Cell):
            raise UsageError(f"{path} holds more than one cell; keep result files apart instead of joining them")
    return run


def is_foreign(path: Path) -> bool:
    """Whether `path` is some other program's JSON Lines, rather than a damaged file of ours."""
    first = next(_parsed_lines(path), None)
    return first is not None and not (isinstance(first, dict) and str(first.get("record")) in _TYPES)


def _files_under(directory: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(directory):
        subfolders[:] = [name for name in subfolders if name != SUPERSEDED_FOLDER and not name.startswith(".")]
        yield from (Path(folder, name) for name in names if name.endswith(SUFFIXES) and not name.startswith("."))


def _check_format(path: Path, version: object) -> None:
    if not isinstance(version, int) or version > records.FORMAT:
        raise UsageError(
            f"{path} is in results format {version}, and this triton-matrix reads up to {records.FORMAT}; upgrade it"
        )


def _parsed_lines(path: Path) -> Iterator[Any]:
    """Each line as JSON, or None where it is not."""
    return chain.from_iterable(map(_parsed, _batches(path)))


def _batches(path: Path) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb", buffering=2**20) as file:
            for line in file:
                batch.append(line)
                if len(batch) == _BATCH_LINES:
                    yield batch
                    batch = []
    except (EOFError, zlib.error, gzip.BadGzipFile):
        pass  # a cut-off archive is an interrupted run: the tests that it lost become not-run
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    yield batch


def _parsed(lines: list[bytes]) -> list[Any]:
    """One call for many lines is twice as fast as one each, and shares their keys."""
    try:
        return [json.loads(lines[0])] if len(lines) == 1 else list(json.loads(b"[" + b",".join(lines) + b"]"))
    except ValueError:
        if len(lines) > 1:
            return [value for line in lines for value in _parsed([line])]
        return [] if lines[0].isspace() else [None]


def _record(fields: Any, shared: Shared) -> Record | None:
    try:
        kind, required = _TYPES[fields.pop("record")]
        required(fields)
        # Most text repeats from record to record, so sharing it halves the memory that a large matrix takes.
        if kind is Result:
            status = fields["status"] = intern(fields["status"])
            if status not in STATUSES or (status == "fail" and fields["kind"] not in KINDS):
                return None
            fields["test"] = intern(fields["test"])
            ids = fields.get("kernels", ())
            key: str | bytes = " ".join(ids)
            fields["kernels"] = shared.get(key) or shared.setdefault(key, tuple(map(intern, ids)))
        elif kind is Kernel:
            name, file, signature = fields["name"], fields["file"], fields["signature"]
            fields["name"], fields["file"], fields["signature"] = intern(name), intern(file), intern(signature)
            key = marshal.dumps(fields["config"], 2)  # quicker than its text, and unlike its items it tells 1 from True
            fields["config"] = shared.get(key) or shared.setdefault(key, SharedConfig(fields["config"]))
        elif kind is Collected:
            fields["tests"] = list(map(intern, fields["tests"]))
        else:  # fields may be added without a new format number
            return kind(**{name: fields[name] for name in fields.keys() & kind.__dataclass_fields__})
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    # A frozen dataclass's `__init__` would take a third of the time of a whole report. The class holds the defaults.
    record: Record = _blank(kind)
    _set(record, "__dict__", fields)
    return record
