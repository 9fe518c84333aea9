"""Shows on standard error how a run is getting on: one line that changes on a terminal, and a few in a log."""

import time

from rich.console import Console
from rich.live import Live
from rich.text import Text

from triton_matrix.config.credentials import scrub

_QUIET_SECONDS = 1
_LOG_EVERY_SECONDS = 30


class Progress:
    def __init__(self) -> None:
        self._began = self._logged = time.monotonic()
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)

    def say(self, line: str) -> None:
        """A line that stays."""
        self._console.print(Text(scrub(line)), soft_wrap=True)

    def show(self, status: str) -> None:
        now = time.monotonic()
        minutes, seconds = divmod(int(now - self._began), 60)
        line = f"[{minutes}:{seconds:02}] {status}"
        if not self._console.is_interactive:
            if now - self._logged > _LOG_EVERY_SECONDS:
                self._logged = now
                self.say(line)
        elif now - self._began > _QUIET_SECONDS:
            self._live.start()
            self._live.update(Text(line, no_wrap=True, overflow="ellipsis"), refresh=True)

    def clear(self) -> None:
        self._live.stop()
