"""Autotuned kernels with configs that only ptxas refuses."""

import math

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner

GOOD, REFUSED, TOO_DEEP, BOTH = range(4)


@triton.jit
def body(x, POSITION: tl.constexpr, SORT: tl.constexpr):
    offsets = tl.arange(0, 16)
    value = tl.load(x + offsets) + POSITION
    if SORT % 2 == 1:
        value = tl.inline_asm_elementwise("bogus.b32 $0, $1;", "=r,r", [value], tl.float32, is_pure=True, pack=1)
    if SORT >= 2:
        long = tl.arange(0, 4096)
        left = tl.load(x + offsets[:, None] * 4096 + long[None, :]).to(tl.float16)
        right = tl.load(x + long[:, None] * 16 + offsets[None, :]).to(tl.float16)
        value += tl.sum(tl.dot(left, right), 0)
    tl.store(x + offsets, value)


class OwnTuner(Autotuner):
    def run(self, *args, **kwargs):
        return super().run(*args, **kwargs)


def tuned(tuner, *sorts, **settings):
    configs = [triton.Config({"POSITION": position, "SORT": sort}) for position, sort in enumerate(sorts)]
    kernel = triton.autotune(configs, key=[], **settings)(triton.jit(body.fn))
    kernel.__class__ = tuner
    return kernel


@pytest.fixture
def x():
    return torch.zeros(1 << 16, device="cuda")


with_each_tuner = pytest.mark.parametrize("tuner", [Autotuner, OwnTuner])


@with_each_tuner
def test_the_first_fits(tuner, x):
    tuned(tuner, GOOD, GOOD, REFUSED)[(1,)](x)


@with_each_tuner
def test_the_third_fits(tuner, x):
    kernel = tuned(tuner, TOO_DEEP, REFUSED, GOOD, GOOD)
    kernel[(1,)](x)
    assert kernel.best_config.kwargs["POSITION"] == 2


@with_each_tuner
def test_none_fits(tuner, x):
    tuned(tuner, TOO_DEEP, REFUSED, REFUSED)[(1,)](x)


def test_the_suites_own_benchmark_sees_each_error(x):
    errors = []

    def benchmark(launch, quantiles):
        try:
            launch()
        except Exception as error:
            errors.append(error)

    tuned(OwnTuner, GOOD, REFUSED, do_bench=benchmark)[(1,)](x)
    assert len(errors) == 1


def test_a_hook_sees_the_error_of_a_config_that_was_tried_before(x):
    errors, first = [], tuned(Autotuner, GOOD, REFUSED)
    first[(1,)](x)
    triton.autotune(first.configs, key=[], post_hook=lambda _, exception: errors.append(exception))(first.fn)[(1,)](x)
    assert any(errors)


@pytest.mark.parametrize("sort", [REFUSED, BOTH])
def test_a_later_config_is_then_launched_by_hand(x, sort):
    kernel = tuned(Autotuner, GOOD, sort)
    kernel[(1,)](x)
    kernel.fn[(1,)](x, **kernel.configs[1].all_kwargs())


@with_each_tuner
def test_only_configs_that_fit_have_a_time(tuner, x):
    kernel = tuned(tuner, GOOD, REFUSED, GOOD, TOO_DEEP)
    kernel[(1,)](x)
    assert [math.isfinite(times[0]) for times in kernel.configs_timings.values()] == [True, False, True, False]


def test_a_refused_config_has_too_large_a_grid(x):
    tuned(Autotuner, GOOD, REFUSED)[lambda config: (1, 70000 if config["POSITION"] else 1)](x)


def test_tuned_anew_among_configs_that_do_not_fit(x):
    kernel = tuned(Autotuner, GOOD, TOO_DEEP, TOO_DEEP)
    kernel[(1,)](x)
    kernel.configs = kernel.configs[1:]
    kernel.cache.clear()
    kernel[(1,)](x)


def test_a_later_config_is_then_put_in_the_cache(x):
    kernel = tuned(Autotuner, GOOD, REFUSED)
    kernel[(1,)](x)
    kernel.cache.update(dict.fromkeys(kernel.cache, kernel.configs[1]))
    kernel[(1,)](x)


def test_a_later_config_is_then_read(x):
    kernel = tuned(Autotuner, GOOD, GOOD)
    kernel[(1,)](x)
    assert kernel.fn[(1,)](x, **kernel.configs[1].all_kwargs()).n_regs > 0
