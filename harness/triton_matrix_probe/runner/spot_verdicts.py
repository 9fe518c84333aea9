"""Has the host's workers make a test's spot checks once its compiles have ended, and applies what they find.

What is checked for a test depends on that test alone, and so not on order, shards or timing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_matrix_probe import spot_checks
from triton_matrix_probe.attempt import FinishedAttempt
from triton_matrix_probe.compiler import places
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.failures import one_line, shorten
from triton_matrix_probe.contract.host_link import HostLink
from triton_matrix_probe.contract.messages import Built
from triton_matrix_probe.contract.records import Result
from triton_matrix_probe.contract.spot_checks import AGREES, WRONG, Checked, SpotCheck
from triton_matrix_probe.runner.kernel_records import Finding
from triton_matrix_probe.spot_checks import launches
from triton_matrix_probe.tiers.spot_launches import Spot

_SUSPECT = "its check finds a fault, but its test has no verdict or fails for another reason"


@dataclass
class Check:
    kernel: PendingKernel
    spot: Spot | str  # or the reason why there is none
    location: tuple[str, int]
    convicts: bool  # An attempt that does not pass may be marked xfail, or follow a guess that is wrong.
    key: str = ""  # once it is started


def plan(attempts: Sequence[FinishedAttempt]) -> list[Check]:
    checks = []
    for finished in attempts:
        steps = {use.kernel: step for step in finished.trace.steps.values() for use in step.uses if use.launched}
        for kernel, spot in finished.trace.spots.items():
            if kernel in steps:
                checks.append(Check(kernel, spot, steps[kernel].called_at, convicts=finished.result.status == "pass"))
    return checks


class SpotVerdicts:
    def __init__(self, host: HostLink) -> None:
        self._host = host

    def start(self, checks: Sequence[Check]) -> set[str]:
        """Returns the keys of those that it starts now. Their compiles must have ended."""
        started = set()
        for check in checks:
            if check.key or not isinstance(check.spot, Spot) or check.kernel.load_failure():
                continue
            built = check.kernel.built()
            assert built is not None
            if any(size for name, size in built.metadata.items() if name.endswith("scratch_size")):
                check.spot = "it needs scratch memory"
            else:
                check.key = self._start(check.kernel, built, check.spot.launch)
                started.add(check.key)
        return started

    def findings(self, checks: Sequence[Check]) -> dict[PendingKernel, Finding]:
        """For each config, the most telling of the test's attempts."""
        found: dict[PendingKernel, Finding] = {}
        for check in checks:
            finding = self._finding(check)
            found[check.kernel] = max(found.get(check.kernel, finding), finding, key=_weight)
        return found

    def _start(self, kernel: PendingKernel, built: Built, launch: launches.Launch) -> str:
        contents = Path(self._host.orders.scratch, "contents")
        launches.save_contents(launch, contents)
        asked = SpotCheck(
            binary_path=self._host.wait_for_compile(kernel.key).binary_path,
            warps=built.metadata.get("num_warps", kernel.options.num_warps),
            shared_bytes=built.metadata["shared"],
            launch=launches.describe(launch),
            contents=str(contents),
        )
        job = kernel.request.job
        key = digest(spot_checks.own_code(), kernel.key, built.binary, job.sources[0], asked.launch)
        self._host.start_compile(replace(kernel.request, key=key, job=replace(job, spot_check=asked)))
        return key

    def _finding(self, check: Check) -> Finding:
        kernel, spot = check.kernel, check.spot
        if isinstance(spot, str):
            return Finding(spot)
        if not check.key:  # The kernel does not load.
            return Finding()
        checked = self._host.wait_for_compile(check.key).outcome
        if not isinstance(checked, Checked):
            return Finding("the check did not come to its end")
        if checked.verdict == "agrees":
            return Finding(AGREES)
        if checked.verdict == "unchecked":
            return Finding(checked.message)
        if not check.convicts:
            return Finding(_SUSPECT)
        message = one_line(f"{kernel.src.name}: {kernel.with_real_lines(checked.message)}")
        if checked.verdict == "device-fault":
            return Finding(WRONG, checked.verdict, message, check.location)
        return Finding(WRONG, checked.verdict, message, check.location, lambda: _script(kernel, spot, checked))


def _weight(finding: Finding) -> list[bool]:
    return [finding.spot_check == each for each in (WRONG, _SUSPECT, AGREES)]


def _script(kernel: PendingKernel, spot: Spot, checked: Checked) -> str:
    from triton_matrix_probe.tiers import spot_scripts  # It needs numpy, as did the check that led here.

    return spot_scripts.script(kernel, spot.launch, spot.views, checked)


def judged(result: Result, findings: Sequence[Finding], root: str) -> Result:
    """A test that has nothing else against it fails with the first finding."""
    wrong = [each for each in findings if each.kind]
    if result.status != "pass" or not wrong:
        return result
    first, log = wrong[0], "\n".join(dict.fromkeys(each.message for each in wrong))
    location = places.location(*first.called_at, root)
    return replace(result, status="fail", kind=first.kind, message=first.message, log=shorten(log), location=location)
