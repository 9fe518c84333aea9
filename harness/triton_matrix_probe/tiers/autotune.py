"""Steers Triton's autotuner. Its own code still prunes the configs, runs the hooks and catches the errors."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import triton.testing
from triton.compiler.compiler import CompiledKernel
from triton.runtime import autotuner
from triton.runtime.autotuner import Autotuner

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.trace import Step, Trace
from triton_matrix_probe.compiler import errors
from triton_matrix_probe.contract import steps
from triton_matrix_probe.contract.failures import Failure
from triton_matrix_probe.fake_cuda import internals
from triton_matrix_probe.tiers import compiling, own_benchmarks

_BEST, _WORSE, _NOT_TRIED = [1.0] * 3, [2.0] * 3, [math.inf] * 3

# In milliseconds, for each config. Triton's 25 and 100 would be most of the time that a GPU is held.
_WARM_UP, _REPEAT = 1, 4

_tritons_own_bench = Autotuner._bench
_tritons_own_prune = Autotuner.prune_configs
_tritons_own_do_bench = triton.testing.do_bench


class Tuning(enum.Enum):
    COMPILE_ALL = enum.auto()  # for each new launch in a test, whatever the autotuner remembers
    FIRST_THAT_FITS = enum.auto()
    TRY_ALL = enum.auto()  # and take the first that fits
    TIME_ALL = enum.auto()  # but briefly


class _OurChoice(NamedTuple):
    """What an autotuner put in its cache on our made-up timings."""

    config: Any
    step: Step


def install(tuning: Tuning) -> None:
    def measure(launch: Callable[[], None], quantiles: Any = None, **_: Any) -> Any:
        trace = attempt.current().trace
        suites = vars(trace.tuning.tuner).get("_suites_benchmark") if trace.tuning else None
        if tuning is Tuning.TIME_ALL and not trace.choice_is_forced:
            if suites:
                timing = suites(launch, quantiles=quantiles)
                return list(timing) if isinstance(timing, (list, tuple)) else [timing] * len(_BEST)
            return triton.testing.do_bench(launch, warmup=_WARM_UP, rep=_REPEAT, quantiles=quantiles)
        benchmarks = tuning is Tuning.COMPILE_ALL and _is_first_choice(trace)
        if benchmarks and suites:
            suites(launch, quantiles=quantiles)
        elif benchmarks and internals.any_of_torchs_is_replaced():  # it clears the GPU's cache with torch's operators
            _tritons_own_do_bench(launch)
        elif tuning is Tuning.TRY_ALL and _is_first_choice(trace) and internals.any_of_torchs_is_replaced():
            _tritons_own_do_bench(launch, warmup=0, rep=0)  # briefly, since here it really clears that memory
        else:
            launch()
        if tuning is Tuning.COMPILE_ALL:
            torch.cuda.synchronize()  # as any benchmark does, and as none may while a graph is captured
        if trace.tuning and trace.choice_is_forced:
            index = trace.forced[trace.tuning.tuned]
            return _BEST if trace.trying in trace.tuning.tuner.configs[index : index + 1] else _WORSE
        return _BEST

    def steer(tuner_class: Any) -> None:
        """Libraries derive tuners of their own, which need not call the methods that they override."""
        if "run" in vars(tuner_class):
            tuner_class.run = _steered_run(tuner_class.run, tuning, measure)
        if "_bench" in vars(tuner_class):
            tuner_class._bench = _steered_bench(tuner_class._bench, tuning)

    def prune_configs(self: Any, kwargs: dict[str, Any]) -> Any:
        configs = _tritons_own_prune(self, kwargs)
        spare = self._spare = _outside_the_sample(self, configs)
        if step := _step_of(self, configs):
            step.later_configs = {id(config) for config in configs[1:]}
        if tuning in (Tuning.TRY_ALL, Tuning.TIME_ALL) or (
            tuning is Tuning.COMPILE_ALL and shows_errors_to_the_suite(self)
        ):
            _start_compiling(self, [config for config in configs if id(config) not in spare], kwargs)
        return configs

    for existing in (Autotuner, *Autotuner.__subclasses__()):
        steer(existing)
    Autotuner.__init_subclass__ = classmethod(steer)
    Autotuner.prune_configs = prune_configs
    autotuner.do_bench = measure  # where the autotuner has no `do_bench` of its own
    if tuning is Tuning.COMPILE_ALL:
        Autotuner.best_config = property(_best_config, lambda self, config: vars(self).update(best_config=config))
        Autotuner.configs_timings = property(_timings, _keep_timings)


def _step_of(tuner: Any, configs: Any) -> Step | None:
    """If it is at work on a launch, and its configs can be gone over more than once."""
    step = attempt.current().trace.tuning
    return step if step is not None and step.tuner is tuner and isinstance(configs, (list, tuple)) else None


def _outside_the_sample(tuner: Any, configs: Sequence[Any]) -> set[int]:
    """The `id` of each config that this attempt can do without."""
    trace = attempt.current().trace
    if trace.sample == steps.THE_REST or not _step_of(tuner, configs):
        return set()
    values = [{(name, repr(value)) for name, value in config.all_kwargs().items()} for config in configs]
    return set(map(id, configs)) - {id(configs[position]) for position in steps.sample(values, trace.sample)}


def _is_first_choice(trace: Trace) -> bool:
    """A tuner that has chosen before is made to choose again, where a real one may not benchmark at all."""
    return trace.tuning is None or not vars(trace.tuning.tuner).get("_our_choices")


def shows_errors_to_the_suite(tuner: Any) -> bool:
    """A hook of the suite's own is given each config's exception, and a tuner of its own may remember which fit."""
    return type(tuner).run is not Autotuner.run or not only_triton_sees_errors(tuner)


def only_triton_sees_errors(tuner: Any) -> bool:
    """Those that a config raises when it is tried."""
    has_tritons_hook = getattr(tuner.post_hook, "__module__", None) == autotuner.__name__
    return has_tritons_hook and type(tuner)._bench is Autotuner._bench


def has_own_benchmark(step: Step) -> bool:
    """It is the suite's, and sees a config's error before the autotuner does."""
    return bool(vars(step.tuner).get("_suites_benchmark"))


def _steered_run(own_run: Callable[..., Any], tuning: Tuning, measure: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(own_run)
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        trace = attempt.current().trace
        if vars(self).get("do_bench") is not measure:
            self._suites_benchmark = own_benchmarks.benchmark_of(self)
        self.do_bench, self.use_cuda_graph, self.cache_results = measure, False, False
        if len(self.configs) == 1 or trace.tuning:
            return own_run(self, *args, **kwargs)
        _forget_choices_that_the_suite_changed(self, trace)
        step = trace.tuning = Step(tuner=self)
        afresh = tuning is Tuning.COMPILE_ALL or trace.choice_is_forced
        likeness = (
            (id(self), _likeness(args), _likeness(tuple(kwargs.items()))) if tuning is Tuning.COMPILE_ALL else None
        )
        # The suite may count the calls of its hooks, which a real autotuner makes only for a new key.
        earlier = trace.tuned.pop(likeness, None)
        if earlier:
            afresh, step.uses, step.left_out = False, dict(earlier.uses), earlier.left_out
        if tuning is Tuning.COMPILE_ALL and torch.cuda.is_current_stream_capturing():
            afresh = False
            _remember_configs_that_fit(self)
        vars(self).update(_step=None, _found_one=False, _one_launched=False, _spare=())
        try:
            with _choices_noted(self, step, afresh) if isinstance(self.cache, dict) else contextlib.nullcontext():
                kernel = own_run(self, *args, **kwargs)
            _make_trials_that_were_put_off(trace, step)
        finally:
            trace.tuning = None
            step.put_off.clear()
            trace.keep(step)
        if earlier and step.uses.keys() != earlier.uses.keys():  # more than its arguments picks the kernel
            return run(self, *args, **kwargs)
        if likeness and (afresh or earlier):
            trace.tuned[likeness] = step
        if tuning is not Tuning.COMPILE_ALL or not step.uses or shows_errors_to_the_suite(self):
            return kernel
        self._step = step
        return _Choice(step)

    return run


def _likeness(value: Any) -> Any:
    """Equal for arguments that an autotuner and a kernel's specialisation cannot tell apart."""
    if type(value) in (tuple, list):
        return tuple(map(_likeness, value))
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride(), value.storage_offset()
    if inspect.isfunction(value):  # such as the grid
        return value.__code__
    is_plain = type(value) in (type(None), bool, int, float, str, triton.language.dtype)
    return (type(value), str(value)) if is_plain else object()


