"""Keeps a cell's results in the cache until its command has ended, so that an interrupted run can resume.

A test is arbitrary Python, so finished runs are never replayed. An unfinished one is taken up only if the project and
the environment are as they were. Results from after the suite first looked anywhere else are not kept at all.
"""

import contextlib
import fcntl
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from triton_matrix.config import credentials
from triton_matrix.results.writing import LOCK_FILE
from triton_matrix.running.reuse import Entry, KnownResults
from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.bounds import Bounds
from triton_matrix_probe.contract.digests import digest, digest_of_file

# Reading a larger project would cost every run more than resuming saves. Its compiles are cached all the same.
_MOST_FILES = 20_000
_MOST_BYTES = 500 << 20

_NEVER_INPUT = (".git", "__pycache__", ".slurm", LOCK_FILE)
# A folder that holds one of these is an environment or some tool's cache.
_MARKS_OF_NO_SOURCES = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_RESULT_FILE = re.compile(r"(missing-)?triton-.*\.jsonl")

# The shell sets these anew for each command.
_OF_THE_COMMAND = re.compile(r"_|OLDPWD|SHLVL")
# A job that was preempted comes back with another id, and on another node.
_OF_THE_SLURM_JOB = re.compile(
    r"(SLURM|SRUN|SUBMITIT)\w*|HOSTNAME|TMPDIR|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)


@dataclass(frozen=True)
class Sources:
    digest: str
    paths: frozenset[str]  # the real ones of the files that it covers, and of the folders whose names it does


class UnfinishedCell:
    """A file of checksummed lines. Its lock tells a run that was interrupted from one that is still going."""

    def __init__(self, path: Path, bounds: Bounds) -> None:
        """It raises OSError if another run is measuring the same, or if the file system has no locks to tell."""
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._bounds = bounds
        self._file = path.open("a+b", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self._file.close()
            raise

    def read(self) -> KnownResults:
        """Up to the first damaged line, which it cuts off with the rest, since they may name kernels that it held."""
        known, whole_bytes = KnownResults(), 0
        self._file.seek(0)
        for line in self._file.read().splitlines(keepends=True):
            checksum, text = line[:8], line[8:]
            if checksum != _checksum(text):
                break
            known.add(messages.decode(text))
            whole_bytes += len(line)
        self._file.truncate(whole_bytes)
        return known

    def append(self, entry: Entry) -> None:
        if self._bounds.crossed:
            return
        text = messages.encode(entry)
        # A result that quotes a credential is measured again, since it may not be stored as it is.
        if credentials.scrub(text.decode()) == text.decode():
            self._file.write(_checksum(text) + text)
        else:
            self._bounds.cross()  # later ones may name its kernels

    def close(self, run_has_ended: bool) -> None:
        if run_has_ended:
            self._file.truncate(0)  # another run may have just opened it
            self._path.unlink(missing_ok=True)
        self._file.close()


def steady_variables(variables: Mapping[str, str]) -> dict[str, str]:
    steady = {name: value for name, value in variables.items() if not _OF_THE_COMMAND.fullmatch(name)}
    if "SLURM_JOB_ID" in variables:
        return {name: value for name, value in steady.items() if not _OF_THE_SLURM_JOB.fullmatch(name)}
    return steady


def digest_of_files(places: Iterable[Path], leaving_out: Iterable[Path]) -> Sources | None:
    """Of the names, contents and times of all that lies in `places`. None if that is too much, or cannot be read."""
    names, size = [], 0
    seen = {os.path.realpath(folder): False for folder in leaving_out}
    try:
        for name in (name for place in places for name in _names_under(str(place), seen, is_top=True)):
            names.append(name)
            size += os.path.getsize(name) if os.path.isfile(name) else 0
            if len(names) > _MOST_FILES or size > _MOST_BYTES:
                return None
        contents = digest([(name, _content(name)) for name in names])
        folders = (folder for folder, was_read in seen.items() if was_read)
        return Sources(contents, frozenset([*folders, *map(os.path.realpath, filter(os.path.isfile, names))]))
    except OSError:
        return None


def _names_under(path: str, seen: dict[str, bool], is_top: bool = False) -> Iterator[str]:
    """Files, links and empty folders. Links are followed, and `seen` says of each folder whether it was read."""
    if not os.path.isdir(path):
        if not _RESULT_FILE.fullmatch(os.path.basename(path)):
            yield path
        return
    if os.path.islink(path):
        yield path
    real = os.path.realpath(path)
    if real in seen and not is_top:
        return
    children = sorted(os.listdir(path))
    if not children:
        yield path
    seen[real] = is_top or not any(mark in children for mark in _MARKS_OF_NO_SOURCES)
    if seen[real]:
        for child in children:
            if child not in _NEVER_INPUT:
                yield from _names_under(os.path.join(path, child), seen)


def _content(path: str) -> list[str]:
    """With the time of its last change, since a file may be edited during a run and put back after it."""
    content = [digest_of_file(path), str(os.stat(path).st_ctime_ns)] if os.path.isfile(path) else []
    with contextlib.suppress(OSError):  # it is no link
        content += [os.readlink(path), str(os.lstat(path).st_ctime_ns)]
    return content


def _checksum(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)
