"""Lets a build say what it is doing, to whoever has asked for it."""

from collections.abc import Callable
from contextvars import ContextVar

from triton_matrix.config.credentials import redact

# Each thread has its own, and builds one environment.
listener: ContextVar[Callable[[str], None]] = ContextVar("listener", default=lambda _: None)


def tell(activity: str) -> None:
    """Such as "downloading torch (858MiB)"."""
    listener.get()(redact(activity))
