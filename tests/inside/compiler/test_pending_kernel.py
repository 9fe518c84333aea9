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


def test_two_threads_may_ask_for_its_binary_at_once():
    def wait_for_compile(key):
        while others:
            others.pop()()
        return SimpleNamespace(outcome=None)

    host = SimpleNamespace(wait_for_compile=wait_for_compile, start_compile=lambda request: None)
    kernel = PendingKernel(host, None, SimpleNamespace(fn=idle), None, None)
    kernel.key, kernel._whole, others = "PTX", SimpleNamespace(key="whole"), [kernel.add_binary]
    kernel.add_binary()
    assert (kernel.key, kernel.lacks_binary) == ("whole", False)
