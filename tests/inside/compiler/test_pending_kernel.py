"""A kernel whose compile has not ended."""

from types import SimpleNamespace

import pytest
import triton
from triton.compiler.compiler import CompiledKernel

from triton_matrix_probe.compiler.pending_kernel import PendingKernel


@triton.jit
def idle():
    pass


@pytest.mark.skipif(not hasattr(CompiledKernel, "__del__"), reason="this Triton never unloads a kernel")
def test_triton_finds_nothing_to_unload():
    handle = PendingKernel(None, None, SimpleNamespace(fn=idle), None, None).handle
    handle.__del__()
    assert handle.module is None
