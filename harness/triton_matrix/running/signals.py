"""Keeps SIGTERM from cutting a task of the event loop in two."""

import asyncio
import contextlib
import signal
from collections.abc import Iterator


@contextlib.contextmanager
def termination_between_tasks() -> Iterator[None]:
    """Its handler raises SystemExit. Within a task, that could lose what is being stored, or stop the tidying up."""
    loop, handler = asyncio.get_running_loop(), signal.getsignal(signal.SIGTERM)
    if callable(handler):
        signal.signal(signal.SIGTERM, lambda number, frame: loop.call_soon_threadsafe(handler, number, frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
