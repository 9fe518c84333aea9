"""What the tests in compiler/ and interpreter/ share."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from triton_matrix_probe import interpreter
from triton_matrix_probe.compiler import front_end
from triton_matrix_probe.contract import messages

HOPPER, MI300 = GPUTarget("cuda", 90, 32), GPUTarget("hip", "gfx942", 64)


class Captured(Exception):
    pass


def _capture(src, target, options, **_):
    raise Captured(src, target, options)


def compile_call(target, kernel, *args, **kwargs):
    """The arguments with which a launch for the target calls `triton.compile`."""
    driver = SimpleNamespace(
        get_current_device=lambda: target, get_current_stream=lambda _: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(driver)
    with mock.patch.object(triton.compiler, "compile", _capture), pytest.raises(Captured) as caught:
        kernel.run(*args, grid=(1,), warmup=True, **kwargs)
    return caught.value.args


def launch(kernel, grid, *args, **kwargs):
    source, target, options = compile_call(HOPPER, kernel, *args, **kwargs)
    grid = (*grid, 1) if isinstance(grid, tuple) else (grid, 1, 1)
    parsed = triton.compiler.make_backend(target).parse_options(options)
    interpreter.execute(source, target, parsed, grid, {**dict(zip(kernel.arg_names, args, strict=False)), **kwargs})


def needs(name):
    return pytest.mark.skipif(not hasattr(tl, name), reason=f"this Triton has no tl.{name}")


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def assert_same(actual, expected):
    """Equal numbers, and NaN in the same places."""
    assert actual.dtype == expected.dtype
    wide = torch.float64 if actual.is_floating_point() else actual.dtype
    torch.testing.assert_close(actual.to(wide), expected.to(wide), rtol=0, atol=0, equal_nan=True)


class Store(dict):
    """What the host keeps of the front end's work, as it comes back over the socket."""

    def recall(self, key):
        return messages.decode(self[key]) if key in self else None

    def remember(self, key, lowered):
        self[key] = messages.encode(lowered)


def make_job(source, target, options, store=None):
    parsed = triton.compiler.make_backend(target).parse_options(options)
    return front_end.make_job(source, target, parsed, "any build", Store() if store is None else store)
