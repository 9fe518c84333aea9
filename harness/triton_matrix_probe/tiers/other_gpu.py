"""The other-gpu tier: all is compiled and checked for the target, and another real GPU, the card, executes the PTX.

What the target refuses fails as it would there. What only the card refuses leaves the test without a verdict.
"""

from __future__ import annotations

import functools
import os
import random
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch
from triton.compiler.compiler import CompiledKernel
from triton.runtime.errors import OutOfResources

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt import Attempt, FinishedAttempt, Observation, timings
from triton_matrix_probe.attempt.guess_log import Doubt
from triton_matrix_probe.compiler import errors
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.failures import Failure, NeedsRealGpu, chain, one_line, tag, tagged_failure
from triton_matrix_probe.contract.host_link import HostLink
from triton_matrix_probe.fake_cuda import device, imports, inductor, limits
from triton_matrix_probe.tiers import autotune, canary, disguise, each_config, hardware
from triton_matrix_probe.tiers.card_binaries import CardBinaries
from triton_matrix_probe.tiers.executor import LauncherCall, RunOnce

_FIRST_WITH_TF32 = 80
# The `exception` of a failure that is the card's alone.
_BY_CARD = "card"
_DOES_NOT_FIT = re.compile(r"too many (blocks in cooperative|resources requested)")
# Another library has picked or built machine code for the GPU that it was told of.
_WRONG_MACHINE_CODE = re.compile(r"no kernel image is available|NO_BINARY_FOR_GPU|invalid device function")
_MAY_PICK_ANOTHER = "it times kernels by itself, and so may pick other configs when they are slower"


@dataclass(frozen=True)
class _Refusal:
    reason: str
    tuner: Any = None  # the autotuner that dropped a config for it
    earlier_keys: frozenset[Any] = frozenset()  # of that autotuner's choices


class Executor(hardware.Executor):
    def __init__(self, host: HostLink) -> None:
        super().__init__(host)
        assert self.orders.card is not None
        self._card = self.orders.card
        self._refusals: list[_Refusal] = []  # since the last attempt ended
        self._refusal_on_import = ""
        self._was_given_a_timing = False

    def prepare(self) -> None:
        target, card = self.orders.target, self._card
        try:
            canary.check_builds(card, real=True)
        except canary.UnsupportedError as error:
            raise canary.CannotRunError(f"the {card.id} cannot be used: {error}") from None
        device.pretend(target)
        if limits.capability() < _FIRST_WITH_TF32:
            # Otherwise cuDNN, and cuBLAS if allowed, would round a test's reference values as the target cannot.
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        if card != target:
            disguise.put_on(target, card)
        CardBinaries(self.host, card, self._refuse).install()
        inductor.keep_to_this_process()
        imports.after_import({"torch._inductor.runtime.triton_heuristics": _launch_through_triton})
        super().prepare()
        CompiledKernel._init_handles = _loading_again_if_refused(CompiledKernel._init_handles)
        if self.orders.seed is not None:
            _seed(self.orders.seed)
        if self.orders.reassembly and self.orders.reassembly.flag:
            timings.listeners.append(self._note_timing)

    def doubt_about_import(self, error: BaseException) -> str:
        return self._blame_on_card(error)

    def load(self, kernel: PendingKernel) -> Failure | None:
        failure = super().load(kernel)
        return None if _is_the_cards(failure) else failure

    def execute(self, call: LauncherCall) -> None:
        if call.kernel:
            _check_against_target(call.kernel, call.grid)
        try:
            super().execute(call)
        except RuntimeError as error:
            if _DOES_NOT_FIT.search(str(error)):
                self._refuse(f"a launch that fits the {self.orders.target.id} does not fit the card: {error}")
            raise

    def run_test(self, test: str, run_once: RunOnce) -> list[FinishedAttempt]:
        attempts = super().run_test(test, run_once)
        if any(each.result.status == "fail" for each in attempts):
            return attempts
        # A config that was not checked keeps the others from being a pass.
        unchecked = [each for each in attempts if each.result.status == "inconclusive"]
        return [replace(each, device_lost=attempts[-1].device_lost) for each in unchecked] or attempts

    def attempt_once(self, run_once: RunOnce, forced: each_config.Choices) -> FinishedAttempt:
        if self._refusals:  # and whatever the import made of that stays with every test
            self._refusal_on_import, self._refusals = self._refusals[0].reason, []
        blamed_on_card = ""

        def run_and_look(this: Attempt) -> Observation:
            nonlocal blamed_on_card
            seen = run_once(this)
            blamed_on_card = self._blame_on_card(seen.error)
            return seen

        finished = super().attempt_once(run_and_look, forced)
        refusals, self._refusals = self._refusals, []
        for refusal in refusals:
            _forget_choices(refusal)
        # Code that has caught a refusal may remember it, so the next test needs a new process.
        was_caught = not blamed_on_card and any(refusal.tuner is None for refusal in refusals)
        finished = replace(finished, device_lost=finished.device_lost or was_caught)
        reason = self._refusal_on_import or blamed_on_card or (refusals[0].reason if refusals else "")
        if self._was_given_a_timing and finished.result.status == "pass":
            reason = reason or _MAY_PICK_ANOTHER
        if not reason or finished.result.status == "not-run":
            return finished
        if not (self._refusal_on_import or blamed_on_card or was_caught) and _target_refused_a_kernel(finished):
            return finished
        result = replace(finished.result, status="inconclusive", kind=None, message=one_line(reason), choices=())
        return replace(finished, result=result)

    def _note_timing(self) -> None:
        self._was_given_a_timing = True

    def _refuse(self, why: str) -> NoReturn:
        """Triton's autotuner may go on to its other configs, since the target may yet refuse one of those."""
        this, reason = attempt.current(), f"the {self._card.id} cannot stand in for it: {why}"
        this.guess_log.undecidable = this.guess_log.undecidable or Doubt(reason)  # which a child passes on
        tuner = this.trace.tuning.tuner if this.trace.tuning and this.trace.trying is not None else None
        failure = Failure("resources", reason, exception=_BY_CARD)
        if tuner is None or autotune.shows_errors_to_the_suite(tuner) or not isinstance(tuner.cache, dict):
            self._refusals.append(_Refusal(reason))
            raise tag(NeedsRealGpu(reason), failure)
        self._refusals.append(_Refusal(reason, tuner, frozenset(tuner.cache)))
        raise tag(OutOfResources(1, 0, reason), failure)

    def _blame_on_card(self, error: BaseException | None) -> str:
        """Why the target might not have raised this, or ""."""
        target, card = self.orders.target, self._card
        for link in chain(error):
            failure = tagged_failure(link)
            if failure and _is_the_cards(failure):
                return failure.message
            if not failure and card.arch != target.arch and _WRONG_MACHINE_CODE.search(str(link)):
                return f"the {card.id} cannot stand in for it: a library has chosen machine code for {target.arch}"
            if card.memory_bytes < target.memory_bytes and hardware.OUT_OF_MEMORY.search(str(link)):
                return f"the {card.id} cannot stand in for it: it ran out of memory, and the {target.id} has more"
        return ""


