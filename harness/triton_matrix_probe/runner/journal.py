"""A file in which a test's other processes note what they did. The runner reads it after each attempt.

A note is written at once, since a child may be killed, and whole, since several may write at a time.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from os import stat  # not the guarded one, since this is called after every test

from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.failures import Failure
from triton_matrix_probe.contract.records import Kernel, Result

MAY_MISS_A_FILE = "it may have missed a file that was saved out of sight, lest a real GPU read pretend timings"

_NAME = "journal"


@dataclass(frozen=True)
class Note:
    launches: int = 0
    launched: Sequence[Kernel] = ()
    compiled: Sequence[Kernel] = ()
    facts: Sequence[str] = ()
    warnings: Sequence[str] = ()
    fatal: Failure | None = None  # a compile that would have ended a real process
    uncaught: Result | None = None  # an error that a real GPU would have led to as well
    stashed: str = ""  # the name of a file that native code and other programs will not find from now on

    # Reasons for doubt, from the widest to the narrowest.
    undecidable: str = ""  # the test may have gone another way than on a real GPU, so nothing counts
    unseen: str = ""  # a part of it was not checked, so only a kernel's failure counts
    unreliable: str = ""  # a failure counts only if it is explained


class Journal:
    def __init__(self, scratch: str) -> None:
        self.path = os.path.join(scratch, _NAME)
        self._read_up_to = 0

    def write(self, note: Note) -> None:
        descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        try:
            os.write(descriptor, messages.encode({name: value for name, value in vars(note).items() if value}))
        finally:
            os.close(descriptor)

    def take(self) -> list[Note]:
        """Those since the last call."""
        with contextlib.suppress(FileNotFoundError):
            if stat(self.path).st_size == self._read_up_to:
                return []
        with open(self.path, "a+b") as file:
            file.seek(self._read_up_to)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read_up_to += sum(map(len, lines))
        return [Note(**messages.decode(line)) for line in lines]
