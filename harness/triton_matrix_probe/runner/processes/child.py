"""A Python process that a test has started or forked. It gets the test's GPU, and notes its kernels in the journal.

Nothing repeats a child. So each of its launches waits for the compile, and it tries only one guess at unknown values.
"""

from __future__ import annotations

import atexit
import functools
import gc
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

import pytest

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.trace import Step, Trace
from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.failures import describe
from triton_matrix_probe.contract.host_link import HostLink
from triton_matrix_probe.fake_cuda import device, forks
from triton_matrix_probe.runner import front_end_clock, library_warnings, verdicts
from triton_matrix_probe.runner.files import file_guards
from triton_matrix_probe.runner.journal import Journal, Note
from triton_matrix_probe.runner.kernel_records import KernelRecords
from triton_matrix_probe.runner.processes import commands, sent_tensors, vendor_tools
from triton_matrix_probe.tiers.executor import BaseExecutor, executor_for

_BRIEFING = "orders"
_MASKS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def expect(executor: BaseExecutor) -> None:
    """In the runner: makes ready for the processes that the suite may start."""
    host = executor.host
    masks = {name: os.environ.get(name) for name in _MASKS}
    with open(os.path.join(host.orders.scratch, _BRIEFING), "wb") as file:
        file.write(messages.encode([host.orders, host.output, masks]))
    commands.lead_to(host.orders.scratch)
    if not host.orders.tier.runs_on_target:
        vendor_tools.put_on_path(host.orders.target, host.orders.scratch)
    _watch(executor)


def join(scratch: str) -> None:
    """In a Python that has just imported torch or Triton."""
    with open(os.path.join(scratch, _BRIEFING), "rb") as file:
        orders, output, masks = messages.decode(file.read())
    if any(os.environ.get(name) in ("", "-1") and os.environ[name] != masks[name] for name in _MASKS):
        return  # the test has hidden the GPU from it
    library_warnings.listen()
    attempt.begin(attempt.Attempt(orders.tier, orders.root, in_child=True))
    orders = replace(orders, careful=True, builds_launchers=False)
    try:
        executor = executor_for(HostLink(None, orders, output))
        executor.prepare()
    except Exception as error:
        Journal(scratch).write(Note(undecidable=f"a child process could not be given the GPU: {describe(error)}"))
        raise
    file_guards.in_child(orders)
    _watch(executor)
    _Child(executor).begin()


def _watch(executor: BaseExecutor) -> None:
    host, journal = executor.host, Journal(executor.orders.scratch)
    front_end_clock.install(host)
    commands.watch(journal, has_real_gpu=host.orders.tier.runs_on_target)
    if host.orders.tier.borrows_device:
        vendor_tools.disguise_real_library(journal)
    if not host.orders.tier.needs_device:
        vendor_tools.stand_in_for_libraries(host.orders.target.vendor, journal)
        sent_tensors.install(journal)
        forks.watch()

    def after_fork() -> None:
        host.continue_in_fork()
        _Child(executor).begin()

    _keep_garbage_out_of_forks()
    os.register_at_fork(after_in_child=after_fork)


def _keep_garbage_out_of_forks() -> None:
    """A fork that frees one of its parent's MLIR contexts waits for ever, for threads that only the parent has."""
    was_collecting: list[bool] = []

    def pause() -> None:  # other hooks run in the fork before ours
        was_collecting.append(gc.isenabled())
        gc.disable()

    def resume() -> None:
        if was_collecting.pop():
            gc.enable()

    os.register_at_fork(after_in_child=gc.freeze)
    os.register_at_fork(before=pause, after_in_parent=resume, after_in_child=resume)


class _NotedTrace(Trace):
    """It keeps no step, since the next one may belong to another test."""

    child: _Child | None = None

    def keep(self, step: Step) -> Step:
        step = super().keep(step)
        self.steps.clear()
        if self.child:
            self.child.note_step(step)
        return step

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "launches" and self.child:
            self.child.note(Note(launches=value - self.launches))
        super().__setattr__(name, value)


