"""A pytest plugin for `doctor`: every test is collected, and skipped before any fixture of it is set up."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup() -> None:
    pytest.skip("it was only collected")
