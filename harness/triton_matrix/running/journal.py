"""Keeps a cell's results in the cache with all that they depend on, so that they need not be measured again.

That makes an unchanged rerun instant, resumes an interrupted one, and lets GPUs that gave the suite the same answers
share a run. The directory's name stands for what is known beforehand. The files that the suite read and the facts that
it asked of the GPU are noted inside, ahead of the results that rest on them.
"""

import contextlib
import functools
import json
import os
import re
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from triton_matrix_probe.contract import records
from triton_matrix_probe.contract.digests import stamp
from triton_matrix_probe.contract.records import Gpu, Kernel, Result

# They differ from one shell or job to the next, and no test means anything by them.
_VOLATILE = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|WINDOWID|HOSTNAME|TMPDIR|ENVIRONMENT|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
    r"|\w+_VISIBLE_DEVICES|(SSH|TMUX|XDG_SESSION|NOX|SLURM|SRUN|SUBMITIT)\w*"
)


@dataclass
class Contents:
    stamps: dict[str, str] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] | None = None  # by test, once they have been collected
    kernels: dict[str, Kernel] = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)


def steady_variables(variables: Mapping[str, str]) -> list[tuple[str, str]]:
    return sorted((name, value) for name, value in variables.items() if not _VOLATILE.fullmatch(name))


class Journal:
    def __init__(self, directory: Path, gpu: Gpu, stamps: dict[str, str]) -> None:
        """`stamps` is shared by a run's journals, so that each file is looked at once."""
        self._directory = directory
        self._gpu = gpu
        self._stamps = stamps
        self._began = time.time_ns()
        self._source, self.found = self._best()
        self._noted = set(self.found.stamps)

    def note_inputs(self, files: Iterable[str], facts: Iterable[str]) -> None:
        stamps = {file: self._stamp_as_read(file) for file in files if file not in self._noted}
        self._noted.update(stamps)
        self._append({"stamps": stamps, "facts": {name: getattr(self._gpu, name) for name in facts}})

    def note_tests(self, files: Mapping[str, str]) -> None:
        self._append({"files": files})

    def note(self, record: Kernel | Result) -> None:
        self._append(records.to_fields(record))

    def close(self) -> None:
        if "_file" in vars(self):
            with contextlib.suppress(OSError):
                self._file.close()

    def forget(self) -> None:
        for path in self._directory.glob("*"):
            path.unlink(missing_ok=True)

    def _stamp_as_read(self, file: str) -> str:
        """A file that has changed since the cell began may have been read either way, and must match nothing."""
        now = stamp(file)
        return "changed meanwhile" if now and now[1] >= self._began else str(now)

    def _append(self, fields: Mapping[str, Any]) -> None:
        text = json.dumps(fields).encode()
        self._file.write(b"%08x%s\n" % (zlib.crc32(text), text))

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        """A file of this run's own, so that two runs can share the cache. It starts with what was found."""
        self._directory.mkdir(parents=True, exist_ok=True)
        file = (self._directory / f"{self._gpu.id}.{uuid.uuid4().hex}").open("ab", buffering=0)
        if self._source:
            with contextlib.suppress(FileNotFoundError):
                file.write(b"".join(line for line, _ in _lines(self._source)))
                if self._source.stem == self._gpu.id:
                    self._source.unlink()
        return file

    def _best(self) -> tuple[Path | None, Contents]:
        usable: list[tuple[Path | None, Contents]] = [(None, Contents())]
        for path in sorted(self._directory.glob("*")):
            with contextlib.suppress(OSError):
                contents = _read(path)
                if any(self._stamp(file) != then for file, then in contents.stamps.items()):
                    path.unlink()
                elif all(getattr(self._gpu, name) == value for name, value in contents.facts.items()):
                    os.utime(path)
                    usable.append((path, contents))
        return max(usable, key=lambda found: (len(found[1].results), found[1].files is not None))

    def _stamp(self, file: str) -> str:
        if file not in self._stamps:
            self._stamps[file] = str(stamp(file))
        return self._stamps[file]


def _lines(path: Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Up to the first that is damaged: those after it might rest on inputs that it held."""
    for line in path.read_bytes().splitlines(keepends=True):
        if not line.endswith(b"\n") or line[:8] != b"%08x" % zlib.crc32(line[8:-1]):
            return
        yield line, json.loads(line[8:])


def _read(path: Path) -> Contents:
    contents = Contents()
    for _, fields in _lines(path):
        if "stamps" in fields:
            contents.stamps |= fields["stamps"]
            contents.facts |= fields["facts"]
        elif "files" in fields:
            contents.files = fields["files"]
        elif isinstance(record := records.from_fields(fields), Kernel):
            contents.kernels.setdefault(record.id, record)
        elif isinstance(record, Result):
            contents.results[record.test] = record
    return contents
