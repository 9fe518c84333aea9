"""Finds out whether `torch.compile` survives a Triton that its torch does not pin.

Inductor uses Triton's internals, so it often does not, and a suite that never calls it would not notice. One small test
runs on a virtual GPU, once for each such environment.
"""

import asyncio
import re
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from triton_matrix.config import atomic, gpus
from triton_matrix.config.errors import NotRunError
from triton_matrix.plan.cells import Plan, PlannedCell
from triton_matrix.running.cell_results import CellResults
from triton_matrix.running.workplace import Workplace
from triton_matrix.running.zygotes import PROBE
from triton_matrix_probe.contract import tiers
from triton_matrix_probe.contract.digests import digest, digest_of_file
from triton_matrix_probe.contract.records import TORCH_COMPILE_PASSED, Result

# Every torch of a vendor has code for these.
_TARGETS = {"nvidia": "a100", "amd": "mi210"}
_SWITCH = re.compile(r"TORCH|PYTEST|TRITON_(?!CACHE_DIR|MATRIX)")  # the variables that could change the outcome
_TEST = """
import torch

def test_torch_compile():
    # A reduction and a pointwise kernel, which Inductor generates in different ways.
    compiled = torch.compile(lambda x, y: (x.softmax(-1), y.sin() + 1), fullgraph=True)
    compiled(torch.ones(8, 64, device="cuda"), torch.ones(100, device="cuda"))
"""

# Runs the tests in a folder as a cell, into the results that it is given.
RunFolder = Callable[[PlannedCell, Path, CellResults], Awaitable[None]]


class TorchCompileCheck:
    def __init__(self, plan: Plan) -> None:
        self._folder = plan.cache / "inspected"
        # Where a run is split, one job stores no results and the other holds a GPU, which should not wait for this.
        self._may_measure = not (plan.compile_only or plan.compiled_ahead)
        self._turn = asyncio.Lock()  # the cells of an environment wait for the first one's answer

    async def outcome(self, cell: PlannedCell, workplace: Workplace, run: RunFolder) -> str:
        """As `Cell.torch_compile` has it."""
        environment = workplace.environment
        target = _TARGETS.get(gpus.vendor_of_torch(environment.torch) or "")
        if not (environment.off_pin and cell.tier.speaks_for_gpu and target):
            return ""
        probe = [digest_of_file(file) for file in sorted(PROBE.rglob("*.py"))]
        switches = sorted((name, value) for name, value in workplace.variables.items() if _SWITCH.match(name))
        memo = self._folder / f"torch-compile-{digest(environment.fingerprint, _TEST, probe, switches)}"
        async with self._turn:
            if not memo.is_file():
                virtual = replace(cell.on_cpu(tiers.VIRTUAL), target=gpus.find(target))
                result = await _measure(virtual, run) if self._may_measure else None
                if result is None:
                    return ""
                self._folder.mkdir(parents=True, exist_ok=True)
                atomic.write_whole(memo, _outcome_of(result).encode(errors="replace"))
            return memo.read_text(encoding="utf-8")


async def _measure(cell: PlannedCell, run: RunFolder) -> Result | None:
    """None if the machine failed or time ran out, which may not happen again."""
    results = CellResults(None, list, None)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pytest.ini").touch()
        Path(folder, "test_torch_compile.py").write_text(_TEST)
        try:
            await run(cell, Path(folder), results)
        except NotRunError:
            return None
    return results.reusable.results.get("test_torch_compile.py::test_torch_compile")


def _outcome_of(result: Result) -> str:
    if not result.counts:
        return ""
    return TORCH_COMPILE_PASSED if result.status == "pass" else result.message or "it failed without a message"
