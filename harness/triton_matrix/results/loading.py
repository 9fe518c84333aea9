"""Finds result files and reads them, keeping whatever an interrupted run left whole."""

import gzip
import json
import marshal
import os
import re
import typing
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from sys import intern
from typing import Any

import msgspec

from triton_matrix.config import suggest
from triton_matrix.config.errors import UsageError
from triton_matrix.results.kernel_configs import SharedConfig
from triton_matrix_probe.contract import records, tiers
from triton_matrix_probe.contract.records import Cell, Collected, End, Kernel, Record, Result

SUFFIXES = (".jsonl", ".jsonl.gz")
SUPERSEDED_FOLDER = "earlier"

LONGEST_LINE = 64 << 20
_MOST_UNPACKED_BYTES = 512 << 20
_MOST_DAMAGED_LINES = 1000
_LARGEST_NUMBER = 1 << 53
_SHARD = re.compile(r"(\d{1,5}/\d{1,5})?", re.ASCII)

_BATCH_LINES = 100
_NESTED = frozenset([list, dict])
_TYPES: dict[str, type[Record]] = {kind.__name__.lower(): kind for kind in typing.get_args(Record)}
# Nearly all lines are of these two kinds, and open as `records.to_line` writes them.
_DECODERS: dict[bytes, msgspec.json.Decoder[Any]] = {
    b'{"record":"kernel",': msgspec.json.Decoder(Kernel),
    b'{"record":"result",': msgspec.json.Decoder(Result),
}
_OPENING_BYTES = len(next(iter(_DECODERS)))

SeenConfigs = dict[bytes, SharedConfig]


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

    def kernels_with(self, ids: Iterable[str]) -> list[Kernel]:
        """Those of them that the file holds."""
        return list(filter(None, map(self.kernels.get, ids)))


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


def read_run(path: Path, configs: SeenConfigs | None = None) -> Run | None:
    """The run stored in `path`, or None if the file does not start with a readable cell.

    Runs that are read with the same `configs` hold equal ones once.
    """
    lines = _parsed_lines(path)
    first = next(lines, None)
    if isinstance(first, dict) and first.get("record") == "cell":
        _check_format(path, first.get("format", records.FORMAT))
    cell = _record(first)
    if not isinstance(cell, Cell):
        return None
    _check_tier(path, cell)
    run = Run(path, cell)
    configs = {} if configs is None else configs
    launches: dict[str, tuple[str, ...]] = {}
    record: Record | None = cell
    damaged_lines = 0
    for fields in lines:
        if record is None:
            run.damaged = True
            damaged_lines += 1
            if damaged_lines > _MOST_DAMAGED_LINES:
                raise UsageError(f"{path} has over {_MOST_DAMAGED_LINES} damaged lines, which is the limit")
        record = _record(fields)
        if isinstance(record, Result):
            _share_result(record, run, launches)
            run.results.append(record)
        elif isinstance(record, Kernel):
            _share_kernel(record, configs)
            run.kernels[record.id] = record
        elif isinstance(record, Collected):
            run.collected = [*(run.collected or ()), *map(intern, record.tests)]
        elif isinstance(record, End):
            run.end = record
        elif isinstance(record, Cell):
            raise UsageError(f"{path} holds more than one cell; keep result files apart instead of joining them")
    if run.end and run.end.cards_failures:
        run.results = [_unless_the_cards(result, cell, run.end) for result in run.results]
    return run


def _unless_the_cards(result: Result, cell: Cell, end: End) -> Result:
    """A failure is stored as soon as it is known, and traced only later."""
    if result.test not in end.cards_failures:
        return result
    message = f"it fails on the {cell.card}: {end.traces.get(result.test, result.message)}"
    return replace(result, status="inconclusive", kind=None, message=message)


def is_foreign(path: Path) -> bool:
    """Whether `path` is some other program's JSON Lines, rather than a damaged file of ours."""
    first = next(_parsed_lines(path), None)
    is_ours = str(first.get("record")) in _TYPES if isinstance(first, dict) else isinstance(first, (Kernel, Result))
    return first is not None and not is_ours


