"""Exit codes, and the errors that end a command or a cell."""

from enum import IntEnum


class Exit(IntEnum):
    AS_EXPECTED = 0
    UNEXPECTED = 1  # a failure or a pass; outranks INCOMPLETE
    USAGE = 2
    INCOMPLETE = 3


class UsageError(Exception):
    """Bad flags, settings or input files. The message is one line that names the cause."""


class NotRunError(Exception):
    """A cell that was asked for cannot be run. The message is its reason, and the other cells go on."""
