"""Runs the tests of the interpreter and of standalone scripts, which need a real Triton in their process."""

import pytest


@pytest.mark.parametrize("triton", ["3.1.0", "3.2.0", "3.6.0", "3.9.0"])
def test_inside(run_inside, triton):
    assert " passed" in run_inside("tests/inside/toolchain", triton).stdout
