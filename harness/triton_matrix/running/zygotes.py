"""Starts an environment's zygote, and talks to the runners and workers that it forks."""

import asyncio
import contextlib
import itertools
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Literal

import triton_matrix_probe
from triton_matrix.config.errors import NotRunError
from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.channel import address_for_children
from triton_matrix_probe.contract.failures import ending, one_line, read_output

PROBE = Path(triton_matrix_probe.__file__).parent

_LONGEST_MESSAGE = 1 << 30
_MOST_OUTPUT_BYTES = 64 << 20


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, message: messages.FromHost) -> None:
        if not self._writer.is_closing():
            self._writer.write(messages.encode(message))

    async def receive(self) -> messages.FromRunner | messages.JobDone | None:
        """None once it has died."""
        try:
            line = await self._reader.readuntil()
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        message: messages.FromRunner | messages.JobDone = messages.decode(line)
        return message

    def close(self) -> None:
        self._writer.close()


@contextlib.asynccontextmanager
async def listening(runner: "Child", accept: Callable[[Connection], None]) -> AsyncIterator[None]:
    """To the processes that a runner's tests start."""
    with address_for_children(str(runner.directory)) as address:
        server = await asyncio.start_unix_server(
            lambda reader, writer: accept(Connection(reader, writer)), address, limit=_LONGEST_MESSAGE
        )
        try:
            yield
        finally:
            server.close()


class Child(Connection):
    """A runner or a compile worker."""

    def __init__(self, directory: Path, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader, writer)
        self.directory = directory  # its own, to write in
        self.pid: int | None = None
        # Its exit code; None if it went down with its zygote, and so says nothing of its work.
        self.ended: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        # A process that it forked may hold the socket open.
        self.ended.add_done_callback(lambda _: asyncio.get_running_loop().call_later(1, writer.close))

    @property
    def output(self) -> Path:
        return self.directory / "output"

    def printed(self) -> str:
        return read_output(self.output)

    def signal(self, number: int) -> None:
        if self.pid is not None and not self.ended.done():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)  # the zygote then kills the rest of its group
        self.close()

    async def exit_code(self) -> int | None:
        return await asyncio.shield(self.ended)


class Zygote:
    def __init__(self, python: Path, variables: Mapping[str, str], scratch: Path) -> None:
        self._scratch = scratch
        self._children: dict[int, Child] = {}
        self._numbers = itertools.count()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._ready: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.alive = True
        with theirs, tempfile.NamedTemporaryFile(dir=scratch, delete=False) as log:
            self._log = Path(log.name)
            self._process = subprocess.Popen(
                [python, PROBE / "__main__.py", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=variables,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        asyncio.get_running_loop().add_reader(self._control, self._listen)

    async def ready(self) -> None:
        if not await asyncio.shield(self._ready):
            last = read_output(self._log).strip().rpartition("\n")[2]
            how = ending(await asyncio.to_thread(self._process.wait))
            raise NotRunError(f"torch, Triton or pytest cannot be driven: {one_line(last) or f'Python {how}'}")

    async def fork(self, role: Literal["runner", "worker"]) -> Child:
        ours, theirs = socket.socketpair()
        with theirs:
            reader, writer = await asyncio.open_unix_connection(sock=ours, limit=_LONGEST_MESSAGE)
            child = Child(Path(tempfile.mkdtemp(dir=self._scratch)), reader, writer)
            child.output.touch()
            number = next(self._numbers)
            order = messages.encode(messages.Fork(number, role, str(child.output)))
            try:
                socket.send_fds(self._control, [order], [theirs.fileno()])
            except OSError:
                child.ended.set_result(None)
            else:
                self._children[number] = child
        return child

    def limit_output(self) -> None:
        for child in self._children.values():
            with contextlib.suppress(OSError):
                if child.output.stat().st_size > _MOST_OUTPUT_BYTES:
                    os.truncate(child.output, 0)

    def close(self) -> None:
        if not self.alive:
            return
        self.alive = False
        asyncio.get_running_loop().remove_reader(self._control)
        self._control.close()
        for child in self._children.values():
            if child.pid is not None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
            child.ended.set_result(None)
        self._children.clear()
        if not self._ready.done():
            self._ready.set_result(False)

    def stop(self) -> None:
        """Closes it, and waits for its end."""
        if not self._ready.done():
            self._process.kill()
        self.close()
        self._process.wait()

    def _listen(self) -> None:
        packet = b""
        with contextlib.suppress(ConnectionError):
            packet = self._control.recv(4096)
        if not packet:
            self.close()
            return
        match messages.decode(packet):
            case messages.Ready():
                self._ready.set_result(True)
            case messages.Forked(number=number, pid=pid):
                self._children[number].pid = pid
            case messages.Exited(number=number, code=code):
                self._children.pop(number).ended.set_result(code)
