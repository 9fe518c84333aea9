"""Where a run's processes live: a zygote for each environment, and a directory that goes when the run does."""

import asyncio
import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import filelock

from triton_matrix.config.errors import NotRunError
from triton_matrix.plan.cells import Environment
from triton_matrix.running.capacity import Capacity, Priority
from triton_matrix.running.resuming import Sources
from triton_matrix.running.zygotes import Zygote

_IMPORT_SECONDS = 900
_MARK = ".made-by-triton-matrix"  # the cache may lie among the user's own files
_LOCK = ".triton-matrix.lock"


@contextlib.contextmanager
def scratch_directory(cache: Path) -> Iterator[Path]:
    """It first removes those of runs that were killed, which no longer hold their lock."""
    parent = cache / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(parent / _LOCK):
        for mark in parent.glob(f"*/{_MARK}"):
            with contextlib.suppress(filelock.Timeout, OSError), filelock.FileLock(mark.with_name(_LOCK), timeout=0):
                shutil.rmtree(mark.parent)
        scratch = Path(tempfile.mkdtemp(prefix="job-", dir=parent))
        (scratch / _MARK).touch()
        in_use = filelock.FileLock(scratch / _LOCK)
        in_use.acquire()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        in_use.release()


class Workplace:
    """Starts an environment's zygote when a cell first needs it, and again if it is killed."""

    def __init__(
        self,
        environment: Environment,
        variables: Mapping[str, str],
        sources: Sources | None,
        libraries: Mapping[str, str],
        scratch: Path,
        capacity: Capacity,
        rank: int,
        step: Callable[[], int],
    ) -> None:
        """`step` gives the earliest that may be waiting for the zygote."""
        self.environment = environment
        self.variables = variables
        self.sources = sources  # the project's and its libraries' files, if an interrupted run may resume
        self.libraries = libraries  # as `Cell.libraries` has them
        self.rank = rank  # the lower, the sooner its runners get a core
        self._step = step
        self._scratch = scratch
        self._capacity = capacity
        self._zygote: Zygote | None = None
        self._starting = asyncio.Lock()
        self._broken: NotRunError | None = None

    async def zygote(self) -> Zygote:
        async with self._starting:
            if self._broken:
                raise self._broken
            if self._zygote is None or not self._zygote.alive:
                self.close()
                async with self._capacity.runner_slot(lambda: Priority(self._step(), rank=(0, self.rank))):
                    self._zygote = Zygote(self.environment.python, self.variables, self._scratch)
                    try:
                        await asyncio.wait_for(self._zygote.ready(), _IMPORT_SECONDS)
                    except (NotRunError, TimeoutError) as error:
                        self._broken = NotRunError(str(error) or "importing torch and Triton did not end")
                        raise self._broken from None
            return self._zygote

    def limit_output(self) -> None:
        if self._zygote:
            self._zygote.limit_output()

    def close(self) -> None:
        if self._zygote:
            self._zygote.stop()
            self._zygote = None
