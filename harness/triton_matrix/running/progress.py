"""Shows on standard error how a run is getting on: one line that changes on a terminal, and a few in a log."""

import shutil
import sys
import time

_QUIET_SECONDS = 1
_LOG_EVERY_SECONDS = 30


class Progress:
    def __init__(self) -> None:
        self._began = self._logged = time.monotonic()
        self._live = sys.stderr.isatty()

    def say(self, line: str) -> None:
        self.clear()
        print(line, file=sys.stderr, flush=True)

    def show(self, status: str) -> None:
        now = time.monotonic()
        minutes, seconds = divmod(int(now - self._began), 60)
        line = f"[{minutes}:{seconds:02}] {status}"
        if self._live and now - self._began > _QUIET_SECONDS:
            print(f"\r\033[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)
        elif not self._live and now - self._logged > _LOG_EVERY_SECONDS:
            self._logged = now
            self.say(line)

    def clear(self) -> None:
        if self._live:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
