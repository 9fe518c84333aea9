"""A pytest plugin that spares Python's collector the work that no test can see."""

from __future__ import annotations

import gc

import pytest

# Imports make a million objects that all stay, and the collector would go over them again and again.
_WHILE_LOADING = 200_000


class FewerCollections:
    def __init__(self) -> None:
        self._usual = gc.get_threshold()[0]
        gc.set_threshold(_WHILE_LOADING)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self) -> None:
        if gc.get_threshold()[0] == _WHILE_LOADING:  # or the suite has chosen its own
            gc.set_threshold(self._usual)

    def pytest_unconfigure(self) -> None:
        """pytest ends with five whole collections, for warnings that belong to no test."""
        gc.freeze()
