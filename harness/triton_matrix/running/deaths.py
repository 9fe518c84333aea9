"""Says what the death of a runner means for the test or file that it was busy with."""

import re
import signal

from triton_matrix_probe.contract.failures import ending, host_fault, shorten, telling_line
from triton_matrix_probe.contract.records import Evidence, Kind, Result

# The innermost Python frame of the dump that faulthandler prints.
_INNERMOST = re.compile(r'Current thread .*\n\s*File "(.*)", line')
_GPU_FAULT = re.compile(r"Memory access fault by GPU.*?\.|CUDA error: .*|HSA_STATUS_ERROR\w*")


def fault_of_the_machine(code: int | None, printed: str, who: str) -> str:
    """Why the death of a runner or a worker says nothing of its work, or ""."""
    killed = code in (None, -signal.SIGKILL, -signal.SIGTERM, -signal.SIGXFSZ)
    return host_fault(printed) or (f"{who} was killed, most likely for want of memory" if killed else "")


def of_hang(name: str, seconds: float, printed: str, evidence: Evidence, stand_ins: list[str]) -> Result:
    if _standing_in_for_a_gpu(printed, evidence, stand_ins):
        message = f"a CPU did not finish its work within {seconds:g} s, which a GPU may"
        return Result(name, "inconclusive", message=message, log=shorten(printed), seconds=seconds)
    return Result(name, "fail", "timeout", f"it did not end within {seconds:g} s", shorten(printed), seconds=seconds)


def of_death(
    name: str, code: int | None, printed: str, evidence: Evidence, stand_ins: list[str], loading: bool
) -> Result:
    log = shorten(printed)
    if reason := fault_of_the_machine(code, printed, "its process"):
        return Result(name, "not-run", message=f"this machine failed, not the kernel: {reason}", log=log)
    assert code is not None
    if _standing_in_for_a_gpu(printed, evidence, stand_ins):
        return Result(name, "inconclusive", message=f"the process {ending(code)} while standing in for a GPU", log=log)
    if evidence == "hardware" and (fault := _GPU_FAULT.search(printed)):
        return Result(name, "fail", "device-fault", fault.group(), log)
    kind: Kind = "import" if loading and code >= 0 else "crash"
    return Result(name, "fail", kind, (code < 0 and telling_line(printed)) or f"the process {ending(code)}", log)


def _standing_in_for_a_gpu(printed: str, evidence: Evidence, stand_ins: list[str]) -> bool:
    innermost = _INNERMOST.search(printed)
    in_torch = innermost is not None and innermost[1].startswith(stand_ins[0])
    return evidence != "hardware" and (in_torch or (bool(stand_ins[1]) and stand_ins[1] in printed))