def _steered_bench(own_bench: Callable[..., Any], tuning: Tuning) -> Callable[..., Any]:
    @functools.wraps(own_bench)
    def bench(self: Any, *args: Any, **meta: Any) -> Any:
        if tuning is Tuning.FIRST_THAT_FITS and vars(self).get("_found_one") and own_bench is _tritons_own_bench:
            return _WORSE
        trace = attempt.current().trace
        is_spare = own_bench is _tritons_own_bench and id(meta.get("config")) in vars(self).get("_spare", ())
        # A sample must not leave the autotuner without a config, nor change which is the first that fits.
        if is_spare and vars(self).get("_one_launched") and trace.tuning and _keeps_a_config(trace.tuning, trace):
            trace.tuning.left_out += 1
            return _NOT_TRIED
        outer, trace.trying = trace.trying, meta.get("config", trace.trying)
        try:
            timing = own_bench(self, *args, **meta)
        finally:
            trace.trying = outer
        self._found_one = timing is _BEST
        if own_bench is _tritons_own_bench and timing not in (math.inf, _NOT_TRIED):
            self._one_launched = True
        return timing

    return bench


def _keeps_a_config(step: Step, trace: Trace) -> bool:
    """A trial may have been launched before its compile ended. If all are then dropped, a hasty attempt is void."""
    if not trace.careful:
        return bool(step.uses)
    return step.has_a_fit() or any(not step.drops(each) for use in step.uses if (each := use.kernel_failure()))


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
def _choices_noted(tuner: Any, step: Step, afresh: bool) -> Iterator[None]:
    """`afresh` makes the autotuner try its configs again. Choices that the suite itself put in its cache still hold."""
    ours = vars(tuner).setdefault("_our_choices", {})
    hidden = {key: tuner.cache.pop(key) for key in ours if afresh and key in tuner.cache}
    theirs = set(tuner.cache)
    try:
        yield
    finally:
        ours.update({key: _OurChoice(tuner.cache[key], step) for key in set(tuner.cache) - theirs})
        for key, config in hidden.items():
            tuner.cache.setdefault(key, config)


