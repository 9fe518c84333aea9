"""Notices when tests leave state in their process that is none of the suite's doing, and that nothing can undo.

Which files share a process is chance, so the next file gets a new one.
"""

from __future__ import annotations

import functools
from typing import Any

from torch._guards import TracingContext


class Leftovers:
    """Make it after the imports, whose effects every process has."""

    def __init__(self) -> None:
        self.exist = False
        begin_tracing = TracingContext.__init__

        # Torch's compiler gives Triton an allocator, counts recompiles up to a limit, and learns which sizes vary.
        @functools.wraps(begin_tracing)
        def note_compile(*args: Any, **kwargs: Any) -> None:
            self.exist = True
            begin_tracing(*args, **kwargs)

        TracingContext.__init__ = note_compile

    def note_other_ways(self) -> None:
        """Other guesses have led a test where a real run would not have gone."""
        self.exist = True
