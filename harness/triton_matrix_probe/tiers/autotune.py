"""Steers Triton's autotuner. Its own code still prunes the configs, runs the hooks and catches the errors."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator
from typing import Any

import triton.testing
from triton.compiler.compiler import CompiledKernel
from triton.runtime import autotuner
from triton.runtime.autotuner import Autotuner

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.trace import Step, Trace
from triton_matrix_probe.compiler import errors
from triton_matrix_probe.contract.failures import Failure
from triton_matrix_probe.tiers import compiling

_BEST, _WORSE = [0.0] * 3, [1.0] * 3

# In milliseconds, for each config. Triton's 25 and 100 would be most of the time that a GPU is held.
_WARM_UP, _REPEAT = 1, 4

_tritons_own_run = Autotuner.run
_tritons_own_bench = Autotuner._bench
_tritons_own_prune = Autotuner.prune_configs


class Tuning(enum.Enum):
    COMPILE_ALL = enum.auto()  # at every launch, whatever the autotuner remembers
    FIRST_THAT_FITS = enum.auto()
    TIME_ALL = enum.auto()  # but briefly


def install(tuning: Tuning) -> None:
    def measure(launch: Callable[[], None], quantiles: Any = None, **_: Any) -> Any:
        trace = attempt.current().trace
        if tuning is Tuning.TIME_ALL and not trace.choice_is_forced:
            return triton.testing.do_bench(launch, warmup=_WARM_UP, rep=_REPEAT, quantiles=quantiles)
        launch()
        if trace.tuning and trace.choice_is_forced:
            index = trace.forced[trace.tuning.tuned]
            return _BEST if trace.trying in trace.tuning.tuner.configs[index : index + 1] else _WORSE
        return _BEST

    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        trace = attempt.current().trace
        self.do_bench, self.use_cuda_graph, self.cache_results = measure, False, False
        if len(self.configs) == 1 or trace.tuning:
            return _tritons_own_run(self, *args, **kwargs)
        step = trace.tuning = Step(tuner=self)
        afresh = tuning is Tuning.COMPILE_ALL or trace.choice_is_forced
        vars(self).update(_step=None, _found_one=False)
        try:
            with _choices_hidden(self) if afresh else contextlib.nullcontext():
                kernel = _tritons_own_run(self, *args, **kwargs)
            _make_trials_that_were_put_off(trace, step)
        finally:
            trace.tuning = None
            step.put_off.clear()
            trace.keep(step)
        if tuning is not Tuning.COMPILE_ALL or not step.uses:
            return kernel
        self._step = step
        return _Choice(step)

    def bench(self: Any, *args: Any, config: Any, **meta: Any) -> Any:
        if tuning is Tuning.FIRST_THAT_FITS and vars(self).get("_found_one"):
            return _WORSE
        trace = attempt.current().trace
        outer, trace.trying = trace.trying, config
        try:
            timing = _tritons_own_bench(self, *args, config=config, **meta)
        finally:
            trace.trying = outer
        self._found_one = timing is _BEST
        return timing

    Autotuner.run, Autotuner._bench = run, bench
    autotuner.do_bench = measure  # where the autotuner has no `do_bench` of its own
    if tuning is Tuning.COMPILE_ALL:
        Autotuner.best_config = property(_best_config, lambda self, config: vars(self).update(best_config=config))
    if tuning is Tuning.TIME_ALL:
        Autotuner.prune_configs = _prune_and_start_compiling


def shows_errors_to_the_suite(tuner: Any) -> bool:
    """A hook of the suite's own is given each config's exception."""
    return bool(getattr(tuner.post_hook, "__module__", None) != autotuner.__name__)


def raise_if_dropped(step: Step, failure: Failure | None) -> None:
    if failure and step.drops(failure):
        raise errors.exception_for(failure)


def _make_trials_that_were_put_off(trace: Trace, step: Step) -> None:
    outer, trace.trying = trace.trying, step.tuner.configs[0]  # Each trial's own config is already noted.
    try:
        for trial in step.put_off:
            trial()
    finally:
        trace.trying = outer


@contextlib.contextmanager
def _choices_hidden(tuner: Any) -> Iterator[None]:
    """Makes the autotuner try its configs again. Choices that the suite itself put in its cache still hold."""
    ours = vars(tuner).setdefault("_our_keys", set())
    hidden = {key: tuner.cache.pop(key) for key in ours if key in tuner.cache}
    theirs = set(tuner.cache)
    try:
        yield
    finally:
        ours.update(set(tuner.cache) - theirs)
        for key, config in hidden.items():
            tuner.cache.setdefault(key, config)


def _best_config(tuner: Any) -> Any:
    """Which configs fit is not known until they are compiled, so only a suite that asks has to wait."""
    if "best_config" not in vars(tuner):
        raise AttributeError("best_config")
    step = vars(tuner).get("_step")
    config = None if step is None else step.uses[step.first_that_fits()]
    return config or vars(tuner)["best_config"]


class _Choice:
    """The kernel that an autotuned launch returns, found as late as `_best_config`."""

    def __init__(self, step: Step) -> None:
        self._step = step

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For a suite's `isinstance`."""
        return CompiledKernel

    def __getattr__(self, name: str) -> Any:
        return getattr(self._step.first_that_fits().kernel.handle, name)

    def __getitem__(self, grid: Any) -> Any:
        return self._step.first_that_fits().kernel.handle[grid]


def _prune_and_start_compiling(self: Any, kwargs: dict[str, Any]) -> Any:
    """So that configs which the virtual pass missed are compiled side by side, not as each is timed."""
    configs = _tritons_own_prune(self, kwargs)
    if attempt.current().trace.tuning is not None:
        token = compiling.only_starting.set(True)
        try:
            for config in configs:
                with contextlib.suppress(Exception):  # an error is raised again when that config's turn comes
                    self.fn.run(*self.nargs.values(), **{**kwargs, "warmup": True}, **config.all_kwargs())
        finally:
            compiling.only_starting.reset(token)
    return configs
