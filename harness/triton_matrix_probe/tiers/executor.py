"""The seam between the runner and a tier. The runner knows no tier, and calls only what is here."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from triton_matrix_probe.attempt import Attempt, FinishedAttempt, Observation
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.failures import Failure
from triton_matrix_probe.contract.host_link import HostLink
from triton_matrix_probe.contract.messages import StandIns
from triton_matrix_probe.contract.records import Result
from triton_matrix_probe.tiers import choices

# Has pytest set the test up, call it and tear it down, as this attempt.
RunOnce = Callable[[Attempt], Observation]


def precedence(result: Result) -> int:
    """Of a test's attempts, the one for which this is least gives the result."""
    return ("fail", "not-run", "pass", "unsupported", "skip", "inconclusive").index(result.status)


@dataclass(frozen=True)
class LauncherCall:
    """A call of Triton's launcher that is yet to be made."""

    kernel: PendingKernel | None  # None if it did not come from the probe's `compile`, as one from a file of IR
    arguments: Sequence[Any]  # the kernel's
    make: Callable[[], None]
    grid: tuple[int, ...] = ()


class BaseExecutor(ABC):
    runs_ahead = False  # `compile` returns before the worker is done

    def __init__(self, host: HostLink) -> None:
        self.host = host
        self.orders = host.orders

    # Before any test.

    @abstractmethod
    def stand_ins(self) -> StandIns:
        """The code that does the GPU's work."""

    @abstractmethod
    def prepare(self) -> None:
        """Gives this process its GPU. It may raise `canary.UnsupportedError` or `canary.CannotRunError`."""

    @abstractmethod
    def doubt_about_import(self, error: BaseException) -> str:
        """Why a test file that raised this may yet load on a real GPU, or ""."""

    # For each kernel.

    def needs_binary(self, kernel: PendingKernel) -> bool:
        """Asked as its compile starts. If not, that stops at PTX."""
        return True

    @abstractmethod
    def load(self, kernel: PendingKernel) -> Failure | None:
        """Why the GPU refuses a kernel that has compiled, if it does."""

    @abstractmethod
    def launch(self, call: LauncherCall) -> None:
        """Notes a call of Triton's launcher in the current attempt's trace, and makes it."""

    def launch_early(self, kernel: PendingKernel, grid: Sequence[Any], stream: Any, arguments: Sequence[Any]) -> None:
        """Where the tier `runs_ahead`, this gets each launch of a kernel that nobody has waited for."""
        kernel.real()[grid](*arguments, stream=stream)

    # For each test.

    @abstractmethod
    def run_test(self, test: str, run_once: RunOnce) -> list[FinishedAttempt]:
        """Makes as many attempts as this tier needs."""

    @abstractmethod
    def begin_call(self) -> None:
        """The fixtures are set up, and the test's own function is next."""

    @abstractmethod
    def end_call(self) -> None:
        """That function has returned. What this raises fails the test."""

    @abstractmethod
    def settle(self, attempts: Sequence[FinishedAttempt]) -> list[Result] | None:
        """Their results, now that their compiles are done. None if the test must be run again, carefully."""

    def new_attempt(self, **notes: Any) -> Attempt:
        return Attempt(self.orders.tier, self.orders.root, **notes)


def executor_for(host: HostLink) -> BaseExecutor:
    if host.orders.choices and not host.orders.each_config:  # which tries them all, and must find the one at fault
        choices.repeat(host.orders.choices)
    executor: BaseExecutor = importlib.import_module(host.orders.tier.module).Executor(host)
    return executor
