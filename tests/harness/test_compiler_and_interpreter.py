"""Runs the tests of the probe's compiler and interpreter, which need a real Triton in their process."""

import pytest


@pytest.mark.parametrize("triton", ["3.1.0", "3.2.0", "3.6.0", "3.9.0"])
@pytest.mark.parametrize("package", ["compiler", "interpreter"])
def test_inside(run_inside, package, triton):
    assert " passed" in run_inside(f"tests/inside/{package}", triton).stdout


def test_emulator(run_inside):
    assert " passed" in run_inside("tests/inside/emulator").stdout


def test_spot_checks(run_inside):
    assert " passed" in run_inside("tests/inside/spot_checks").stdout