def _seed(number: int) -> None:
    random.seed(number)
    torch.manual_seed(number)
    if numpy := sys.modules.get("numpy"):  # which torch imports, if it is there
        numpy.random.seed(number)


def _is_the_cards(failure: Failure | None) -> bool:
    return failure is not None and failure.exception == _BY_CARD


def _target_refused_a_kernel(finished: FinishedAttempt) -> bool:
    blamed = [step.blame() for step in finished.trace.steps.values()]
    return any(failure and failure.kind == finished.result.kind for failure in blamed)


def _forget_choices(refusal: _Refusal) -> None:
    """They were made among fewer configs than the target has, so the next test must meet the refusal itself."""
    if refusal.tuner is not None:
        for key in set(refusal.tuner.cache) - refusal.earlier_keys:
            del refusal.tuner.cache[key]


def _check_against_target(kernel: PendingKernel, grid: tuple[int, ...]) -> None:
    """What the driver checks at a launch, where NVIDIA's GPUs differ. The card may allow more."""
    if failure := kernel.load_failure():
        raise errors.exception_for(failure)
    if not getattr(kernel.options, "launch_cooperative_grid", False):
        return
    metadata = kernel.handle.metadata
    function = limits.Function(kernel.handle.n_regs, most_shared_bytes=metadata.shared)
    blocks, threads = (grid[0] * metadata.num_ctas, *grid[1:]), (metadata.num_warps * kernel.target.warp_size, 1, 1)
    try:
        limits.check(limits.Launch(function, blocks, threads, metadata.shared, parameter_table=0, cooperative=True))
    except limits.RefusedError as error:
        raise RuntimeError(f"Triton Error [CUDA]: {error}") from None


def _loading_again_if_refused(load: Callable[[Any], None]) -> Callable[[Any], None]:
    """Newer Tritons keep the launcher of a kernel that the driver did not load, and would launch nothing with it."""

    @functools.wraps(load)
    def load_or_forget(kernel: Any) -> None:
        try:
            load(kernel)
        except Exception as error:
            if _is_the_cards(tagged_failure(error)):
                kernel._run = None
            raise

    return load_or_forget


def _launch_through_triton(heuristics: Any) -> None:
    """Inductor's own launcher would hand the target's binary to the driver."""
    if hasattr(heuristics, "StaticTritonCompileResult"):
        heuristics.StaticTritonCompileResult.can_statically_launch = staticmethod(lambda *args, **kwargs: None)
