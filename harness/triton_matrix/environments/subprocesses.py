"""Runs commands that cannot outlive this process, however it ends."""

import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

# The watcher leads a process group that the command joins. It kills the group when its input closes, which the
# kernel sees to even after a SIGKILL. The command's own children, such as build back ends, are in the group too.
_WATCHER = ("/bin/sh", "-c", "read _; kill -s KILL 0")
_watchers: set[subprocess.Popen[bytes]] = set()


def run(
    command: Sequence[str | Path], *, cwd: Path | None, variables: Mapping[str, str], timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    with subprocess.Popen(_WATCHER, stdin=subprocess.PIPE, process_group=0) as watcher:
        _watchers.add(watcher)
        try:
            return subprocess.run(
                command,
                cwd=cwd,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                process_group=watcher.pid,
                timeout=timeout,
            )
        finally:
            _watchers.discard(watcher)


@contextmanager
def private_directory() -> Iterator[Path]:
    """A temporary directory that is removed even if this process is killed, since it may hold credentials."""
    directory = tempfile.mkdtemp(prefix="triton-matrix-")
    remover = ("/bin/sh", "-c", 'read _; rm -rf -- "$0"', directory)
    with subprocess.Popen(remover, stdin=subprocess.PIPE, process_group=0):
        yield Path(directory)


def stop_all() -> None:
    """Ends the commands that other threads are waiting for. Ctrl-C does not reach them by itself."""
    for watcher in list(_watchers):
        if watcher.stdin:
            watcher.stdin.close()
