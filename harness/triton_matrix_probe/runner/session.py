"""A pytest plugin that runs the tests which the host hands out, and reports each once its compiles are done."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Generator
from dataclasses import replace
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from triton_matrix_probe import fake_cuda
from triton_matrix_probe.attempt import trace
from triton_matrix_probe.attempt.trace import Trace
from triton_matrix_probe.contract.host_link import Host
from triton_matrix_probe.runner import inputs, verdicts
from triton_matrix_probe.runner.collection import name_of
from triton_matrix_probe.runner.settling import Attempt, Reporter
from triton_matrix_probe.tiers import hardware

_MOST_UNREPORTED = 200
_FINAL = ("skip", "unsupported", "not-run")


class Session:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._real = host.orders.evidence == "hardware"
        self._reporter = Reporter(host)
        self._unreported: list[tuple[set[str], list[Attempt]]] = []  # with the compiles that each waits for
        self._phases: list[verdicts.Phase] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        # Registered last, it comes before any plugin that would rerun or fork a test.
        session.config.pluginmanager.register(_Protocol(self))
        items = {name_of(item): item for item in session.items}
        files = {name: str(item.path) for name, item in items.items()}
        self._host.tell("collected", files=files, inputs=inputs.news())
        queue = self._host.next_tests()
        while queue:
            item = items[queue.pop(0)]
            queue = queue or self._host.next_tests()  # hooks and fixtures go by the test that really comes next
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=items[queue[0]] if queue else None)
            self._report(leaving=self._host.orders.backlog)
        self._report(leaving=0)
        return True

    def run(self, item: Any, following: Any) -> None:
        def attempt(forced: dict[Any, Any]) -> Attempt:
            return self._attempt(item, following, forced)

        if not self._real:
            attempts = self._explore(item, following)
        elif self._host.orders.each_config:
            attempts = hardware.try_each_config(attempt)
        else:
            attempts = [attempt({})]
        self._host.tell("ran")
        self._unreported.append(({key for each in attempts for key in each.trace.keys()}, attempts))  # noqa: SIM118
        if attempts[-1].poisoned:
            self._report(leaving=0)
            os._exit(0)

    def _explore(self, item: Any, following: Any) -> list[Attempt]:
        """Where unknown values steer the host code, runs it down more than one way."""
        exploration = fake_cuda.Exploration(name_of(item))
        attempts: list[Attempt] = []
        while True:
            exploration.begin()
            attempts.append(self._attempt(item, following, {}, exploration))
            if attempts[-1].result.status in _FINAL or not exploration.again(verdicts.error_of(self._phases)):
                return attempts

    def _attempt(self, item: Any, following: Any, forced: dict[Any, Any], exploration: Any = None) -> Attempt:
        self._host.tell("running", name=name_of(item))
        with contextlib.suppress(ValueError):
            sys.stdout.flush()
        os.truncate(self._host.output, 0)
        self._phases = []
        inputs.children.clear()
        now, started = trace.begin(Trace(forced=forced)), time.monotonic()
        runtestprotocol(item, log=False, nextitem=following)
        if self._host.channel.inherited:
            os._exit(0)
        trace.begin(Trace())
        result = verdicts.of_phases(self._phases, now.launches, self._host, exploration)
        result = replace(result, test=name_of(item), seconds=time.monotonic() - started)
        if self._real:
            return hardware.examine(Attempt(result, now))
        return Attempt(result, now)

    def _report(self, leaving: int) -> None:
        """Reports what is ready, and waits until at most `leaving` compiles are unfinished."""
        compiling = self._host.compiling
        while True:
            self._host.wait(lambda: True)
            for waiting in [each for each in self._unreported if each[0].isdisjoint(compiling)]:
                self._reporter.report(waiting[1])
                self._unreported = [each for each in self._unreported if each is not waiting]
            if not self._unreported or (len(compiling) <= leaving and len(self._unreported) < _MOST_UNREPORTED):
                return
            before = len(compiling)
            self._host.wait(lambda: len(compiling) < before or not compiling)  # noqa: B023

    @pytest.hookimpl(hookwrapper=True, specname="pytest_runtest_call")
    def pytest_runtest_call_without_waiting(self) -> Generator[None, Any, None]:
        """Fixtures always wait for the compiler: other tests share what they return."""
        now = trace.current
        if not self._real:
            now.careful, now.survives_crashes = self._host.orders.careful, True
        yield
        now.careful = True

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self) -> None:
        if self._real:
            hardware.synchronize()  # or a fault would surface in the next test

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        outcome = yield
        error = call.excinfo and call.excinfo.value
        if isinstance(error, pytest.fail.Exception) and str(error).startswith("Unexpected success"):
            error = None  # unittest's form of a strict xfail that passed
        self._phases.append(verdicts.Phase(outcome.get_result(), error))


class _Protocol:
    def __init__(self, session: Session) -> None:
        self._session = session

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> bool:
        self._session.run(item, nextitem)
        return True
