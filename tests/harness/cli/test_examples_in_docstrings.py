import doctest
from importlib import import_module
from pathlib import Path

import pytest

import triton_matrix

PACKAGE = Path(triton_matrix.__file__).parent
WITH_EXAMPLES = sorted(
    ".".join(file.relative_to(PACKAGE).with_suffix("").parts)
    for file in PACKAGE.rglob("*.py")
    if ">>> " in file.read_text()
)


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_hold(module):
    failed, attempted = doctest.testmod(import_module(f"triton_matrix.{module}"))
    assert attempted
    assert not failed
