"""A pytest plugin that switches off whatever in the user's options would change what a result means."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

_NEUTRAL: dict[str, Any] = {
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    "forked": False,
    "maxfail": 0,
    "reruns": 0,
    "stepwise": False,
    "usepdb": False,
    "trace": False,
    "showlocals": False,
    "fulltrace": False,
    "xmlpath": None,  # several runners would write the one file
    "randomly_seed": 0,
}

# With these pytest calls no test, so there could be no verdict.
_CALL_NO_TEST = {"collectonly": "--collect-only", "setupplan": "--setup-plan", "setuponly": "--setup-only"}

# `addopts` may name these though their plugin is not in the environment.
_OPTIONS_OF: dict[str, list[tuple[str, ...]]] = {
    "xdist": [("-n", "--numprocesses"), ("--dist",), ("--maxprocesses",), ("--max-worker-restart",)],
    "rerunfailures": [("--reruns",), ("--reruns-delay",), ("--only-rerun",)],
    "timeout": [("--timeout",), ("--timeout-method",)],
}


class Takeover:
    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, parser: Any) -> None:
        group = parser.getgroup("triton-matrix")
        options = [option for each in (*parser._groups, parser._anonymous) for option in each.options]
        taken = {name for option in options for name in option.names()}
        for plugin, its_options in _OPTIONS_OF.items():
            for names in its_options:
                given = any(argument.startswith(names) for argument in early_config.getini("addopts"))
                if given and taken.isdisjoint(names):
                    group._addoption(*names, dest=f"ignored_{plugin}")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        for name, flag in _CALL_NO_TEST.items():
            if getattr(config.option, name, False):
                raise pytest.UsageError(f"{flag} runs no test; to see that the tests load, use `triton-matrix doctor`")
        for name, value in _NEUTRAL.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        yield

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        """pytest-timeout would count waits for the compiler. The host keeps the time."""
        return True
