"""A pytest plugin that runs the tests which the host hands out, each as often as its tier asks."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Generator
from dataclasses import replace
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt import Attempt, Observation
from triton_matrix_probe.contract import messages, steps
from triton_matrix_probe.fake_cuda import device, forks
from triton_matrix_probe.runner import cases, verdicts
from triton_matrix_probe.runner.collection import name_of
from triton_matrix_probe.runner.journal import Note
from triton_matrix_probe.runner.leftovers import Leftovers
from triton_matrix_probe.runner.processes.children import Children, judge, kernels_in
from triton_matrix_probe.runner.reporter import Reporter
from triton_matrix_probe.tiers.executor import BaseExecutor


class _Passed(Exception):
    """Ends the attempts at a test that runs only for the sake of later ones."""


class Session:
    def __init__(self, executor: BaseExecutor, children: Children) -> None:
        self._executor = executor
        self._children = children
        self._host = executor.host
        self._reporter = Reporter(executor)
        self._phases: list[verdicts.Phase] = []  # of the attempt that is running
        self._notes: list[Note] = []  # of all the attempts at its test
        self._took_other_ways = False
        self._lead_up = set(executor.orders.lead_up)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        # Registered last, it comes before any plugin that would rerun or fork a test.
        session.config.pluginmanager.register(_Protocol(self))
        items = {name_of(item): item for item in session.items}
        files = {name: str(item.path) for name, item in items.items()}
        self._children.hear_import("")
        is_sample = self._host.orders.sample != steps.THE_REST
        self._host.tell(messages.Listed(files, device.facts_read(), cases.of(items) if is_sample else {}))
        queue = self._host.next_tests()
        cuda_started_by_imports, file = forks.started, None
        leftovers = Leftovers()
        while queue:
            item = items[queue.pop(0)]
            if item.path != file:  # which files share a runner is chance
                if leftovers.exist:
                    break  # the host gives the other tests to a new process
                forks.started, file = cuda_started_by_imports, item.path
            if not queue:  # hooks and fixtures go by the test that really comes next
                queue = self._host.next_tests()
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=items[queue[0]] if queue else None)
            if self._took_other_ways:
                leftovers.note_other_ways()
            self._reporter.report_until(unfinished_compiles=self._host.orders.backlog)
        self._reporter.report_until(unfinished_compiles=0)
        return True

    def run_test(self, item: Any, following: Any) -> None:
        self._notes, self._took_other_ways = [], False
        if name_of(item) in self._host.replayed:
            self._replay(item, following)
            return
        attempts = self._executor.run_test(name_of(item), functools.partial(self._run_once, item, following))
        self._host.tell(messages.Ran(self._took_other_ways))
        self._reporter.add(attempts, kernels_in(self._notes))
        if attempts[-1].device_lost:
            self._reporter.report_until(unfinished_compiles=0)
            os._exit(0)  # the host gives the other tests to a new process

    def _replay(self, item: Any, following: Any) -> None:
        """Leaves what a real run of the test would. So no other guesses are tried once it has passed."""

        def run_until_it_passes(this: Attempt) -> Observation:
            seen = self._run_once(item, following, this)
            if seen.result.status == "pass":
                raise _Passed
            return seen

        with contextlib.suppress(_Passed):
            self._executor.run_test(name_of(item), run_until_it_passes)
        self._host.tell(messages.Ran())

    def _sample_for(self, test: str) -> int:
        orders = self._host.orders
        if orders.each_config:
            return steps.THE_REST
        return steps.FIRST_OF_EACH if test in self._lead_up else orders.sample

    def _run_once(self, item: Any, following: Any, this: Attempt) -> Observation:
        self._host.tell(messages.Running(name_of(item)))
        with contextlib.suppress(ValueError):  # the suite has closed it
            sys.stdout.flush()
        os.truncate(self._host.output, 0)
        self._phases = []
        started = time.monotonic()
        this.trace.sample = self._sample_for(name_of(item))
        attempt.begin(this)
        runtestprotocol(item, log=False, nextitem=following)
        if self._host.is_in_fork:  # the test forked, and the child has come back into pytest
            os._exit(0)
        attempt.begin_afresh()
        self._took_other_ways |= this.guess_log.is_steered_anew
        notes = self._children.hear_test(item.path)
        self._notes += notes
        this.trace.launches += sum(note.launches for note in notes)
        seen = verdicts.of_phases(self._phases, this, self._host.output)
        if notes:
            seen = replace(seen, result=judge(seen.result, notes, this.tier, verdicts.is_about_a_kernel(seen.error)))
        seconds = time.monotonic() - started
        return replace(seen, result=replace(seen.result, test=name_of(item), seconds=seconds))

    @pytest.hookimpl(hookwrapper=True, specname="pytest_runtest_call")
    def pytest_runtest_call_wrapper(self) -> Generator[None, Any, None]:
        self._executor.begin_call()
        yield
        attempt.current().trace.careful = True  # for the fixtures' teardown

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self) -> None:
        self._executor.end_call()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        outcome = yield
        error = call.excinfo.value if call.excinfo else None
        if isinstance(error, pytest.fail.Exception) and str(error).startswith("Unexpected success"):
            error = None  # unittest's form of a strict xfail that passed
        self._phases.append(verdicts.Phase(outcome.get_result(), error))


class _Protocol:
    def __init__(self, session: Session) -> None:
        self._session = session

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> bool:
        self._session.run_test(item, nextitem)
        return True
