"""Notes which configs a test's autotuners picked on a real GPU, and has them pick the same in another process.

Timings are noisy, and the CPU tiers have none. Left alone, a rerun could pass only because it ran another config.
A choice is a digest of a kernel and its autotuner's key, a colon, and a digest of the config.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from triton.runtime.autotuner import Autotuner

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.guess_log import Doubt
from triton_matrix_probe.attempt.trace import Trace
from triton_matrix_probe.contract.digests import digest

_ANY_KEY = None


def made_in(trace: Trace) -> list[str]:
    return list(dict.fromkeys(f"{question}:{_answer(config)}" for question, config in _made_in(trace)))


def one_is_being_made() -> bool:
    """Whether an autotuner is at work whose choice `repeat` can replace. A library's own cache hides that."""
    tuning = attempt.current().trace.tuning
    return tuning is not None and type(getattr(tuning.tuner, "cache", None)) in (dict, _Cache)


def repeat(choices: Sequence[str]) -> None:
    """Every config is still tried, since a trial may be what failed. Only the winner is replaced."""
    answers = dict(choice.split(":") for choice in choices)

    def get_cache(tuner: Any) -> Any:
        if "cache" not in vars(tuner):
            raise AttributeError("cache")
        return vars(tuner)["cache"]

    def set_cache(tuner: Any, cache: Any) -> None:
        vars(tuner)["cache"] = _Cache(cache, tuner, answers) if type(cache) is dict else cache

    Autotuner.cache = property(get_cache, set_cache)


def _made_in(trace: Trace) -> Iterator[tuple[str, Any]]:
    for step in trace.steps.values():
        cache = getattr(step.tuner, "cache", None)
        if isinstance(cache, dict):
            yield from ((_question(step.tuner, key), config) for key, config in cache.items())
            if step.uses and step.chosen is None:  # its last trial ended the test
                yield _question(step.tuner, _ANY_KEY), list(step.uses.values())[-1]


def _question(tuner: Any, key: Any) -> str:
    return digest(tuner.base_fn.__module__, tuner.base_fn.__qualname__, repr(key), length=12)


def _answer(config: Any) -> str:
    return digest(str(config), length=12)


class _Cache(dict[Any, Any]):
    def __init__(self, entries: Mapping[Any, Any], tuner: Any, answers: Mapping[str, str]) -> None:
        super().__init__(entries)
        self._tuner = tuner
        self._answers = answers

    def __setitem__(self, key: Any, config: Any) -> None:
        super().__setitem__(key, self._earlier_choice(key) or config)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _earlier_choice(self, key: Any) -> Any:
        this, tuner = attempt.current(), self._tuner
        if this.trace.tuning is None or this.trace.choice_is_forced:
            return None
        answer = self._answers.get(_question(tuner, key)) or self._answers.get(_question(tuner, _ANY_KEY))
        candidates = [*tuner.configs, *this.trace.tuning.uses.values()]  # pruning may make configs of its own
        config = next((config for config in candidates if _answer(config) == answer), None)
        if answer and config is None:
            this.guess_log.undecidable = Doubt("its autotuner lacks the config that it picked on the GPU")
        return config
