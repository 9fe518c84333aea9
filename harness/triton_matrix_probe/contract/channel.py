"""One end of a socket to the host, carrying a JSON object a line."""

from __future__ import annotations

import json
import os
import select
import socket
from typing import Any

Message = dict[str, Any]


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._buffer = bytearray()
        self._owner = os.getpid()

    @property
    def inherited(self) -> bool:
        """Whether this is a process that a test forked, which must leave the socket alone."""
        return os.getpid() != self._owner

    def send(self, subject: str, **fields: Any) -> None:
        if self.inherited:
            raise RuntimeError("a forked process cannot use the GPU")
        self._connection.sendall(json.dumps({"subject": subject, **fields}, default=vars).encode() + b"\n")

    def ready(self) -> bool:
        poll = select.poll()
        poll.register(self._connection, select.POLLIN)
        return b"\n" in self._buffer or bool(poll.poll(0))

    def receive(self) -> Message:
        while (end := self._buffer.find(b"\n")) < 0:
            chunk = self._connection.recv(1 << 18)
            if not chunk:
                os._exit(0)  # the host is gone, or has no more use for this process
            self._buffer += chunk
        message: Message = json.loads(self._buffer[:end])
        del self._buffer[: end + 1]
        return message
