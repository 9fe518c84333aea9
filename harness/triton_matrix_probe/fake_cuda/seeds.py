"""Where the random numbers of each attempt start.

A generator that the suite has seeded, in an import or earlier in the test's file, goes on as in a real run. Any other
is seeded with the test's id, so that the test draws the same numbers whatever ran before it.
"""

from __future__ import annotations

import functools
import random
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from triton_matrix_probe.fake_cuda import generators, internals


class _Module:
    """The global generator of `random` or of `numpy.random`."""

    def __init__(self, module: Any, get_state: Callable[[], Any], set_state: Callable[[Any], None]) -> None:
        self._seed, self._get_state, self._set_state = module.seed, get_state, set_state
        self._is_the_suites = False

        @functools.wraps(self._seed)
        def seed(*args: Any, **kwargs: Any) -> None:
            self._seed(*args, **kwargs)
            self._is_the_suites = True

        module.seed = seed

    def save(self) -> Any:
        return self._is_the_suites, self._get_state()

    def restore(self, saved: Any) -> None:
        self._is_the_suites, state = saved
        self._set_state(state)

    def begin_test(self, number: int) -> None:
        if not self._is_the_suites:
            self._seed(number)


class _Torch:
    """Its generators for the CPU and the GPU."""

    def __init__(self) -> None:
        self._our_seed = torch.default_generator.initial_seed()

    def save(self) -> Any:
        with internals.without_dispatch():
            return self._our_seed, torch.default_generator.get_state(), generators.default.initial_seed()

    def restore(self, saved: Any) -> None:
        self._our_seed, state, gpus_seed = saved
        with internals.without_dispatch():
            torch.default_generator.set_state(state)
        generators.default.manual_seed(gpus_seed)

    def begin_test(self, number: int) -> None:
        if torch.default_generator.initial_seed() == self._our_seed:
            self._our_seed = torch.default_generator.manual_seed(number).initial_seed()
        generators.skip_to(number)


@dataclass
class _Test:
    name: str
    at_start: list[Any]
    after_first_attempt: list[Any] | None = None  # if there was a second


_sources: list[_Module | _Torch] = []
_latest: _Test | None = None


def install() -> None:
    _sources.extend([_Torch(), _Module(random, random.getstate, random.setstate)])
    if "numpy" in sys.modules:
        module = sys.modules["numpy"].random
        _sources.append(_Module(module, module.get_state, module.set_state))


def begin_attempt(test: str) -> None:
    global _latest
    if _latest and _latest.name == test:
        _latest.after_first_attempt = _latest.after_first_attempt or _save()
        _restore(_latest.at_start)
    else:
        if not _latest or _file_of(_latest.name) != _file_of(test):  # which files share a process is chance
            _restore(_after_imports())
        elif _latest.after_first_attempt:
            _restore(_latest.after_first_attempt)
        _latest = _Test(test, _save())
    for source in _sources:
        source.begin_test(zlib.crc32(test.encode()))


def _file_of(test: str) -> str:
    return test.partition("::")[0]


@functools.cache
def _after_imports() -> list[Any]:
    return _save()


def _save() -> list[Any]:
    return [source.save() for source in _sources]


def _restore(saved: list[Any]) -> None:
    for source, state in zip(_sources, saved):
        source.restore(state)