def _remember_configs_that_fit(tuner: Any) -> None:
    """Our choices were made before the compiles had ended, and the autotuner is about to rely on them."""
    ours = vars(tuner).get("_our_choices", {})
    for key, (config, step) in ours.items():
        if step.uses:
            tuner.cache[key] = step.uses[step.first_that_fits()] or config
            ours[key] = _OurChoice(tuner.cache[key], step)


def _forget_choices_that_the_suite_changed(tuner: Any, trace: Trace) -> None:
    """It may clear the cache, and then the autotuner tunes anew, or put a config of its own choice there."""
    ours = vars(tuner).get("_our_choices", {})
    for key, choice in list(ours.items()):
        now = tuner.cache.get(key)
        if now is not choice.config and str(now) != str(choice.config):  # A copy, saved and loaded, is still ours.
            del ours[key]
            trace.tuned.clear()


def _keep_timings(tuner: Any, timings: Any) -> None:
    vars(tuner).update(configs_timings=timings, _timed_in=attempt.current().trace.tuning)


def _timings(tuner: Any) -> Any:
    """A config that does not fit has no finite time. Like `_best_config`, this waits for the compiles."""
    if "configs_timings" not in vars(tuner):
        raise AttributeError("configs_timings")
    timings, step = vars(tuner)["configs_timings"], vars(tuner).pop("_timed_in", None)
    if step and isinstance(timings, dict):
        timings.update(
            {config: _NOT_TRIED for use, config in step.uses.items() if config in timings and not use.fits()}
        )
    return timings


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


def _start_compiling(tuner: Any, configs: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Where each trial waits for its compile, this has the configs compiled side by side."""
    trace = attempt.current().trace
    if trace.tuning is None:
        return
    token, outer = compiling.only_starting.set(True), trace.trying
    try:
        for config in configs:
            trace.trying = config
            with contextlib.suppress(Exception):  # an error is raised again when that config's turn comes
                tuner.fn.run(*tuner.nargs.values(), **{**kwargs, "warmup": True}, **config.all_kwargs())
    finally:
        compiling.only_starting.reset(token)
        trace.trying = outer
