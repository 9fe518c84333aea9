"""What the interpreter's tests share."""

import pytest
import torch
import triton.language as tl

from triton_matrix_probe.toolchain import interpreter


def launch(kernel, grid, *args, **kwargs):
    interpreter.launch(kernel, grid if callable(grid) or isinstance(grid, tuple) else (grid,), args, kwargs)


def needs(name):
    return pytest.mark.skipif(not hasattr(tl, name), reason=f"this Triton has no tl.{name}")


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def assert_same(actual, expected):
    """Equal numbers, and NaN in the same places."""
    assert actual.dtype == expected.dtype
    wide = torch.float64 if actual.is_floating_point() else actual.dtype
    torch.testing.assert_close(actual.to(wide), expected.to(wide), rtol=0, atol=0, equal_nan=True)
