"""A runner's conversation with the host."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from triton_matrix_probe.contract.channel import Channel, Message
from triton_matrix_probe.contract.orders import Orders


class Host:
    def __init__(self, channel: Channel, orders: Orders, output: str) -> None:
        self.channel = channel
        self.orders = orders
        self.output = output  # the file that this process prints to
        self.compiling: set[str] = set()
        self._outcomes: dict[str, Message] = {}
        self._batches: list[list[str]] = []
        self._lock = threading.RLock()  # a backward pass launches from a thread of its own

    def tell(self, subject: str, **fields: Any) -> None:
        with self._lock:
            self.channel.send(subject, **fields)

    def submit(self, key: str, job: object) -> None:
        with self._lock:
            if key not in self.compiling and key not in self._outcomes:
                self.channel.send("compile", key=key, job=job)
                self.compiling.add(key)

    def outcome(self, key: str) -> Message:
        self.wait(lambda: key in self._outcomes)
        return self._outcomes[key]

    def next_tests(self) -> list[str]:
        self.tell("next")
        self.wait(lambda: bool(self._batches))
        return self._batches.pop()

    def wait(self, done: Callable[[], bool]) -> None:
        """The host stops a test's clock for this long, and may give the core to another process."""
        with self._lock:
            while not self.channel.inherited and self.channel.ready():
                self._take()
            if not done():
                self.channel.send("waiting")
                while not done():
                    self._take()
                self.channel.send("working")

    def _take(self) -> None:
        message = self.channel.receive()
        if message["subject"] == "tests":
            self._batches.append(message["tests"])
        else:
            self._outcomes[message["key"]] = message["outcome"]
            self.compiling.discard(message["key"])
