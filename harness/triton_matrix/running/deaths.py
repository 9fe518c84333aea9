"""Says what the death of a runner means for the test or file that it was busy with."""

import os
import re
import signal
from collections.abc import Sequence

from triton_matrix_probe.contract.failures import (
    Failure,
    ending,
    host_fault,
    result_of,
    shorten,
    telling_line,
    was_stopped,
)
from triton_matrix_probe.contract.messages import Orders, StandIns
from triton_matrix_probe.contract.records import Result
from triton_matrix_probe.contract.tiers import Tier

# In the stacks that faulthandler prints.
_ANY_FRAME = re.compile(r'File "(.*)", line')
_INNERMOST_FRAME = re.compile(r'Current thread .*\n\s*File "(.*)", line')

_GPU_FAULT = re.compile(r"Memory access fault by GPU.*?\.|CUDA error: .*|HSA_STATUS_ERROR\w*")


def fault_of_the_machine(code: int | None, printed: str, who: str) -> str:
    """Why the death of a runner or a worker says nothing of its work, or ""."""
    if fault := host_fault(printed):
        return fault
    if code in (None, -signal.SIGKILL):
        return f"{who} was killed, most likely for want of memory"
    if code and was_stopped(code):
        return f"{who} {ending(code)}"
    if "KeyboardInterrupt" in printed:
        return f"{who} was interrupted"
    return ""


def of_hang(seconds: float, printed: str, orders: Orders) -> Result:
    """Here and below, the result's `test` is left to the caller."""
    log = shorten(printed)
    if not orders.tier.needs_device:  # it may be slow only on a CPU, or wait for a value that no kernel computed
        message = f"it did not end within {seconds:g} s on a CPU, and may on a GPU"
        return Result("", "inconclusive", message=message, log=log, seconds=seconds)
    card, target = orders.card, orders.target
    if card and (card.processors < target.processors or card.shared_bytes < target.shared_bytes):
        # A persistent kernel's programs may be waiting for others, which the target would hold at the same time.
        message = f"it did not end within {seconds:g} s on the {card.id}, which is smaller than the {target.id}"
        return Result("", "inconclusive", message=message, log=log, seconds=seconds)
    return Result("", "fail", "timeout", f"it did not end within {seconds:g} s", log, seconds=seconds)


def of_death(code: int | None, printed: str, tier: Tier, stand_ins: StandIns, loading: bool) -> Result:
    log = shorten(printed)
    if reason := fault_of_the_machine(code, printed, "its process"):
        return result_of(Failure("host", reason, log))
    assert code is not None
    how = f"the process {ending(code)}"
    if _was_standing_in(printed, stand_ins):
        return Result("", "inconclusive", message=f"{how} while standing in for a GPU", log=log)
    if tier.needs_device and (fault := _GPU_FAULT.search(printed)):
        return Result("", "fail", "device-fault", fault.group(), log)
    if code < 0:  # a signal
        return Result("", "fail", "crash", telling_line(printed) or how, log)
    return Result("", "fail", "import" if loading else "crash", how, log)


def _was_standing_in(printed: str, stand_ins: StandIns) -> bool:
    in_operator = _any_within(_INNERMOST_FRAME.findall(printed)[:1], stand_ins.operator_folders)
    return in_operator or _any_within(_ANY_FRAME.findall(printed), stand_ins.kernel_folders)


def _any_within(files: Sequence[str], folders: Sequence[str]) -> bool:
    # faulthandler prints what is not ASCII in a path as an escape.
    prefixes = tuple((folder + os.sep).encode("ascii", "backslashreplace").decode() for folder in folders)
    return any(file.startswith(prefixes) for file in files)
