"""The emulator tier: each launch is compiled and checked as on the virtual GPU, and its PTX is executed on the CPU."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from triton_matrix_probe import attempt, emulator, fake_cuda, interpreter
from triton_matrix_probe.attempt import Attempt, FinishedAttempt, Observation
from triton_matrix_probe.attempt.trace import Use
from triton_matrix_probe.compiler import sources
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.failures import DeviceFault, NeedsRealGpu, Race, one_line
from triton_matrix_probe.contract.messages import StandIns
from triton_matrix_probe.fake_cuda import driver, limits, tensor_maps, unwritten
from triton_matrix_probe.interpreter import hints
from triton_matrix_probe.interpreter.memory import live_tensors, region_of
from triton_matrix_probe.tiers import autotune, each_config, last_bits, miscompiles
from triton_matrix_probe.tiers.executor import LauncherCall, RunOnce, precedence
from triton_matrix_probe.tiers.interpreter import interpret
from triton_matrix_probe.tiers.on_cpu import CpuExecutor

# Of the time that a test is given. The rest is for its own code, and for the interpreter if it is run again.
_SHARE_FOR_EMULATING = 0.7
_SHARE_FOR_LEEWAY = 0.1
# The failures that wrong code for a kernel can lead to.
_OF_RUNNING = ("mismatch", "device-fault", "race", "error")
# By `CUtensorMapDataType`.
_ELEMENTS = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16", "f32.ftz", "tf32", "tf32.ftz")


@dataclass
class _Notes:
    """What the emulator notes during one attempt."""

    seconds_left: float
    search: miscompiles.Search | None = None  # If there is one, the interpreter's results are those that count.
    race: str = ""  # which fails the test if its own assertions do not
    fault: str = ""  # The suite may catch it.
    wants_garbage: bool = False  # in what `torch.empty` returns
    expected_to_fail: bool = False
    warnings: set[str] = field(default_factory=set)


class Executor(CpuExecutor):
    tuning = autotune.Tuning.TRY_ALL

    def stand_ins(self) -> StandIns:
        return replace(super().stand_ins(), kernel_folders=[*emulator.__path__, *interpreter.__path__])

    def prepare(self) -> None:
        self._notes = self._new_notes()
        super().prepare()

    def begin_call(self) -> None:
        """Every launch waits for its compile. Fixtures get no garbage, since they may outlast the attempt."""
        unwritten.current.is_on = self._notes.wants_garbage

    def launch(self, call: LauncherCall) -> None:
        trace = attempt.current().trace
        tensors = sources.tensors_among(call.arguments)
        if call.kernel:
            trace.note(Use(call.kernel, launched=True))
        if trace.trying is not None:  # All that matters of a config's trial is that the device accepts it.
            driver.run_launcher(call.make, tensors)
            return
        trace.launches += 1
        unwritten.note_use(tensors)
        driver.run_launcher(call.make, tensors, functools.partial(self._execute, call))

    def run_test(self, test: str, run_once: RunOnce) -> list[FinishedAttempt]:
        self._interpreted_further = False
        attempts = self._judged_attempts(test, run_once)
        # The suite may have cached what only the interpreter computed, so the next test needs a new process.
        return [replace(each, device_lost=self._interpreted_further) for each in attempts]

    def _judged_attempts(self, test: str, run_once: RunOnce) -> list[FinishedAttempt]:
        run_with = functools.partial(self._attempt_on_garbage, test, run_once)
        attempts = each_config.try_all(run_with) if self.orders.each_config else [run_with({})]
        self._notes = self._new_notes()
        failed = [each for each in attempts if each.result.status == "fail"]
        others = [each for each in attempts if each.result.status != "fail"]
        # The autotuners' own picks cannot be made again, but the attempts that force a config repeat them.
        failed = [each for each in failed if each.trace.forced] or failed
        while failed:
            judged = self._judge(test, run_once, failed.pop())
            if judged.result.status == "fail":
                return [judged, *failed, *others]  # Whichever comes first gives the result.
            others.insert(0, judged)
        # A config that was not checked keeps the others from being a pass.
        return [each for each in others if each.result.status == "inconclusive"] or others

    def _new_notes(self, search: miscompiles.Search | None = None) -> _Notes:
        return _Notes(_SHARE_FOR_EMULATING * self.orders.test_timeout, search)

    def _attempt_on_garbage(self, test: str, run_once: RunOnce, forced: each_config.Choices) -> FinishedAttempt:
        """A GPU's fresh memory is often zeros, so a failure counts only if it comes with those too."""
        first = self._attempt(test, run_once, forced, replace(self._new_notes(), wants_garbage=True))
        if first.result.kind not in _OF_RUNNING:
            return first
        last = self._attempt(test, run_once, forced, self._new_notes()) if unwritten.current.tensors else first
        if last.result.status in ("pass", "skip"):
            reason = "it fails if torch.empty holds garbage, and not if it holds zeros"
            return _inconclusive(first, f"{reason}: {first.result.message}")
        if last.result.kind in _OF_RUNNING and last.result.kind != "race" and unwritten.current.met_older:
            reason = "it fails with a tensor that the suite has kept, and that may hold the garbage of torch.empty"
            return _inconclusive(first, f"{reason}: {last.result.message}")
        # Only the first has the autotuners' trials.
        return replace(first, result=last.result) if last.result.launches <= first.result.launches else last

    def _attempt(self, test: str, run_once: RunOnce, forced: each_config.Choices, notes: _Notes) -> FinishedAttempt:
        def run_forced(this: Attempt) -> Observation:
            this.trace.forced, self._notes = forced, notes
            unwritten.start_afresh()
            seen = run_once(this)
            unwritten.current.is_on = False
            notes.expected_to_fail = seen.expected_to_fail
            return seen

        made = super().run_test(test, run_forced)
        finished = min(made, key=lambda each: precedence(each.result))
        finished = replace(finished, result=replace(finished.result, warnings=sorted(notes.warnings)))
        if finished.result.status not in ("pass", "skip") or notes.expected_to_fail:
            return finished
        if notes.race:
            result = replace(finished.result, status="fail", kind="race", message=one_line(notes.race))
            return replace(finished, result=result)
        if notes.fault:
            return _inconclusive(finished, f"it catches a fault that a GPU raises later or never: {notes.fault}")
        return finished

    def _judge(self, test: str, run_once: RunOnce, failed: FinishedAttempt) -> FinishedAttempt:
        """Runs the test again on the interpreter, to tell the compiler's fault from the source's."""
        if failed.result.kind not in _OF_RUNNING or not failed.result.launches:
            return failed
        search = miscompiles.Search(_SHARE_FOR_LEEWAY * self.orders.test_timeout)
        notes = self._new_notes(search)
        interpreted = self._attempt(test, run_once, failed.trace.forced, notes).result
        self._notes = self._new_notes()
        gets_past_fault = failed.result.kind in ("device-fault", "race") and interpreted.kind != failed.result.kind
        self._interpreted_further |= gets_past_fault or interpreted.launches > failed.result.launches
        if interpreted.status != "fail" and (unchecked := _unchecked_instruction(failed)):
            reason = f"it fails on the emulator, whose {unchecked} no GPU has checked: {failed.result.message}"
            return _inconclusive(failed, reason)
        if interpreted.status == "pass":
            by_last_bits = failed.result.kind == "mismatch" and search.may_be_the_emulators_rounding
        else:
            by_last_bits = self._passes_but_for_last_bits(test, run_once, failed)
        if by_last_bits:
            return _inconclusive(
                failed, f"it fails by last bits that a GPU rounds its own way: {failed.result.message}"
            )
        return search.blame(failed) if interpreted.status == "pass" else failed

    def _passes_but_for_last_bits(self, test: str, run_once: RunOnce, failed: FinishedAttempt) -> bool:
        """On a GPU a kernel often matches torch to the last bit, where it cannot match torch's CPU operators."""
        if failed.result.kind != "mismatch" or not any(map(miscompiles.rounds, _launched_ptx(failed))):
            return False
        comparisons = last_bits.Comparisons()

        def run_leniently(this: Attempt) -> Observation:
            with comparisons.overlooking():
                return run_once(this)

        result = self._attempt(test, run_leniently, failed.trace.forced, self._new_notes()).result
        self._notes = self._new_notes()
        return result.status == "pass" and comparisons.overlooked and result.launches > 0

    def _execute(self, call: LauncherCall, launch: limits.Launch) -> None:
        notes, kernel = self._notes, call.kernel
        try:
            if kernel is None:
                raise NeedsRealGpu("the emulator needs a kernel that was compiled from Python source")
            with fake_cuda.real_values(sources.tensors_among(call.arguments)):
                if notes.search is None:
                    self._emulate(kernel, call, launch, _memory(kernel, call.arguments, launch))
                else:
                    self._compare(notes.search, kernel, call, launch)
        except Race as error:
            notes.race = notes.race or str(error)
            if attempt.current().in_child or not isinstance(error, emulator.Disagreement):  # A child's notes are lost.
                raise
        except DeviceFault as error:
            notes.fault = notes.fault or str(error)
            raise

    def _emulate(
        self, kernel: PendingKernel, call: LauncherCall, launch: limits.Launch, memory: emulator.Regions
    ) -> None:
        code, began = _decoded(kernel), time.monotonic()
        described = emulator.Launch(
            grid=_triple(launch.grid),
            block=_triple(launch.block),
            parameters=code.pack(_parameters(kernel, launch)),
            shared_bytes=launch.shared_bytes,
            cluster=code.cluster or _triple(launch.cluster),
            read_tensor_map=_read_tensor_map,
            deadline=began + self._notes.seconds_left,
            warn=lambda reason: self._notes.warnings.add(f"Race: {code.name}: {reason}"),
        )
        try:
            emulator.run_on_regions(code, described, memory)
        except emulator.OutOfBounds as fault:
            if _has_dangling_address(kernel, call.arguments, launch):
                # A GPU's allocator keeps freed memory, and a storage may be alive with no tensor.
                raise emulator.CannotEmulate(f"it is given an address that no live tensor has. {fault}") from None
            raise
        finally:
            self._notes.seconds_left -= time.monotonic() - began

    def _compare(
        self, search: miscompiles.Search, kernel: PendingKernel, call: LauncherCall, launch: limits.Launch
    ) -> None:
        """Both start from the same memory, and the test goes on with what the interpreter leaves."""
        cluster = _decoded(kernel).cluster or launch.cluster
        grid = tuple(blocks // side for blocks, side in zip(launch.grid, cluster))
        if search.is_over:
            interpret(call, grid)
            return
        memory = _memory(kernel, call.arguments, launch)
        ending: miscompiles.Contents | DeviceFault
        try:
            self._emulate(kernel, call, launch, memory)
            ending = miscompiles.contents(call.arguments)
        except DeviceFault as fault:
            ending = fault.with_traceback(None)
        memory.roll_back()
        before = miscompiles.contents(call.arguments)
        with hints.collecting_false() as false_hints:
            interpret(call, grid)
        search.note(kernel, call.arguments, grid, before, ending, false_hints)


@functools.lru_cache(64)
def _decoded(kernel: PendingKernel) -> emulator.Kernel:
    return emulator.decode(kernel.assembly())


def _launched_ptx(finished: FinishedAttempt) -> list[str]:
    chosen = (step.chosen for step in finished.trace.steps.values())
    return [use.kernel.assembly() for use in chosen if use and use.launched and use.kernel.built()]


def _unchecked_instruction(finished: FinishedAttempt) -> str:
    return next(filter(None, map(emulator.unchecked_instruction, _launched_ptx(finished))), "")


def _inconclusive(finished: FinishedAttempt, reason: str) -> FinishedAttempt:
    result = replace(finished.result, status="inconclusive", kind=None, message=one_line(reason))
    return replace(finished, result=result, wrong_configs=())


def _parameters(kernel: PendingKernel, launch: limits.Launch) -> list[bytes]:
    return launch.parameters([size for _, size in _decoded(kernel).parameters])


def _memory(kernel: PendingKernel, arguments: Sequence[Any], launch: limits.Launch) -> emulator.Regions:
    """The storages of its arguments. Other tensors count only if the kernel may have been given their addresses."""
    named = sources.named_arguments(kernel.src, arguments)
    given = [(name, tensor) for name, value in named.items() for tensor in sources.tensors_among([value])]
    regions = [region_of(tensor, name) for name, tensor in given if tensor.untyped_storage().nbytes()]
    words = (int.from_bytes(value, "little") for value in _parameters(kernel, launch) if len(value) == 8)
    has_addresses = (
        "cp.async.bulk.tensor" in _decoded(kernel).opcodes
        or any(tensor.dtype in (torch.int64, torch.uint64) for _, tensor in given)
        or any(word and all(region.distance(word) > 1 for region in regions) for word in words)
    )

    def others() -> list[emulator.Region]:
        # The host may have subtracted one `data_ptr()` from another.
        offsets = [value for value in arguments if isinstance(value, int)]
        starts = {each.data_ptr() + n * unit for _, each in given for n in offsets for unit in (1, each.element_size())}
        return [region_of(each, "a tensor") for each in live_tensors() if has_addresses or each.data_ptr() in starts]

    return emulator.Regions(regions, others)


def _has_dangling_address(kernel: PendingKernel, arguments: Sequence[Any], launch: limits.Launch) -> bool:
    """Among the integers that it is given, if it makes pointers of integers."""
    try:
        if not interpreter.kernel_for(kernel.src, kernel.target, kernel.options).real_addresses:
            return False
    except Exception:  # The interpreter does not take every kernel that compiles.
        return False
    given = [each for each in sources.tensors_among(arguments) if each.dtype in (torch.int64, torch.uint64)]
    words = [region_of(each, "").elements(8)[1] for each in given if each.numel()]
    words += [np.frombuffer(value, np.uint64) for value in _parameters(kernel, launch) if len(value) == 8]
    live = emulator.Regions(region_of(each, "") for each in live_tensors())
    return any(map(live.has_dangling, words))


def _read_tensor_map(descriptor: bytes) -> emulator.TensorMap:
    fields = tensor_maps.from_bytes(descriptor)
    if not fields.sizes or fields.lower_corner or fields.data_type >= len(_ELEMENTS):
        raise emulator.CannotEmulate("the emulator lacks TMA descriptors of this kind")
    return emulator.TensorMap(
        address=fields.address,
        element=_ELEMENTS[fields.data_type],
        shape=fields.sizes,
        strides=fields.strides,
        box=fields.box,
        element_strides=fields.element_strides,
        interleave=fields.interleave,
        swizzle=fields.swizzle,
        fills_with_nan=fields.fills_with_nan,
    )


def _triple(sizes: Sequence[int]) -> tuple[int, int, int]:
    x, y, z = sizes
    return x, y, z
