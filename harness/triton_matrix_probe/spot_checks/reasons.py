"""The way out of a spot check that cannot tell."""

DOUBTFUL_FAULT = "its source faults on values that a GPU may not have"
TOO_LONG = "its programs are too long"
UNKNOWN_INDICES = "its sizes or indices are unknown"


class Unchecked(BaseException):
    """Its text is the reason. Reports count equal reasons together, so it holds no name or number.

    It is no `Exception`, which the interpreter and the emulator would take for a fault of their own.
    """
