"""Where environments lie, and how several runs share them.

An environment's directory is named for its inputs, so no run ever changes one that another is using. It counts only
once its marker is written, which is the last step of building it. Locks are the kernel's, and end with their process.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from triton_matrix.config.errors import NotRunError
from triton_matrix.plan.cells import EnvironmentSpec

MARKER = "triton-matrix.json"

_held: dict[Path, IO[str]] = {}


def environments(cache: Path) -> Path:
    return cache / "environments"


def site_packages(venv: Path) -> Path:
    return next(venv.glob("lib/python*/site-packages"), venv / "lib")


def moves(spec: EnvironmentSpec) -> bool:
    """Whether it means something new every day."""
    return spec.triton in ("latest", "nightly") or spec.torch.startswith("nightly")


def lock_file(spec: EnvironmentSpec) -> Path | None:
    return spec.locks / f"{spec.name}.txt" if spec.locks and not moves(spec) else None


def mark_in_use(directory: Path) -> None:
    """Keeps `directory` from being evicted for as long as this process lives."""
    if directory not in _held:
        file = _open_lock(directory, "use")
        fcntl.flock(file, fcntl.LOCK_SH)
        if _held.setdefault(directory, file) is not file:
            file.close()


@contextmanager
def unless_in_use(directory: Path) -> Iterator[bool]:
    """Says whether `directory` is free, and if so keeps every run out of it meanwhile."""
    with _open_lock(directory, "use") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True


@contextmanager
def sole_builder(directory: Path) -> Iterator[None]:
    """Waits for any other thread or process that is building `directory`."""
    with _open_lock(directory, "build") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if another thread has forked


@contextmanager
def faults_reported() -> Iterator[None]:
    """A full disk or an unwritable cache is the reason for a cell that did not run, not a traceback."""
    try:
        yield
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        raise NotRunError(f"{error.strerror or error}{where}") from None


def _open_lock(directory: Path, purpose: str) -> IO[str]:
    locks = directory.parent / ".locks"
    locks.mkdir(parents=True, exist_ok=True)
    return open(locks / f"{directory.name}.{purpose}", "a+", encoding="utf-8")