def _files_under(directory: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(directory):
        subfolders[:] = [name for name in subfolders if name != SUPERSEDED_FOLDER and not name.startswith(".")]
        yield from (Path(folder, name) for name in names if name.endswith(SUFFIXES) and not name.startswith("."))


def _check_format(path: Path, version: object) -> None:
    if not isinstance(version, int) or version > records.FORMAT:
        raise UsageError(
            f"{path} is in results format {version}, and this triton-matrix reads up to {records.FORMAT}; upgrade it"
        )


def _check_tier(path: Path, cell: Cell) -> None:
    if cell.evidence not in tiers.BY_EVIDENCE:
        raise UsageError(
            f"{path} holds the unknown evidence {cell.evidence!r}, and this triton-matrix reads only "
            f"{', '.join(tiers.BY_EVIDENCE)}; upgrade it"
        )


def _parsed_lines(path: Path) -> Iterator[Any]:
    """Each line as a record or as JSON, or None where it is neither."""
    return chain.from_iterable(map(_parsed, _batches(path)))


def _batches(path: Path) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    try:
        if path.suffix == ".gz":
            _check_unpacked_size(path)
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb", buffering=2**20) as file:
            for line in iter(partial(file.readline, LONGEST_LINE), b""):
                if len(line) == LONGEST_LINE:
                    raise UsageError(f"{path} has a line of over {LONGEST_LINE >> 20} MiB, which is the limit")
                batch.append(line)
                if len(batch) == _BATCH_LINES or len(line) > 2**20:
                    yield batch
                    batch = []
    except (EOFError, zlib.error, gzip.BadGzipFile):
        pass  # a cut-off archive is an interrupted run: the tests that it lost become not-run
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    yield batch


def _check_unpacked_size(path: Path) -> None:
    """Before any of it is parsed, which takes a hundred times as long."""
    with suppress(EOFError, zlib.error, gzip.BadGzipFile), gzip.open(path) as file:
        while file.read(2**20):
            if file.tell() > _MOST_UNPACKED_BYTES:
                raise UsageError(f"{path} unpacks to over {_MOST_UNPACKED_BYTES >> 20} MiB, which is the limit")


def _parsed(lines: list[bytes]) -> list[Any]:
    # Blank lines are harmless, but a file of millions must come to an end.
    return [_parsed_alone(line) for line in lines if not line.isspace()] or [None] * (len(lines) // _BATCH_LINES)


def _parsed_alone(line: bytes) -> Any:
    """msgspec is thrice as fast, but refuses the lone surrogates that logs hold, and the infinities of configs."""
    if decoder := _DECODERS.get(line[:_OPENING_BYTES]):
        try:
            return decoder.decode(line)
        except (msgspec.DecodeError, ValueError, RecursionError):
            pass
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _record(parsed: Any) -> Record | None:
    """None if it is not a record. Unknown fields are left out, so one can be added without a new format."""
    try:
        record: Record = msgspec.convert(parsed, _TYPES[parsed["record"]]) if isinstance(parsed, dict) else parsed
    except (KeyError, TypeError, ValueError, msgspec.ValidationError):
        return None
    return record if _makes_sense(record) else None


def _makes_sense(record: object) -> bool:
    """As far as the types of its fields do not say."""
    if isinstance(record, Result):
        has_kind = record.status != "fail" or record.kind is not None
        return has_kind and _are_amounts(record.seconds, record.launches)
    if isinstance(record, Kernel):
        is_flat = _NESTED.isdisjoint(map(type, record.config.values()))
        return is_flat and _are_amounts(
            record.line, record.shared_bytes, record.registers, record.spills, record.seconds
        )
    if isinstance(record, Cell):
        return bool(_SHARD.fullmatch(record.shard)) and _are_amounts(record.shared_bytes)
    if isinstance(record, End):
        total = record.notes.get("tests_in_all_shards", 0)
        return isinstance(total, int) and _are_amounts(total, record.seconds, record.gpu_seconds)
    return isinstance(record, Collected)


def _are_amounts(*numbers: float | None) -> bool:
    for number in numbers:  # noqa: SIM110  A generator takes twice as long, and this runs for every record.
        if number and not abs(number) < _LARGEST_NUMBER:  # which a NaN is not
            return False
    return True


# Most values repeat from record to record, and holding each once halves the memory that a large matrix takes. They are
# swapped for their equals in place, since building each frozen record again would take a third of a report's time.
_swap = object.__setattr__


def _share_result(result: Result, run: Run, launches: dict[str, tuple[str, ...]]) -> None:
    key = " ".join(result.kernels)
    if key not in launches:
        launches[key] = tuple([run.kernels[each].id if each in run.kernels else each for each in result.kernels])
    _swap(result, "kernels", launches[key])
    _swap(result, "test", intern(result.test))


def _share_kernel(kernel: Kernel, configs: SeenConfigs) -> None:
    # This is quicker than its text, and unlike its items it tells 1 from True.
    key = marshal.dumps(typing.cast("dict[str, Any]", kernel.config), 2)
    if key not in configs:
        configs[key] = SharedConfig(kernel.config)
    _swap(kernel, "config", configs[key])
    _swap(kernel, "name", intern(kernel.name))
    _swap(kernel, "file", intern(kernel.file))
    _swap(kernel, "signature", intern(kernel.signature))
