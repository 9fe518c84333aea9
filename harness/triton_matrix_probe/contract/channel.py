"""A runner's or a worker's end of its socket to the host."""

from __future__ import annotations

import os
import select
import socket

from triton_matrix_probe.contract import messages


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._buffer = bytearray()
        self._owner = os.getpid()

    @property
    def inherited(self) -> bool:
        """Whether this is a process that a test forked, which must leave the socket alone."""
        return os.getpid() != self._owner

    def send(self, message: messages.FromRunner | messages.JobDone) -> None:
        if self.inherited:
            raise RuntimeError("a forked process cannot use the GPU")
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
