"""A process's end of its socket to the host."""

from __future__ import annotations

import contextlib
import os
import select
import socket
from collections.abc import Iterator

from triton_matrix_probe.contract import messages


@contextlib.contextmanager
def address_for_children(scratch: str) -> Iterator[str]:
    """Where the host listens to the processes that a runner's tests start. Its full path is too long for a socket."""
    folder = os.open(scratch, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/socket"
    finally:
        os.close(folder)


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._buffer = bytearray()

    @classmethod
    def of_child(cls, scratch: str) -> Channel:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(None)  # whatever default the suite has set
        with address_for_children(scratch) as address:
            connection.connect(address)
        return cls(connection)

    def send(self, message: messages.FromRunner | messages.JobDone) -> None:
        self._connection.sendall(messages.encode(message))

    def has_message(self) -> bool:
        poll = select.poll()
        poll.register(self._connection, select.POLLIN)
        return b"\n" in self._buffer or bool(poll.poll(0))

    def receive(self) -> messages.FromHost:
        while (end := self._buffer.find(b"\n")) < 0:
            chunk = self._connection.recv(1 << 18)
            if not chunk:
                os._exit(0)  # the host is gone, or has no more use for this process
            self._buffer += chunk
        message: messages.FromHost = messages.decode(self._buffer[:end])
        del self._buffer[: end + 1]
        return message
