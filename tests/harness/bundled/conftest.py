import shutil
from pathlib import Path

import pytest

SUITE = Path(__file__).parents[2] / "kernels"


@pytest.fixture
def suite(tmp_path):
    """A copy of the bundled suite, outside the checkout, that a test may edit."""
    return shutil.copytree(SUITE, tmp_path / "kernels", ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture
def edit(suite):
    def replace(name, old, new):
        text = (suite / name).read_text()
        assert text.count(old) == 1, f"{name} should hold {old!r} once"
        (suite / name).write_text(text.replace(old, new))

    return replace
