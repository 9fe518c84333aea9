"""Remembers the compiles that did not end, so that each costs its timeout once."""

import contextlib
from collections.abc import Callable

from triton_matrix.config.atomic import write_whole
from triton_matrix.running.compile_cache import CompileCache
from triton_matrix_probe.contract.digests import digest


class EndlessCompiles:
    def __init__(self, cache: CompileCache, limit: float, say: Callable[[str], None]) -> None:
        self._cache = cache
        self._limit = float(limit)
        self._say = say
        self._of_this_run: set[str] = set()

    def add(self, key: str, cpu_seconds: float) -> None:
        """One that only slept may have waited for something outside it, so the next run tries it again."""
        self._of_this_run.add(key)
        if cpu_seconds >= self._limit:
            path = self._cache.path(digest(key, "endless"))
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(path, f"{self._limit} {digest(key, self._limit)}".encode())

    def has(self, key: str, name: str) -> bool:
        if key not in self._of_this_run and (limit := self._limit_reached(key)) >= self._limit:
            self._of_this_run.add(key)
            self._say(
                f"known from an earlier run: the compile of {name} does not end within {limit:g} s;"
                " a higher --compile-timeout, or --no-cache, tries it again"
            )
        return key in self._of_this_run

    def _limit_reached(self, key: str) -> float:
        with contextlib.suppress(OSError, ValueError):
            limit, checksum = self._cache.path(digest(key, "endless")).read_text().split()
            if checksum == digest(key, float(limit)):
                return float(limit)
        return 0
