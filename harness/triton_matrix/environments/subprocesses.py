"""Runs commands that cannot outlive this process, however it ends."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# The watcher leads a process group that the command joins. It kills the group when its input closes, which the
# kernel sees to even after a SIGKILL. The command's own children, such as build back ends, are in the group too.
_WATCHER = ("/bin/sh", "-c", "read _; kill -s KILL 0")
_watchers: set[subprocess.Popen[bytes]] = set()


def run(
    command: Sequence[str | Path], *, cwd: Path | None, variables: Mapping[str, str], timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    with _watched(cwd, variables) as options:
        return subprocess.run(command, capture_output=True, timeout=timeout, **options)


def follow(
    command: Sequence[str | Path], *, cwd: Path, variables: Mapping[str, str], on_line: Callable[[str], None]
) -> subprocess.CompletedProcess[str]:
    """Like `run`, but `on_line` gets each line of standard error as it comes."""
    lines = []
    with _watched(cwd, variables) as options, tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as out:
        process = subprocess.Popen(command, stdout=out, stderr=subprocess.PIPE, **options)
        assert process.stderr
        with process.stderr:
            for line in process.stderr:
                lines.append(line)
                on_line(line)
        code = process.wait()
        out.seek(0)
        return subprocess.CompletedProcess(command, code, out.read(), "".join(lines))


@contextmanager
def _watched(cwd: Path | None, variables: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """Gives the options for `Popen`."""
    with subprocess.Popen(_WATCHER, stdin=subprocess.PIPE, process_group=0) as watcher:
        _watchers.add(watcher)
        try:
            place = {"cwd": cwd, "env": variables, "process_group": watcher.pid}
            yield {**place, "stdin": subprocess.DEVNULL, "encoding": "utf-8", "errors": "replace"}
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
