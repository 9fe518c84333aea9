"""What one attempt at a test did with Triton.

On a virtual GPU a launch does not wait for its compile, so that one test fills every core. If a compile then fails in
a way that the suite could have caught, the attempt is void, and the test is run again by a `careful` runner.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Set
from dataclasses import dataclass, field
from typing import Any

from triton_matrix_probe.compiler import errors, places
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.failures import Failure
from triton_matrix_probe.contract.steps import THE_REST


@dataclass(frozen=True)
class Use:
    """A kernel that was compiled, and perhaps launched."""

    kernel: PendingKernel
    launched: bool = False

    def kernel_failure(self) -> Failure | None:
        return self.kernel.load_failure() if self.launched else self.kernel.compile_failure()

    def fits(self) -> bool:
        """Only a binary shows that, so it gets one unless it is refused before."""
        if not self.kernel_failure():
            self.kernel.add_binary()
        return not self.kernel_failure()


@dataclass
class Step:
    """One launch, or all the configs that an autotuner tried for one."""

    tuner: Any = None
    uses: dict[Use, Any] = field(default_factory=dict)  # with the autotuner's config for each
    chosen: Use | None = None
    called_at: tuple[str, int] = ("", 0)
    raised: bool = False  # its failure reached the suite as an exception
    put_off: list[Callable[[], None]] = field(default_factory=list)  # trials to make once all its compiles have begun
    later_configs: Set[int] = frozenset()  # the `id` of each that the autotuner tries after its first
    left_out: int = 0  # the configs that a sample did without

    @property
    def tuned(self) -> Any:
        """Stands for the autotuned kernel, even if a test makes its autotuner anew each time."""
        return None if self.tuner is None else self.tuner.base_fn.__code__

    def blame(self) -> Failure | None:
        """What a real GPU would have raised here, or died of. It waits for the compiles."""
        has_a_fit = self.has_a_fit()
        failures = [use.kernel_failure() for use in self.uses]
        for failure in filter(None, failures):
            if not self.drops(failure):
                return failure
        return failures[0] if failures and not has_a_fit else None

    def drops(self, failure: Failure) -> bool:
        return self.tuner is not None and errors.autotuner_drops(failure)

    def has_a_fit(self) -> bool:
        return any(use.fits() for use in self.uses)

    def first_that_fits(self) -> Use:
        return next((use for use in self.uses if use.fits()), next(iter(self.uses)))


@dataclass
class Trace:
    careful: bool = True  # each launch waits for its compile
    survives_crashes: bool = False  # carry on after one, to find the other kernels that abort
    forced: dict[Any, int] = field(default_factory=dict)  # by `Step.tuned`, the index of the config to pick
    sample: int = THE_REST  # the step of the run whose configs the autotuners try
    steps: dict[tuple[Any, ...], Step] = field(default_factory=dict)
    tuned: dict[Any, Step] = field(default_factory=dict)  # by the autotuner's `id`, and a likeness of its arguments
    launches: int = 0
    missed_a_print: bool = False  # of a kernel that was launched but not run
    launched_provisionally: set[PendingKernel] = field(default_factory=set)
    spots: dict[PendingKernel, Any] = field(default_factory=dict)  # as `tiers/spot_launches.py` notes them
    # By thread, since one may launch while another tunes.
    _tuning: dict[int, Step | None] = field(default_factory=dict)
    _trying: dict[int, Any] = field(default_factory=dict)

    @property
    def tuning(self) -> Step | None:
        """That of the autotuner that is at work."""
        return self._tuning.get(threading.get_ident())

    @tuning.setter
    def tuning(self, step: Step | None) -> None:
        self._tuning[threading.get_ident()] = step

    @property
    def trying(self) -> Any:
        """The config that an autotuner is timing."""
        return self._trying.get(threading.get_ident())

    @trying.setter
    def trying(self, config: Any) -> None:
        self._trying[threading.get_ident()] = config

    def step_tuning(self, kernel: PendingKernel) -> Step | None:
        """A hook of the autotuner may launch another kernel, which is none of its configs."""
        step = self.tuning
        return step if step is not None and step.tuner.base_fn is kernel.src.fn.fn else None

    def note(self, use: Use) -> Step:
        step = self.step_tuning(use.kernel)
        if step is None:
            return self.keep(Step(uses={use: None}, chosen=use))
        step.uses.setdefault(use, self.trying)
        if self.trying is None:
            step.chosen = use
        return step

    @property
    def choice_is_forced(self) -> bool:
        return self.tuning is not None and self.tuning.tuned in self.forced

    def keep(self, step: Step) -> Step:
        """A loop of equal launches is one step."""
        identity = (step.tuner is None, step.raised, self.careful, step.left_out, *step.uses)
        if identity not in self.steps:
            step.called_at = _caller()
            self.steps[identity] = step
        return self.steps[identity]

    def raise_if_failed(self, step: Step) -> None:
        failure = step.blame()
        if failure and (failure.catchable or not self.survives_crashes):
            step.raised = True
            raise errors.exception_for(failure)

    def note_raised(self, use: Use) -> None:
        """Its failure is being raised, just where Triton raises it."""
        step, failure = self.note(use), use.kernel_failure()
        caught_by_autotuner = self.trying is not None and failure is not None and step.drops(failure)
        if not caught_by_autotuner:
            step.raised = True

    def compile_keys(self) -> set[str]:
        return {use.kernel.key for step in self.steps.values() for use in step.uses}


def _caller() -> tuple[str, int]:
    """The file and line at which the suite or its library called into Triton."""
    frame: Any = sys._getframe()
    while frame.f_back and places.is_machinery(frame.f_code.co_filename):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
