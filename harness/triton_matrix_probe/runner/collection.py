"""A pytest plugin that tells the host which file is loading, and what became of those that did not load."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
from _pytest.config import ConftestImportFailure

from triton_matrix_probe import attempt
from triton_matrix_probe.compiler import places
from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.failures import chain, result_of
from triton_matrix_probe.contract.records import WHOLE_SUITE, Result
from triton_matrix_probe.fake_cuda import device
from triton_matrix_probe.runner import library_warnings, verdicts
from triton_matrix_probe.runner.processes.children import Children, judge
from triton_matrix_probe.tiers.executor import BaseExecutor

# pytest can give several cases one id. The second is called "...#2", and so on.
_REPEAT = pytest.StashKey[int]()
_REPEAT_IN_AN_ID = re.compile(r"(::.*)#\d+$")


def name_of(node: Any) -> str:
    name: str = node.nodeid
    if not name.partition("::")[0]:  # pytest leaves the path out for a test that is outside its root directory
        name = places.short(str(node.path), attempt.current().root) + name
    return f"{name}#{node.stash[_REPEAT]}" if _REPEAT in node.stash else name


def _place_of(collector: Any) -> str:
    """pytest 7 gives a package the path of its `__init__.py`."""
    is_old_package = isinstance(collector, pytest.Package) and collector.path.name == "__init__.py"
    return str(collector.path.parent if is_old_package else collector.path)


class Collection:
    def __init__(self, executor: BaseExecutor, children: Children) -> None:
        self._executor = executor
        self._children = children
        self._loading = ""  # the path of the file or folder
        self._host = executor.host
        self._cases: Counter[str] = Counter()  # by id
        self._session: Any = None
        self._not_loaded: set[str] = set()  # the names of what has a result instead of tests

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        self._host.tell(messages.Loading())
        outcome = yield
        if outcome.excinfo and isinstance(outcome.excinfo[1], ConftestImportFailure):  # pytest then collects nothing
            self._report_error(WHOLE_SUITE, outcome.excinfo[1], path="")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> None:
        """pytest refuses to go on if an argument names a test in a file that yields none."""
        self._session = session
        arguments = session.config.args
        wanted = [each for each in arguments if "::" not in each or self._wanted(each.partition("::")[0])]
        arguments[:] = [_REPEAT_IN_AN_ID.sub(r"\1", each) for each in wanted]

    def pytest_itemcollected(self, item: Any) -> None:
        """This is before any plugin deselects or shuffles, so a case keeps its name when they do."""
        name = name_of(item)
        self._cases[name] += 1
        if self._cases[name] > 1:
            item.stash[_REPEAT] = self._cases[name]

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        is_file_or_folder = collector.parent is not None and collector.path != collector.parent.path
        if not is_file_or_folder:
            return None
        if not self._wanted(_place_of(collector)):
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        os.truncate(self._host.output, 0)
        self._children.hear_import(self._loading)
        self._loading = _place_of(collector)
        self._host.tell(messages.Loading(name_of(collector), _place_of(collector)))
        return None

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if call.when == "collect":
            _, separator, inner = node.nodeid.partition("::")  # a class can fail on its own
            self._report_error(name_of(node), call.excinfo.value, path=f"{_place_of(node)}{separator}{inner}")

    def pytest_collectreport(self, report: Any) -> None:
        steps = attempt.current().trace.steps.values()
        attempt.begin_afresh()
        notes = self._children.hear_import(self._loading)
        failures = [*(step.blame() for step in steps), *(note.fatal for note in notes)]
        fatal = next((failure for failure in failures if failure and not failure.catchable), None)
        if fatal and not report.failed:  # the suite caught what would have ended a real process
            file = report.nodeid.partition("::")[0] or WHOLE_SUITE
            self._report(replace(result_of(fatal), test=file), path=f"died {file}")
        elif report.skipped:
            result = judge(verdicts.of_skip(report), notes, self._host.orders.tier, about_a_kernel=False)
            self._report(replace(result, test=report.nodeid), path=f"skipped {report.nodeid}")
        self._report_ids_not_found()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        self._host.tell(messages.Loading())

    def _wanted(self, path: str) -> bool:
        path, orders = os.path.abspath(path), self._host.orders
        if path in orders.broken_files:
            return False
        return orders.only_files is None or any(file.startswith(path) for file in orders.only_files)

    def _report_ids_not_found(self) -> None:
        """pytest would run no test for want of one, though a case may well exist only for some GPUs."""
        not_found = self._session._notfound
        for argument, _ in not_found:
            file, separator, inner = argument.partition("::")
            name = os.path.relpath(file, self._session.config.rootpath) + separator + inner
            has_result = any(name == node or name.startswith((f"{node}::", f"{node}/")) for node in self._not_loaded)
            was_looked_for = all(self._wanted(str(place)) for place in (file, *Path(file).parents))
            if was_looked_for and not has_result:
                self._report(Result(name, "not-run", message="pytest finds no test with this id"), path=argument)
        not_found.clear()

    def _report_error(self, name: str, error: BaseException, path: str) -> None:
        unwrapped = next((link for link in chain(error) if not type(link).__module__.startswith("_pytest")), error)
        result = verdicts.of_import(unwrapped, attempt.current(), self._host.output)
        notes = self._children.hear_import(self._loading)
        result = judge(result, notes, self._host.orders.tier, verdicts.is_about_a_kernel(unwrapped))
        if result.status == "fail" and (doubt := self._executor.doubt_about_import(unwrapped)):
            result = replace(result, status="inconclusive", kind=None, message=doubt)
        self._report(replace(result, test=name), path)

    def _report(self, result: Result, path: str) -> None:
        self._not_loaded.add(result.test)
        result = replace(result, warnings=library_warnings.take())
        for warning in result.warnings:  # a test gets them too, since a shard may have no use for this result
            library_warnings.add(warning)
        self._host.tell(messages.NotLoaded(result, path, device.facts_read()))
