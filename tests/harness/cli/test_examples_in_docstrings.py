import doctest
from importlib import import_module

import pytest


@pytest.mark.parametrize("module", ["gpus", "suggest", "setting_values", "detection.common"])
def test_the_examples_hold(module):
    failed, attempted = doctest.testmod(import_module(f"triton_matrix.{module}"))
    assert attempted
    assert not failed