class _Child:
    current: _Child | None = None

    def __init__(self, executor: BaseExecutor) -> None:
        self._executor = executor
        self._journal = Journal(executor.orders.scratch)
        self._records = KernelRecords()

    def begin(self) -> None:
        trace = _NotedTrace()
        trace.child = self
        attempt.begin(self._executor.new_attempt(trace=trace, in_child=True))
        device.on_first_read = lambda fact: self._journal.write(Note(facts=[fact]))
        if _Child.current is None:  # a child's own fork has the hooks already
            _watch_the_end()
        _Child.current = self

    def note(self, note: Note) -> None:
        log = attempt.current().guess_log
        steered = any(guess.steers for guess in log.guesses.values())
        undecidable = "values that no kernel computed steer a child process" if steered else ""
        if log.undecidable:
            undecidable = log.undecidable.reason
        self._journal.write(replace(note, warnings=library_warnings.take(), undecidable=undecidable))

    def note_step(self, step: Step) -> None:
        failure = step.blame()
        records = {use: self._records.of(use, step) for use in step.uses}
        launched = [record for use, record in records.items() if use.launched]
        compiled = [record for use, record in records.items() if not use.launched]
        self.note(
            Note(launched=launched, compiled=compiled, fatal=None if not failure or failure.catchable else failure)
        )

    def note_uncaught(self, error: BaseException) -> None:
        this = attempt.current()
        log = this.guess_log
        is_check = isinstance(error, (AssertionError, pytest.fail.Exception))
        rests_on_values = log.readings or log.unreliable or any(is_check or each.plain for each in log.guesses.values())
        if doubt := self._executor.doubt_about_import(error):
            self.note(Note(unseen=doubt))
        elif verdicts.is_about_a_kernel(error) or not rests_on_values:
            self.note(Note(uncaught=verdicts.of_error(error, this, self._executor.host.output)))
        else:
            self.note(Note(unreliable=f"{type(error).__name__} in a child process, on values that a GPU would compute"))


def _note_uncaught(error: BaseException | None) -> None:
    if isinstance(error, SystemExit):  # a wrapper may report an error in its own way, and then exit
        error = error.__context__ if error.code else None
    if error is not None and _Child.current:
        _Child.current.note_uncaught(error)


def _run_noting(run: Callable[[], None]) -> None:
    try:
        run()
    except BaseException as error:
        _note_uncaught(error)
        raise


def _note_exit() -> None:
    if _Child.current:
        _Child.current.note(Note())


def _watch_the_end() -> None:
    """An error ends up in one of three places: Python's own hook, multiprocessing, or a pytest that the test runs."""
    excepthook, exit_at_once = sys.excepthook, os._exit
    make_report = pytest.TestReport.from_item_and_call
    bootstrap = BaseProcess._bootstrap  # type: ignore[attr-defined]

    def note_and_print(kind: Any, error: BaseException, traceback: Any) -> None:
        _note_uncaught(error)
        excepthook(kind, error, traceback)

    def note_and_report(item: Any, call: Any) -> Any:
        report = make_report(item, call)
        if report.failed:
            _note_uncaught(call.excinfo.value)
        return report

    def bootstrap_noting(process: Any, *args: Any, **kwargs: Any) -> Any:
        process.run = functools.partial(_run_noting, process.run)
        return bootstrap(process, *args, **kwargs)

    def note_and_exit(status: int) -> NoReturn:
        try:
            _note_exit()
        finally:
            exit_at_once(status)

    sys.excepthook, os._exit = note_and_print, note_and_exit
    pytest.TestReport.from_item_and_call = staticmethod(note_and_report)  # type: ignore[method-assign]
    atexit.register(_note_exit)
    BaseProcess._bootstrap = bootstrap_noting  # type: ignore[attr-defined]
