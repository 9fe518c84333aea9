"""A pytest plugin that tells the host which files load, and which tests they hold."""

from __future__ import annotations

import os
from collections.abc import Generator
from dataclasses import replace
from typing import Any

import pytest

from triton_matrix_probe.attempt import trace
from triton_matrix_probe.compiler import places
from triton_matrix_probe.contract.host_link import Host
from triton_matrix_probe.contract.records import WHOLE_SUITE, Result
from triton_matrix_probe.runner import inputs, verdicts


def name_of(node: Any) -> str:
    """pytest leaves the path out of the id of a test that is outside its root directory."""
    nodeid: str = node.nodeid
    return places.short(str(node.path)) + nodeid if nodeid.partition("::")[0] == "" else nodeid


class Collection:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._orders = host.orders

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        self._host.tell("loading", name="", path="")
        outcome = yield
        error = outcome.excinfo and outcome.excinfo[1]
        if hasattr(error, "path"):  # pytest's own failure for a conftest file, after which it collects nothing
            self._report(verdicts.of_loading(WHOLE_SUITE, error, self._host), "")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> None:
        """pytest refuses to go on if an argument names a test in a file that yields none."""
        arguments = session.config.args
        arguments[:] = [each for each in arguments if "::" not in each or self._wanted(each.partition("::")[0])]

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        if collector.parent is not None and collector.path != collector.parent.path:  # a file or a directory
            if not self._wanted(str(collector.path)):
                return pytest.CollectReport(collector.nodeid, "passed", None, [])
            os.truncate(self._host.output, 0)
            self._host.tell("loading", name=name_of(collector), path=str(collector.path))
        return None

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if call.when == "collect":
            result = verdicts.of_loading(name_of(node), call.excinfo.value, self._host)
            self._report(result, f"{node.path}{''.join(node.nodeid.partition('::')[1:])}")

    def pytest_collectreport(self, report: Any) -> None:
        steps, name = trace.current.steps.values(), report.nodeid.partition("::")[0] or WHOLE_SUITE
        trace.begin(trace.Trace())
        fatal = next((each for step in steps if (each := step.blame()) and not each.catchable), None)
        if fatal and not report.failed:  # the suite caught what would have ended a real process
            self._report(replace(verdicts.of_failure(fatal), test=name), f"died {name}")
        elif report.skipped:
            self._report(replace(verdicts.of_skip(report), test=report.nodeid), f"skipped {report.nodeid}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        self._host.tell("loading", name="", path="")

    def _wanted(self, path: str) -> bool:
        path, only = os.path.abspath(path), self._orders.only_files
        return path not in self._orders.broken_files and (only is None or any(f.startswith(path) for f in only))

    def _report(self, result: Result, path: str) -> None:
        self._host.tell("unloaded", result=result, path=path, inputs=inputs.news())
