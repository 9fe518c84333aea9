"""The host as a runner sees it: it hands out tests, compiles kernels and takes results. Children only compile."""

from __future__ import annotations

import threading
from collections.abc import Callable

from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.channel import Channel
from triton_matrix_probe.contract.digests import digest


class HostLink:
    def __init__(self, channel: Channel | None, orders: messages.Orders, output: str) -> None:
        """A child has no `channel`, and connects if it needs to."""
        self.is_in_fork = False
        self._channel = channel
        self.orders = orders
        self.output = output  # the file that this process prints to
        self.compiling: dict[str, messages.Compile] = {}  # by key, the compiles that have not been answered
        self.replayed: set[str] = set()  # the tests of which no result is wanted
        self._compiled: dict[str, messages.Compiled] = {}
        self._batches: list[list[str]] = []
        self._recalled: messages.Lowered | None = None  # the latest answer
        self._open_recalls = 0  # A test's own alarm may end a wait, whose answer then comes ahead of the next.
        self._lock = threading.RLock()  # a backward pass launches from a thread of its own

    @property
    def channel(self) -> Channel:
        if self._channel is None:
            self._channel = Channel.of_child(self.orders.scratch)
            for request in self.compiling.values():  # their answers go to the parent
                self._channel.send(request)
        return self._channel

    def continue_in_fork(self) -> None:
        """The socket stays the parent's, and the lock may be held by a thread that is gone."""
        self.is_in_fork, self._channel, self._lock = True, None, threading.RLock()
        self._open_recalls = 0

    def tell(self, message: messages.FromRunner) -> None:
        with self._lock:
            self.channel.send(message)

    def start_compile(self, request: messages.Compile) -> None:
        with self._lock:
            if request.key not in self.compiling and request.key not in self._compiled:
                self.channel.send(request)
                self.compiling[request.key] = request

    def wait_for_compile(self, key: str) -> messages.Compiled:
        self._wait_until(lambda: key in self._compiled)
        return self._compiled[key]

    def answer_to(self, key: str) -> messages.Compiled | None:
        """This does not wait."""
        return self._compiled.get(key)

    def wait_for_any_compile(self) -> None:
        unfinished = len(self.compiling)
        self._wait_until(lambda: len(self.compiling) < unfinished or not self.compiling)

    def next_tests(self) -> list[str]:
        self.tell(messages.WantsTests())
        self._wait_until(lambda: bool(self._batches))
        return self._batches.pop()

    def recall(self, key: str) -> messages.Lowered | None:
        """The host answers at once, so this is no wait for which it should give the core to another."""
        with self._lock:
            self.channel.send(messages.Recall(self._on_this_gpu(key)))
            self._open_recalls += 1
            while self._open_recalls > 0:
                self._take_one()
            return self._recalled

    def remember(self, key: str, lowered: messages.Lowered) -> None:
        self.tell(messages.Remember(self._on_this_gpu(key), lowered))

    def take_what_has_arrived(self) -> None:
        with self._lock:
            while self.channel.has_message():
                self._take_one()

    def _on_this_gpu(self, key: str) -> str:
        """A kernel may ask Triton for the present GPU, which need not be the one that it is compiled for."""
        return digest(key, self.orders.target.arch)

    def _wait_until(self, done: Callable[[], bool]) -> None:
        with self._lock:
            self.take_what_has_arrived()
            if done():
                return
            self.channel.send(messages.Waiting(True))
            while not done():
                self._take_one()
            self.channel.send(messages.Waiting(False))

    def _take_one(self) -> None:
        message = self.channel.receive()
        if isinstance(message, messages.NextTests):
            self._batches.append(message.tests)
            self.replayed.update(message.replayed)
        elif isinstance(message, messages.Recalled):
            self._recalled, self._open_recalls = message.lowered, self._open_recalls - 1
        else:
            assert isinstance(message, messages.Compiled)
            self._compiled[message.key] = message
            self.compiling.pop(message.key, None)
